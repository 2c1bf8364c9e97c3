"""A trainer that makes no env, because its experience comes from rollout workers or from logged data."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import gymnasium
from ray.tune.registry import ENV_CREATOR

from sagemaker_rl.algorithms import tune_registry
from sagemaker_rl.algorithms.blueprint import Blueprint
from sagemaker_rl.algorithms.survey import Survey
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.simulator import SOLO, AgentSpaces
from sagemaker_rl.errors import SettingError
from sagemaker_rl.export.stand_in import Replay

_PATHS = ((*CONFIG, "observation_space"), (*CONFIG, "action_space"))


def declared_spaces(plan: Plan) -> tuple[Plan, AgentSpaces | None]:
    """Takes them out of the plan, since RLlib must see only the spaces of our networks."""
    for path, setting in plan.settings.items():
        if path[: len(CONFIG) + 1] in _PATHS and not (setting.value is None or hasattr(setting.value, "sample")):
            raise setting.error(
                f"{setting.origin} must be a Gymnasium space in the script, such as gymnasium.spaces.Discrete(2)."
            )
    declared = [plan.get(*path) for path in _PATHS]
    if all(space is None for space in declared):
        return plan, None
    if any(space is None for space in declared):
        raise SettingError("Set both `observation_space` and `action_space`, or neither.")
    settings = {path: s for path, s in plan.settings.items() if path not in _PATHS}
    return replace(plan, settings=settings), AgentSpaces.from_gym(*declared)


def survey_without_env(plan: Plan, agent: AgentSpaces, observations: list[Any]) -> Survey:
    """The env is only a name for the manifest, which is empty if the job gives none."""
    env = plan.option("env") or ""
    name = env if isinstance(env, str) else getattr(env, "__name__", "custom env")
    is_custom = name not in gymnasium.registry or name in tune_registry.names(ENV_CREATOR)
    creator = EnvCreator(name, functools.partial(_stand_in_env, {SOLO: observations}), is_custom)
    return Survey(creator, False, {SOLO: agent}, {SOLO: observations})


def with_stand_in_env(blueprint: Blueprint, survey: Survey) -> Blueprint:
    """Evaluation keeps the real env."""
    return replace(
        blueprint,
        creator=replace(blueprint.creator, make=functools.partial(_stand_in_env, survey.observations)),
        evaluation_creator=blueprint.evaluation_creator or blueprint.creator,
    )


def _stand_in_env(observations: Any, _config: Any) -> Replay:
    """RLlib's local runner wants an env, though it never plays."""
    return Replay(observations)
