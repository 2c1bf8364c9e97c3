"""RLlib's own env runner and connectors, with no cluster, on an env of recorded observations.

A recording lets a model be exported and checked even when the real env is slow, stuck or broken.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.algorithms.rllib.multi_agent import fixed_mapping
from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.config.layer import DEFAULT
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Adjustment
from sagemaker_rl.config.schema import CONFIG, TRAINING
from sagemaker_rl.config.schema import Path as SettingPath
from sagemaker_rl.envs.adapter import ALL, SOLO, AgentSpaces, EnvAdapter, Step
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.export.raw_frames import as_in_training, raw_observations
from sagemaker_rl.model import spaces

EPISODE_STEPS = 25
Recording = Mapping[str, list[Any]]
"""Observations by policy, before their encoding and after any `preprocess`."""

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


def recording_by_policy(
    algorithm_spec: AlgorithmSpec, by_agent: Mapping[Any, list[Any]]
) -> Recording:
    recording = {}
    for policy, design in algorithm_spec.policies.items():
        space = design.encoding.agent.observation
        alike = []
        for agent, own in algorithm_spec.agent_policies.items():
            own_space = algorithm_spec.policies[own].encoding.agent.observation
            if by_agent.get(agent) and spaces.summary(own_space) == spaces.summary(space):
                alike.append(agent)
        alike.sort(key=lambda agent: algorithm_spec.agent_policies[agent] != policy)
        recording[policy] = by_agent[alike[0]] if alike else [spaces.example(space)]
    return recording


def raw_recording(algorithm_spec: AlgorithmSpec, recording: Recording) -> Recording:
    """What the served graphs take."""
    networks = algorithm_spec.networks.items()
    return {policy: raw_observations(design, recording[policy]) for policy, design in networks}


def without_env(algorithm_spec: AlgorithmSpec) -> AlgorithmSpec:
    """The same networks and connectors on one CPU, with an agent for each policy and no env."""
    settings = {
        path: setting for path, setting in algorithm_spec.plan.settings.items() if _is_needed(path)
    }
    plan = replace(algorithm_spec.plan, settings=settings)
    plan = plan.adjusted(Adjustment((*CONFIG, "_validate_config"), False, DEFAULT))
    placement = Placement.asked_by(plan).in_one_process()
    creator = EnvCreator(algorithm_spec.creator.name, dict, algorithm_spec.creator.custom)
    if not algorithm_spec.is_multi_agent:
        return replace(
            algorithm_spec,
            plan=plan,
            placement=placement,
            vector_mode=None,
            creator=creator,
            evaluation_creator=None,
        )
    agents = {policy: policy for policy in algorithm_spec.networks}
    mapping = functools.partial(fixed_mapping, agents)
    return AlgorithmSpec(
        plan,
        placement,
        creator,
        algorithm_spec.networks,
        agents,
        mapping,
        algorithm_spec.filter_clip,
        is_fast=algorithm_spec.is_fast,
    )


def _is_needed(path: SettingPath) -> bool:
    if path[:2] != CONFIG:
        return path == (*TRAINING, "run")
    return path[2] == "env_to_module_connector" or not path[2].startswith(_NOT_NEEDED)


class RecordedEnv(EnvAdapter):
    def __init__(
        self, observations: Mapping[Any, list[Any]], agents: Mapping[Any, AgentSpaces] | None = None
    ) -> None:
        super().__init__(self, None)
        self._agents = agents or {}
        self.is_multi_agent = SOLO not in observations or len(observations) > 1
        self._observations = observations
        self._position = 0
        self.played: list[tuple[dict[Any, Any], Mapping[Any, Any]]] = []
        """The observations and actions of the latest episode."""

    def close(self) -> None:
        """There is nothing to release."""

    def possible_agents(self) -> list[Any]:
        return list(self._observations)

    def spaces_of(self, agent: Any) -> AgentSpaces | None:
        return self._agents.get(agent)

    def _now(self) -> dict[Any, Any]:
        return {
            agent: recorded[self._position % len(recorded)]
            for agent, recorded in self._observations.items()
        }

    def _reset(self, seed: int | None) -> Step:
        self.played = []
        return Step(self._now(), {agent: {} for agent in self._observations})

    def _step(self, actions: Mapping[Any, Any]) -> Step:
        self.played.append((self._now(), actions))
        self._position += 1
        agents = list(self._observations)
        ended = len(self.played) == EPISODE_STEPS
        infos: dict[Any, Any] = {agent: {} for agent in agents}
        return Step(self._now(), infos, dict.fromkeys(agents, 0.0), {ALL: ended}, {ALL: False})


class ReferenceRunner:
    def __init__(self, algorithm_spec: AlgorithmSpec, recording: Recording) -> None:
        algorithm_spec = without_env(algorithm_spec)
        designs = algorithm_spec.policies
        self.recording = raw_recording(algorithm_spec, recording)
        observations = {}
        agents = {}
        for agent, policy in algorithm_spec.agent_policies.items():
            observations[agent] = self.recording[policy]
            agents[agent] = replace(
                designs[policy].encoding.agent, observation=designs[policy].served_space
            )
        self.replay = RecordedEnv(observations, agents)
        env = as_in_training(self.replay, next(iter(designs.values())))
        creator = replace(algorithm_spec.creator, make=lambda _: env)
        self.algorithm_spec = replace(algorithm_spec, creator=creator)
        self._config = build_config(self.algorithm_spec, update_filter=False)
        self.runner = self._config.env_runner_cls(config=self._config)

    def module(self, policy: str) -> Any:
        return (
            self.runner.module[policy] if self.algorithm_spec.is_multi_agent else self.runner.module
        )

    def restore(self, checkpoint: Path) -> None:
        self.runner.restore_from_path(checkpoint / "env_runner")
        for policy in self.algorithm_spec.policies:
            self.module(policy).restore_from_path(checkpoint / _LEARNER / "rl_module" / policy)

    def restore_through_learner(self, checkpoint: Path) -> None:
        """Takes the way that further training takes, optimiser and all."""
        learner = self._config.build_learner(spaces=self.runner.get_spaces())
        learner.restore_from_path(checkpoint / _LEARNER)
        self.runner.restore_from_path(checkpoint / "env_runner")
        self.runner.set_state({"rl_module": learner.module.get_state(inference_only=True)})
