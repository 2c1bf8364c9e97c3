"""Plays one env of several agents, a message at a time."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import EnvAdapter, Step
from sagemaker_rl.envs.checks import read_observation, read_rewards
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.batch import Array, Experience
from sagemaker_rl.experience.lanes.agents import Agents
from sagemaker_rl.experience.lanes.interface import Acted, Waiting
from sagemaker_rl.experience.lanes.tape import Tape
from sagemaker_rl.experience.rollout.acting import WorkerPolicy
from sagemaker_rl.experience.rollout.messages import UNKNOWN_AGENT, Message, Steps
from sagemaker_rl.experience.rollout.player import BATCH_S
from sagemaker_rl.experience.rollout.store import unpack_graphs
from sagemaker_rl.experience.rollout.task import Task
from sagemaker_rl.model import spaces


class AgentsPlayer:
    def __init__(self, task: Task, adapter: EnvAdapter) -> None:
        if not adapter.is_multi_agent:
            raise UserError(
                f"The env has a single agent, but the trainer expects several, as in {task.env}. "
                "Give the worker the trainer's env."
            )
        self.task = task
        self._adapter = adapter
        self._policies = {name: WorkerPolicy(own) for name, own in task.policies.items()}
        self._tapes = {name: Tape() for name in task.policies}
        env = _RecordEnv(task, adapter, self._policies)
        self._agents = Agents([env], None, lambda: env.policy_of)

    @property
    def is_mid_episode(self) -> bool:
        return self._agents.is_playing

    def load(self, graphs: bytes) -> None:
        for policy, graph in zip(self._policies.values(), unpack_graphs(graphs), strict=True):
            policy.load(graph)

    def play(self, steps_before: int) -> Message:
        env_steps = 0
        actions = 0
        finished: list[tuple[float, int]] = []
        agent_returns: list[tuple[int, int, int, float]] = []
        ends_at = time.monotonic() + BATCH_S
        while max(actions, env_steps) < self.task.batch_steps:
            self._agents.start_episodes(restart=True)
            acted = {}
            for name, waiting in self._agents.waiting().items():
                acted[name] = self._act(name, waiting, steps_before + env_steps)
                actions += len(waiting.lanes)
            for name, outcome in self._agents.step(acted).items():
                self._tapes[name].add_outcome(outcome)
            env_steps += 1
            if self._agents.finished:
                game = self._agents.finished.pop()
                for agent, policy in game.policies.items():
                    who = self._indices_of(policy, agent)
                    agent_returns.append((len(finished), *who, game.returns.get(agent, 0.0)))
                finished.append((sum(game.returns.values()), self._adapter.episode_steps))
            if time.monotonic() > ends_at or (finished and self.task.whole_episodes):
                break
        self._agents.steps.clear()  # The trainer counts them.
        cuts = {name: tape.cut() for name, tape in self._tapes.items()}
        return Message(
            by_policy={name: _as_steps(own) for name, own in cuts.items() if own},
            env_steps=env_steps,
            finished=np.reshape(finished, (-1, 2)),
            ends_with_an_episode=not self.is_mid_episode,
            agent_returns=np.reshape(agent_returns, (-1, 4)),
        )

    def close(self) -> None:
        self._adapter.close()

    def _act(self, name: str, waiting: Waiting, steps: int) -> Acted:
        policy = self._policies[name]
        lanes = waiting.lanes.tolist()
        policy.begin_episodes(waiting.starting)
        states = policy.states_of(lanes)
        acted = policy.act(_leaves_of(waiting.observations), steps, lanes)
        self._tapes[name].add_actions(waiting.lanes, waiting.observations, states, acted)
        return acted

    def _indices_of(self, policy: str, agent: Any) -> tuple[int, int]:
        known = list(self.task.env_setup.agent_policies or ())
        index = known.index(str(agent)) if str(agent) in known else UNKNOWN_AGENT
        return list(self._policies).index(policy), index


class _RecordEnv:
    """Gives each observation as one NumPy record, with a field for each leaf of its space."""

    def __init__(
        self, task: Task, adapter: EnvAdapter, policies: Mapping[str, WorkerPolicy]
    ) -> None:
        self._task = task
        self._adapter = adapter
        self._policies = policies
        self._dtypes = {}
        for name, own in task.policies.items():
            leaves = spaces.leaves(own.observation_space)
            self._dtypes[name] = np.dtype(
                [("", leaf.graph_dtype, leaf.shape) for _, leaf in leaves]
            )

    def policy_of(self, agent: Any) -> str:
        return self._task.env_setup.policy_of(agent, self._policies)

    def reset(self, seed: int | None) -> Step:
        return self._with_records(self._adapter.reset(seed))

    def step_with(self, env_actions: Mapping[Any, Any]) -> Step:
        step = self._adapter.step(env_actions)
        if self._task.no_done_at_end:
            step.truncate_instead()
        step.rewards = read_rewards(self._adapter, step)
        return self._with_records(step)

    def env_actions(self, agent: Any, batch: Array) -> list[Any]:
        return list(map(self._policies[self.policy_of(agent)].env_action, batch))

    def _with_records(self, step: Step) -> Step:
        for agent, observation in step.observations.items():
            policy = self.policy_of(agent)
            space = self._task.policies[policy].observation_space
            parts = read_observation(self._adapter, agent, space, observation)
            step.observations[agent] = np.array(tuple(parts), self._dtypes[policy])[()]
        return step


def _leaves_of(records: Array) -> list[Array]:
    return [np.ascontiguousarray(records[name]) for name in records.dtype.names or ()]


def _as_steps(experience: Experience) -> Steps:
    by_leaf: dict[str, Any] = {
        "observations": _leaves_of(experience.observations),
        "last_observations": _leaves_of(experience.last_observations),
    }
    return Steps(**(vars(experience) | by_leaf))
