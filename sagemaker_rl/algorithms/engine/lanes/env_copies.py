"""Copies of a single-agent env, stepped one after another."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sagemaker_rl.algorithms.engine.lanes.episode_views import EpisodeViews
from sagemaker_rl.algorithms.rllib.checked_env import CheckedEnv
from sagemaker_rl.envs.adapter import SOLO
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Array, Experience
from sagemaker_rl.experience.lanes.interface import Acted, Outcome, Waiting


class EnvCopies:
    def __init__(
        self, envs: Sequence[CheckedEnv], seed: int | None, views: EpisodeViews | None
    ) -> None:
        self.env_count = len(envs)
        self._envs = envs
        self._seed = seed
        self._views = views
        self._observations: list[Any] = [None] * len(envs)
        """None between episodes."""
        self._all = np.arange(len(envs))
        self._playing = self._all
        self._starting: list[int] = []
        self._stacked: Array | None = None
        """The observations as one array, while no episode has ended since they were stacked."""

    def start_episodes(self, restart: bool) -> int:
        self._starting = []
        if self._stacked is not None and (not restart or self._playing is self._all):
            return len(self._playing)
        self._stacked = None
        if restart:
            self._starting = [lane for lane, seen in enumerate(self._observations) if seen is None]
            self._playing = self._all
        else:
            self._playing = np.flatnonzero([seen is not None for seen in self._observations])
        for lane in self._starting:
            seed = None if self._seed is None else self._seed + lane
            self._observations[lane], info = self._envs[lane].start(seed)
            if self._views:
                self._views.start(lane, self._observations[lane], info)
        return len(self._playing)

    def waiting(self) -> Mapping[str, Waiting]:
        if self._stacked is None:
            self._stacked = np.array([self._observations[lane] for lane in self._playing.tolist()])
        return {DEFAULT_POLICY: Waiting(self._playing, self._stacked, self._starting)}

    def step(self, acted: Mapping[str, Acted]) -> Mapping[str, Outcome]:
        own = acted[DEFAULT_POLICY]
        lanes = self._playing.tolist()
        env_actions = self._envs[0].env_actions(SOLO, own.actions)
        described = self._views.described(own) if self._views else []
        results = []
        has_any_ended = False
        for row, lane in enumerate(lanes):
            observation, reward, terminated, truncated, info = self._envs[lane].play(
                env_actions[row]
            )
            if self._views:
                result = (observation, reward, terminated, truncated, info)
                terminated, truncated = self._views.step(
                    lane, own.actions[row], result, described[row]
                )
            results.append((observation, reward, terminated, truncated))
            if terminated or truncated:
                has_any_ended = True
                observation = None
            self._observations[lane] = observation
        outcome = Outcome(self._playing, *map(np.array, zip(*results, strict=True)))
        self._stacked = None if has_any_ended else outcome.observations
        return {DEFAULT_POLICY: outcome}

    def after_cut(self, experience: Experience) -> Experience:
        return self._views.as_left_by_callbacks(experience) if self._views else experience
