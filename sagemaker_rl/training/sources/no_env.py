"""A trainer that makes no env, since its experience comes from rollout workers or logged data."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

import gymnasium
from ray.tune.registry import ENV_CREATOR

from sagemaker_rl.algorithms.rllib import tune_registry
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.envs.adapter import SOLO, AgentSpaces
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.preparation import AgentView
from sagemaker_rl.errors import SettingError
from sagemaker_rl.export.reference_runner import RecordedEnv
from sagemaker_rl.model.spaces import Composite
from sagemaker_rl.training.prepare.env_preparation import preparation_for
from sagemaker_rl.training.prepare.env_probe import EnvProbe

_PATHS = ((*CONFIG, "observation_space"), (*CONFIG, "action_space"))


def declared_spaces(plan: Plan) -> tuple[Plan, AgentSpaces | None]:
    """Takes them out of the plan, since RLlib must see only the spaces of our networks."""
    for path, setting in plan.settings.items():
        if path[: len(CONFIG) + 1] in _PATHS and not (
            setting.value is None or hasattr(setting.value, "sample")
        ):
            raise setting.error(
                f"{setting.origin} must be a Gymnasium space in the script, such as "
                "gymnasium.spaces.Discrete(2)."
            )
    declared = [plan.get(*path) for path in _PATHS]
    if all(space is None for space in declared):
        return plan, None
    if any(space is None for space in declared):
        raise SettingError("Set both `observation_space` and `action_space`, or neither.")
    settings = {path: s for path, s in plan.settings.items() if path not in _PATHS}
    return replace(plan, settings=settings), AgentSpaces.from_gym(*declared)


def probe_without_env(plan: Plan, agent: AgentSpaces, observations: list[Any]) -> EnvProbe:
    """The env is only a name for the manifest, which is empty if the job gives none."""
    env = plan.option("env") or ""
    name = env if isinstance(env, str) else getattr(env, "__name__", "custom env")
    is_custom = name not in gymnasium.registry or name in tune_registry.names(ENV_CREATOR)
    source = agent.observation.mask_source if isinstance(agent.observation, Composite) else None
    preparation = replace(preparation_for(plan, None), mask_source=source)
    view = AgentView(agent, preparation)
    preprocessors = {}
    if view.preprocessor:
        preprocessors[SOLO] = view.preprocessor
        observations = [view.preprocessed(own, None)[0] for own in observations]
    make = functools.partial(_recorded_env, {SOLO: observations})
    creator = EnvCreator(name, make, is_custom, preparation=preparation)
    # Without the raw env's spaces, the graph can hold no wrapper.
    expected = [own.name for own in preparation.wrappers if own.sides]
    return EnvProbe(
        creator,
        False,
        {SOLO: view.spaces},
        {SOLO: observations},
        preprocessors=preprocessors,
        expected_wrappers=expected,
        silent_wrappers=expected,
    )


def with_recorded_env(algorithm_spec: AlgorithmSpec, probe: EnvProbe) -> AlgorithmSpec:
    """Evaluation keeps the real env."""
    return replace(
        algorithm_spec,
        creator=replace(
            algorithm_spec.creator, make=functools.partial(_recorded_env, probe.observations)
        ),
        evaluation_creator=algorithm_spec.evaluation_creator or algorithm_spec.creator,
    )


def _recorded_env(observations: Any, _config: Any) -> RecordedEnv:
    """RLlib's local runner wants an env, though it never plays."""
    return RecordedEnv(observations)
