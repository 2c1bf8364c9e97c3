"""Plays one env with a policy's graph and the algorithm's exploration, a batch at a time."""

from __future__ import annotations

import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from sagemaker_rl.envs.adapter import SOLO, EnvAdapter
from sagemaker_rl.envs.checks import read_observation, read_reward
from sagemaker_rl.errors import NotFiniteFault, UserError
from sagemaker_rl.experience.logged.recording import Recorder
from sagemaker_rl.experience.rollout.messages import Steps
from sagemaker_rl.experience.rollout.task import Task
from sagemaker_rl.model import spaces
from sagemaker_rl.model.actions import action_parts
from sagemaker_rl.model.exploration import exploration_from_json
from sagemaker_rl.model.graph import open_session
from sagemaker_rl.model.manifest import STATE_IN
from sagemaker_rl.model.spaces import Array

_BATCH_S = 0.1
"""A batch ends after this long, so that a slow env's steps arrive before their policy is stale."""


class Player:
    def __init__(self, task: Task, adapter: EnvAdapter, record_dir: Path | None) -> None:
        self.task = task
        self._adapter = adapter
        self._check_spaces()
        self._recorder: Recorder | None = None
        if record_dir:
            self._recorder = Recorder(record_dir, task.observation_space, task.action_space)
        self._exploration = exploration_from_json(task.exploration)
        self._actions = action_parts(task.action_space, task.normalize_actions, task.clip_actions)
        self._leaf_starts = np.cumsum([part.leaf.size for part in self._actions])[:-1]
        self._inputs = spaces.tensor_names(task.observation_space, "observations")
        self._random = np.random.default_rng()
        self._observation: list[Array] | None = None
        self._return = 0.0
        self._initial_state = np.array(task.initial_state, np.float32)
        self._state = self._initial_state

    @property
    def is_mid_episode(self) -> bool:
        return self._observation is not None

    def load(self, graph: bytes) -> None:
        # Noisy nets draw inside the graph, and each session would draw the same numbers again.
        onnxruntime.set_seed(int(self._random.integers(2**31)))
        self._session = open_session(graph, "The policy")

    def play(self, steps_before: int) -> Steps:
        rows: list[tuple[Any, ...]] = []
        fragments: list[tuple[Any, ...]] = []
        finished = []
        ends_at = time.monotonic() + _BATCH_S
        while True:
            observation = self._observation or self._reset()
            steps = steps_before + len(rows)
            state = self._state
            action, log_probability, outputs = self._choose(observation, steps)
            env_action = self._env_action(action)
            self._observation, reward, terminated, truncated = self._step(env_action)
            rows.append((observation, action, log_probability, outputs, reward, state))
            if self._recorder:
                outcome = (reward, terminated, truncated, self._observation)
                probabilities = self._exploration.probabilities(outputs[None], steps)
                self._recorder.add(
                    observation, env_action, *outcome, float(log_probability), probabilities
                )
            has_ended = terminated or truncated
            is_last = len(rows) == self.task.batch_steps or time.monotonic() > ends_at
            is_last = is_last or (has_ended and self.task.whole_episodes)
            if has_ended or is_last:
                fragments.append((len(rows), self._observation, terminated, truncated, self._state))
            if has_ended:
                finished.append((self._return, self._adapter.episode_steps))
                self._observation = None
            if is_last:
                return _as_steps(rows, fragments, finished)

    def close(self) -> None:
        if self._recorder:
            self._recorder.close()
        self._adapter.close()

    def _reset(self) -> list[Array]:
        self._return = 0.0
        self._state = self._initial_state
        self._exploration.begin_episode(0)
        return self._read(self._adapter.reset().observations[SOLO])

    def _choose(self, observation: list[Array], steps: int) -> tuple[Array, Array, Array]:
        feed = {name: part[None] for name, part in zip(self._inputs, observation, strict=True)}
        if self._state.size:
            outputs, (self._state,) = self._session.run(None, feed | {STATE_IN: self._state[None]})
        else:
            (outputs,) = self._session.run(None, feed)
        actions = self._exploration.act(outputs, steps, [0], self._random)
        log_probability = self._exploration.log_probabilities(outputs, actions, steps)[0]
        if not (math.isfinite(log_probability) and spaces.is_moderate(outputs)):
            raise NotFiniteFault("The policy gave NaN or infinity. Lower `lr`, or set `grad_clip`.")
        return actions[0], log_probability, outputs[0]

    def _env_action(self, action: Array) -> Any:
        flats = np.split(action.ravel(), self._leaf_starts)
        pairs = zip(self._actions, flats, strict=True)
        values = [part.leaf.to_python(part.to_env(part.rescale(flat))) for part, flat in pairs]
        return spaces.join(self.task.action_space, values)

    def _step(self, env_action: Any) -> tuple[list[Array], float, bool, bool]:
        observation, reward, terminated, truncated, _ = self._adapter.play(env_action)
        if terminated and self.task.no_done_at_end:
            terminated = False
            truncated = True
        reward = read_reward(self._adapter, SOLO, reward)
        self._return += reward
        return self._read(observation), reward, terminated, truncated

    def _read(self, observation: Any) -> list[Array]:
        return read_observation(self._adapter, SOLO, self.task.observation_space, observation)

    def _check_spaces(self) -> None:
        env_spaces = None if self._adapter.is_multi_agent else self._adapter.spaces_of(SOLO)
        if env_spaces is None:
            raise UserError("A rollout worker plays a single agent, and this env has several.")
        if mismatch := env_spaces.mismatch(self.task.observation_space, self.task.action_space):
            raise UserError(
                f"The env's {mismatch.name} space is {mismatch.found}, but the trainer expects "
                f"{mismatch.expected}, as in {self.task.env}. Give the worker the trainer's env."
            )


def _as_steps(
    rows: list[tuple[Any, ...]], fragments: list[tuple[Any, ...]], finished: list[Any]
) -> Steps:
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
        finished=np.reshape(finished, (-1, 2)),
        states=np.array(states),
        last_states=np.array(last_states),
    )
