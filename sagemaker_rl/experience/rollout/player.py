"""Plays one env of a single agent, a message at a time."""

from __future__ import annotations

import copy
import math
import time
from pathlib import Path
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import SOLO, EnvAdapter
from sagemaker_rl.envs.checks import read_observation, read_reward
from sagemaker_rl.errors import NotFiniteFault, UserError
from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.experience.logged.recording import Recorder
from sagemaker_rl.experience.rollout.acting import NOT_FINITE, WorkerPolicy
from sagemaker_rl.experience.rollout.messages import Message, Steps
from sagemaker_rl.experience.rollout.task import Task
from sagemaker_rl.model.spaces import Array

BATCH_S = 0.1
"""A batch ends after this long, so that a slow env's steps arrive before their policy is stale."""
_LANES = [0]


class Player:
    def __init__(self, task: Task, adapter: EnvAdapter, record_dir: Path | None) -> None:
        self.task = task
        self._adapter = adapter
        self._policy = WorkerPolicy(task.policies[DEFAULT_POLICY])
        self._spaces = (self._policy.task.observation_space, self._policy.task.action_space)
        self._check_spaces()
        self._recorder = Recorder(record_dir, *self._spaces) if record_dir else None
        self._observation: list[Array] | None = None
        self._return = 0.0

    @property
    def is_mid_episode(self) -> bool:
        return self._observation is not None

    def load(self, graph: bytes) -> None:
        self._policy.load(graph)

    def play(self, steps_before: int) -> Message:
        rows: list[tuple[Any, ...]] = []
        fragments: list[tuple[Any, ...]] = []
        finished = []
        ends_at = time.monotonic() + BATCH_S
        while True:
            observation = self._observation or self._reset()
            steps = steps_before + len(rows)
            (state,) = self._policy.states_of(_LANES)
            action, log_probability, outputs = self._choose(observation, steps)
            env_action = self._policy.env_action(action)
            self._observation, reward, terminated, truncated = self._step(
                # The env may change it in place.
                copy.deepcopy(env_action) if self._recorder else env_action
            )
            rows.append((observation, action, log_probability, outputs, reward, state))
            if self._recorder:
                outcome = (reward, terminated, truncated, self._observation)
                probabilities = self._policy.exploration.probabilities(outputs[None], steps)
                self._recorder.add(
                    observation, env_action, *outcome, float(log_probability), probabilities
                )
            has_ended = terminated or truncated
            is_last = len(rows) == self.task.batch_steps or time.monotonic() > ends_at
            is_last = is_last or (has_ended and self.task.whole_episodes)
            if has_ended or is_last:
                (state,) = self._policy.states_of(_LANES)
                fragments.append((len(rows), self._observation, terminated, truncated, state))
            if has_ended:
                finished.append((self._return, self._adapter.episode_steps))
                self._observation = None
            if is_last:
                by_policy = {DEFAULT_POLICY: _as_steps(rows, fragments)}
                return Message(by_policy, len(rows), np.reshape(finished, (-1, 2)), has_ended)

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
        self._adapter.close()

    def _reset(self) -> list[Array]:
        self._return = 0.0
        self._policy.begin_episodes(_LANES)
        return self._read(self._adapter.reset().observations[SOLO])

    def _choose(self, observation: list[Array], steps: int) -> tuple[Array, Array, Array]:
        actions, outputs, _ = self._policy.act([part[None] for part in observation], steps, _LANES)
        log_probability = self._policy.exploration.log_probabilities(outputs, actions, steps)[0]
        if not math.isfinite(log_probability):
            raise NotFiniteFault(NOT_FINITE)
        return actions[0], log_probability, outputs[0]

    def _step(self, env_action: Any) -> tuple[list[Array], float, bool, bool]:
        observation, reward, terminated, truncated, _ = self._adapter.play(env_action)
        if terminated and self.task.no_done_at_end:
            terminated = False
            truncated = True
        reward = read_reward(self._adapter, SOLO, reward)
        self._return += reward
        return self._read(observation), reward, terminated, truncated

    def _read(self, observation: Any) -> list[Array]:
        return read_observation(
            self._adapter, SOLO, self._policy.task.observation_space, observation
        )

    def _check_spaces(self) -> None:
        env_spaces = None if self._adapter.is_multi_agent else self._adapter.spaces_of(SOLO)
        if env_spaces is None:
            raise UserError(
                f"The env has several agents, but the trainer expects one, as in {self.task.env}. "
                "Give the worker the trainer's env."
            )
        if mismatch := env_spaces.mismatch(*self._spaces):
            raise UserError(
                f"The env's {mismatch.name} space is {mismatch.found}, but the trainer expects "
                f"{mismatch.expected}, as in {self.task.env}. Give the worker the trainer's env."
            )


def _as_steps(rows: list[tuple[Any, ...]], fragments: list[tuple[Any, ...]]) -> Steps:
    observations, actions, log_probabilities, outputs, rewards, states = zip(*rows, strict=True)
    ends, last_observations, terminated, truncated, last_states = zip(*fragments, strict=True)
    return Steps(
        observations=[np.array(leaf) for leaf in zip(*observations, strict=True)],
        actions=np.array(actions),
        log_probabilities=np.array(log_probabilities),
        rewards=np.array(rewards),
        outputs=np.array(outputs),
        lengths=np.diff(ends, prepend=0),
        last_observations=[np.array(leaf) for leaf in zip(*last_observations, strict=True)],
        terminated=np.array(terminated),
        truncated=np.array(truncated),
        states=np.array(states),
        last_states=np.array(last_states),
    )
