"""Plays a runner's envs side by side, and lays their steps out as `Experience`."""

from __future__ import annotations

import itertools
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sagemaker_rl.algorithms.engine.actors import Actor
from sagemaker_rl.algorithms.engine.episode_views import EpisodeViews
from sagemaker_rl.algorithms.rllib.checked_env import CheckedEnv
from sagemaker_rl.algorithms.rllib.observation_filter import ObservationFilter
from sagemaker_rl.cluster import interruption
from sagemaker_rl.experience.batch import Array, Experience


@dataclass(slots=True)
class _Lane:
    """One env, and where it is."""

    index: int
    env: CheckedEnv
    observation: Any = None
    """None between episodes."""
    episode_id: int = 0
    steps: int = 0
    """Since its fragment began."""


class Collector:
    def __init__(
        self,
        envs: Sequence[CheckedEnv],
        actor: Actor,
        filtering: ObservationFilter | None,
        views: EpisodeViews | None,
        seed: int | None,
    ) -> None:
        self._lanes = [_Lane(index, env) for index, env in enumerate(envs)]
        self._actor = actor
        self._filter = filtering
        self._views = views
        self._seed = seed
        self._episode_ids = itertools.count(secrets.randbits(62))

    def collect(self, length: int | None, steps_before: int, runners: int) -> Experience:
        """`length` steps of each env, or with None one whole episode of each."""
        lanes = self._lanes
        taken = 0
        columns: list[tuple[Array, Array, Array]] = []
        owners: list[int] = []
        rewards: list[float] = []
        fragments: list[tuple[Any, ...]] = []
        while lanes and len(columns) != length:
            interruption.safe_point()
            observations = np.array(
                [
                    self._reset(lane) if lane.observation is None else lane.observation
                    for lane in lanes
                ]
            )
            if self._filter:
                self._filter.add(observations)
                observations = self._filter.normalised(observations)
            actions, outputs = self._actor.act(
                observations, steps_before + taken * runners, [lane.index for lane in lanes]
            )
            columns.append((observations, actions, outputs))
            described = self._actor.described(outputs, actions) if self._views else {}
            for row, (lane, action) in enumerate(
                zip(lanes, lanes[0].env.env_actions(actions), strict=True)
            ):
                lane.observation, reward, terminated, truncated, _ = result = lane.env.play(action)
                lane.steps += 1
                owners.append(lane.index)
                rewards.append(reward)
                if self._views:
                    own = {name: values[row] for name, values in described.items()}
                    shown = (self._shown(lane.observation), *result[1:])
                    terminated, truncated = self._views.step(lane.index, actions[row], shown, own)
                if terminated or truncated:
                    fragments.append(self._close_fragment(lane, terminated, truncated))
                    lane.observation = None
            taken += len(lanes)
            if length is None:
                lanes = [lane for lane in lanes if lane.observation is not None]
        fragments += [self._close_fragment(lane, False, False) for lane in lanes if lane.steps]
        by_step = [*map(np.concatenate, zip(*columns, strict=True)), np.array(rewards, np.float32)]
        if len(self._lanes) > 1:
            order = np.argsort(owners, kind="stable")
            by_step = [column[order] for column in by_step]
            fragments.sort(key=lambda fragment: fragment[0])
        played = self._as_experience(by_step, fragments)
        return self._views.as_left_by_callbacks(played) if self._views else played

    def _as_experience(self, by_step: list[Array], fragments: list[tuple[Any, ...]]) -> Experience:
        observations, actions, outputs, rewards = by_step
        _, lengths, last, terminated, truncated, ids = map(np.array, zip(*fragments, strict=True))
        if self._filter:
            # The observation at a cut is counted when it is acted on.
            self._filter.add(last[terminated | truncated])
            last = self._filter.normalised(last)
        return Experience(
            observations, actions, rewards, outputs, lengths, last, terminated, truncated, ids
        )

    def _reset(self, lane: _Lane) -> Array:
        observation, info = lane.env.start(None if self._seed is None else self._seed + lane.index)
        lane.episode_id = next(self._episode_ids)
        self._actor.exploration.begin_episode(lane.index)
        if self._views:
            self._views.start(lane.index, self._shown(observation), info)
        return observation

    def _shown(self, observation: Array) -> Array:
        return self._filter.normalised(observation[None])[0] if self._filter else observation

    def _close_fragment(self, lane: _Lane, terminated: bool, truncated: bool) -> tuple[Any, ...]:
        length = lane.steps
        lane.steps = 0
        if self._views:
            self._views.close_fragment(lane.index, length)
        return lane.index, length, lane.observation, terminated, truncated, lane.episode_id
