"""RLlib's own env runner and connectors, run with no cluster on an env that replays recorded observations.

A recording lets a model be exported and checked even when the real env is slow, stuck or broken.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sagemaker_rl.algorithms.blueprint import Blueprint
from sagemaker_rl.algorithms.policies import fixed_mapping
from sagemaker_rl.algorithms.rllib_config import build_config
from sagemaker_rl.config.layer import DEFAULT
from sagemaker_rl.config.schema import CONFIG, TRAINING
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.simulator import ALL, SOLO, Simulator, Step
from sagemaker_rl.model import spaces

EPISODE_STEPS = 25
Recording = Mapping[str, list[Any]]
"""Raw observations by policy."""

_LEARNER = "learner_group/learner"
_NOT_NEEDED = (
    "seed",
    "env",
    "callbacks",
    "evaluation",
    "horizon",
    "policies",
    "policy_mapping",
    "num_gpus",
    "torch_compile",
)


def recording_by_policy(blueprint: Blueprint, by_agent: Mapping[Any, list[Any]]) -> Recording:
    recording = {}
    for policy, design in blueprint.policies.items():
        space = design.features.agent.observation
        alike = [
            agent
            for agent, own in blueprint.agent_policies.items()
            if by_agent.get(agent)
            and spaces.summary(blueprint.policies[own].features.agent.observation) == spaces.summary(space)
        ]
        alike.sort(key=lambda agent: blueprint.agent_policies[agent] != policy)
        recording[policy] = by_agent[alike[0]] if alike else [spaces.example(space)]
    return recording


def without_env(blueprint: Blueprint) -> Blueprint:
    """The same networks and connectors on one CPU, with one agent for each policy and none of the user's env code."""
    settings = {
        path: setting
        for path, setting in blueprint.plan.settings.items()
        if path == (*TRAINING, "run")
        or (path[:2] == CONFIG and (path[2] == "env_to_module_connector" or not path[2].startswith(_NOT_NEEDED)))
    }
    plan = replace(blueprint.plan, settings=settings)
    alone = {"num_env_runners": 0, "num_learners": 0, "num_envs_per_env_runner": 1, "_validate_config": False}
    for key, value in alone.items():
        plan = plan.changed((*CONFIG, key), value, DEFAULT)
    creator = EnvCreator(blueprint.creator.name, dict, blueprint.creator.custom)
    if not blueprint.is_multi_agent:
        return replace(blueprint, plan=plan, creator=creator, evaluation_creator=None)
    agents = {policy: policy for policy in blueprint.policies}
    mapping = functools.partial(fixed_mapping, agents)
    return Blueprint(plan, creator, blueprint.policies, agents, mapping, blueprint.filter_clip)


class Replay(Simulator):
    def __init__(self, observations: Mapping[Any, list[Any]]) -> None:
        super().__init__(self, None)
        self.is_multi_agent = SOLO not in observations or len(observations) > 1
        self._observations = observations
        self._position = 0
        self.played: list[tuple[dict[Any, Any], Mapping[Any, Any]]] = []
        """The observations and actions of the latest episode."""

    def close(self) -> None:
        """There is nothing to release."""

    def _now(self) -> dict[Any, Any]:
        return {agent: recorded[self._position % len(recorded)] for agent, recorded in self._observations.items()}

    def _reset(self, seed: int | None) -> Step:
        self.played = []
        return Step(self._now(), {agent: {} for agent in self._observations})

    def _step(self, actions: Mapping[Any, Any]) -> Step:
        self.played.append((self._now(), actions))
        self._position += 1
        agents, ended = list(self._observations), len(self.played) == EPISODE_STEPS
        infos: dict[Any, Any] = {agent: {} for agent in agents}
        return Step(self._now(), infos, dict.fromkeys(agents, 0.0), {ALL: ended}, {ALL: False})


class StandIn:
    def __init__(self, blueprint: Blueprint, recording: Recording) -> None:
        blueprint = without_env(blueprint)
        self.recording = recording
        self.replay = replay = Replay({agent: recording[policy] for agent, policy in blueprint.agent_policies.items()})
        self.blueprint = replace(blueprint, creator=replace(blueprint.creator, make=lambda _: replay))
        self._config = build_config(self.blueprint, update_filter=False)
        self.runner = self._config.env_runner_cls(config=self._config)

    def module(self, policy: str) -> Any:
        return self.runner.module[policy] if self.blueprint.is_multi_agent else self.runner.module

    def restore(self, checkpoint: Path) -> None:
        self.runner.restore_from_path(checkpoint / "env_runner")
        for policy in self.blueprint.policies:
            self.module(policy).restore_from_path(checkpoint / _LEARNER / "rl_module" / policy)

    def restore_through_learner(self, checkpoint: Path) -> None:
        """Takes the way that further training takes, optimiser and all."""
        learner = self._config.build_learner(spaces=self.runner.get_spaces())
        learner.restore_from_path(checkpoint / _LEARNER)
        self.runner.restore_from_path(checkpoint / "env_runner")
        self.runner.set_state({"rl_module": learner.module.get_state(inference_only=True)})
