"""Hindsight experience replay (Andrychowicz et al. 2017), with goals from an episode's future."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from sagemaker_rl.algorithms.engine.replay import NONE, ArrayReplay, Transitions
from sagemaker_rl.envs.goals import ACHIEVED, DESIRED, GoalRules
from sagemaker_rl.envs.observation_encoding import ObservationEncoding
from sagemaker_rl.experience.batch import Array, Experience, clipped_rewards


class HindsightReplay(ArrayReplay):
    """It holds observations that are not filtered, since the env must judge their goals."""

    def __init__(
        self,
        capacity: int,
        alpha: float | None,
        ratio: float,
        encoding: ObservationEncoding,
        make_rules: Callable[[], GoalRules],
    ) -> None:
        super().__init__(capacity, alpha)
        self._ratio = ratio
        self._encoding = encoding
        self._make_rules = make_rules
        self._episode_rows: dict[int, list[int]] = {}
        """By the number of an episode's first step, the rows of all its steps."""

    def add(self, batch: Experience) -> None:
        if self._columns:
            rows = (self._added + np.arange(min(len(batch), self.capacity))) % self.capacity
            is_last = self._columns["next"][rows] == NONE
            for episode in self._columns["episode"][rows[is_last]].tolist():
                self._episode_rows.pop(episode, None)
        super().add(batch)

    def sample(
        self,
        size: int,
        n_step: int | tuple[int, int],
        gamma: float,
        beta: float,
        clip_rewards: Any = None,
    ) -> Transitions:
        batch = super().sample(size, 1, gamma, beta, clip_rewards)
        chosen = np.flatnonzero(self.rng.random(size) < self._ratio)
        if not len(chosen):
            return batch
        achieved = self._encoding.place_of(ACHIEVED)
        desired = self._encoding.place_of(DESIRED)
        goals = self._observations_after(self._later_rows(self._drawn[chosen]))[:, achieved]
        batch.observations[chosen, desired] = goals
        batch.next_observations[chosen, desired] = goals
        outcomes = [
            self._encoding.decode_entry(key, batch.next_observations[chosen])
            for key in (ACHIEVED, DESIRED)
        ]
        batch.rewards[chosen] = clipped_rewards(self._rules.rewards(*outcomes), clip_rewards)
        if self._rules.terminations:
            batch.discounts[chosen] = np.where(self._rules.terminations(*outcomes), 0, gamma)
        return batch

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._episode_rows = {}
        columns = {name: own[: self.get_num_timesteps()] for name, own in self._columns.items()}
        for row in np.argsort(columns["position"]).tolist() if columns else ():
            rows = self._episode_rows.setdefault(int(columns["episode"][row]), [])
            # The episode's first steps may have been overwritten.
            rows += [NONE] * (int(columns["position"][row]) - len(rows)) + [row]

    @cached_property
    def _rules(self) -> GoalRules:
        return self._make_rules()

    def _extra_columns(self, batch: Experience, earlier: list[int]) -> dict[str, Array]:
        episodes: list[int] = []
        positions: list[int] = []
        step = self._added - len(batch)
        for length, before in zip(batch.lengths.tolist(), earlier, strict=True):
            # A step before it in this same batch has no column yet.
            in_batch = before - (self._added - len(batch))
            if before != NONE and in_batch >= 0:
                episode = episodes[in_batch]
            elif before != NONE and before >= self._added - self.capacity:
                episode = int(self._columns["episode"][before % self.capacity])
            else:
                episode = step
            rows = self._episode_rows.setdefault(episode, [])
            episodes += [episode] * length
            positions += range(len(rows), len(rows) + length)
            rows += (number % self.capacity for number in range(step, step + length))
            step += length
        return {"episode": np.array(episodes), "position": np.array(positions)}

    def _later_rows(self, rows: Array) -> Array:
        """For each, itself or a later step of its episode. Those are newer, so they are there."""
        episodes = [self._episode_rows[own] for own in self._columns["episode"][rows].tolist()]
        positions = self.rng.integers(self._columns["position"][rows], list(map(len, episodes)))
        return np.array([own[index] for own, index in zip(episodes, positions, strict=True)])
