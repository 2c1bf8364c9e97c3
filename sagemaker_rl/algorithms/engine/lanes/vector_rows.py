"""The rows of a vector env, with no loop over them."""

from __future__ import annotations

import itertools
from collections.abc import Mapping

import numpy as np

from sagemaker_rl.algorithms.rllib.checked_env import CheckedEnv
from sagemaker_rl.cluster import heartbeat
from sagemaker_rl.envs.adapter import SOLO
from sagemaker_rl.envs.vector import Columns, VectorAdapter
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Array, Experience
from sagemaker_rl.experience.lanes.interface import Acted, Outcome, Waiting


class VectorRows:
    def __init__(self, env: CheckedEnv, seed: int | None, whole_episodes: bool) -> None:
        assert isinstance(env.adapter, VectorAdapter)
        self._env = env
        self._vector = env.adapter
        self._seed = seed
        self._whole_episodes = whole_episodes
        self._encoding = env.recipe.agents[SOLO].encoding
        self._vector.expect(self._encoding.agent.observation)
        self.env_count = self._vector.size
        self._returns = np.zeros(self.env_count)
        self._lengths = np.zeros(self.env_count, np.int64)
        self._sits_out = np.zeros(self.env_count, bool)
        self._playing = np.arange(self.env_count)
        self._turns = itertools.count()
        self._actions: Columns = []
        """The latest of each row. One that is being reset gets it again."""

    def start_episodes(self, restart: bool) -> int:
        vector = self._vector
        if not self._actions or (restart and self._whole_episodes):
            self._env.watched(lambda: vector.reset_all(self._env.first_seed(self._seed)))
            self._seed = None
            self._sits_out[:] = False
            self._actions = vector.idle_actions()
        if vector.is_resetting.all() and not self._whole_episodes:
            self._env.watched(lambda: vector.step_all(self._actions))
        self._playing = np.flatnonzero(~(vector.is_resetting | self._sits_out))
        return len(self._playing)

    def waiting(self) -> Mapping[str, Waiting]:
        lanes = self._playing
        columns = self._vector.observations
        # The copies take turns to give the observations that the model is validated on.
        row = lanes[next(self._turns) % len(lanes)]
        self._env.recent[SOLO].append([column[row].copy() for column in columns])
        starting = lanes[self._lengths[lanes] == 0].tolist()
        return {DEFAULT_POLICY: Waiting(lanes, self._encoded(columns), starting)}

    def step(self, acted: Mapping[str, Acted]) -> Mapping[str, Outcome]:
        lanes = self._playing
        if self._sits_out.any():
            self._actions = self._vector.idle_actions()
        chosen = self._env.action_columns(SOLO, acted[DEFAULT_POLICY].actions)
        for column, own in zip(self._actions, chosen, strict=True):
            column[lanes] = own
        actions = [column.copy() for column in self._actions]
        step = self._env.watched(lambda: self._vector.step_all(actions))
        terminated = step.terminated[lanes]
        truncated = step.truncated[lanes]
        if self._env.recipe.no_done_at_end:
            truncated |= terminated
            terminated[:] = False
        rewards = step.rewards[lanes]
        self._count(rewards, lanes[terminated | truncated])
        observations = self._encoded(step.observations)
        return {DEFAULT_POLICY: Outcome(lanes, observations, rewards, terminated, truncated)}

    def after_cut(self, experience: Experience) -> Experience:
        return experience

    def _encoded(self, columns: Columns) -> Array:
        return self._encoding.encode_batch([own.take(self._playing, axis=0) for own in columns])

    def _count(self, rewards: Array, ended: Array) -> None:
        self._returns[self._playing] += rewards
        self._lengths[self._playing] += 1
        beat = heartbeat.beat
        beat.env_steps += len(rewards)
        self._vector.episode_steps = int(self._lengths.max())
        beat.longest_episode = max(beat.longest_episode, self._vector.episode_steps)
        episodes = zip(self._returns[ended].tolist(), self._lengths[ended].tolist(), strict=True)
        self._env.finished += episodes
        self._returns[ended] = 0
        self._lengths[ended] = 0
        self._sits_out[ended] = self._whole_episodes
