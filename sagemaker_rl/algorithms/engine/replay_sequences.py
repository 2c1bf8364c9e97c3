"""A replay buffer for a policy with memory. It draws sequences, each with its stored state."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from sagemaker_rl.algorithms.engine.replay import NONE, ArrayReplay, Transitions
from sagemaker_rl.experience.batch import Array, Experience, clipped_rewards


@dataclass(frozen=True)
class Sequences(Transitions):
    """`observations` are by sequence and time. The inherited others are by step that is learned.

    `next_observations` holds no observations, but each step's place in the flattened sequences.
    """

    places: Any
    """Those of the steps themselves."""
    states: Any
    """Before each sequence."""


class SequenceReplay(ArrayReplay):
    """Each step also has its recurrent state, and points back to the step before it."""

    def __init__(self, capacity: int, length: int, burn_in: int) -> None:
        super().__init__(capacity, alpha=None)
        self._length = length
        self._burn_in = burn_in

    def sample(
        self,
        size: int,
        n_step: int | tuple[int, int],
        gamma: float,
        beta: float,
        clip_rewards: Any = None,
    ) -> Sequences:
        """Up to `burn_in` steps before a sequence only bring the stored state up to date."""
        drawn = self.rng.integers(self.get_num_timesteps(), size=size)
        # The drawn step has any place in its sequence, so that all steps are learned from alike.
        place = self.rng.integers(self._length, size=size)
        first, behind = self._walk_back(drawn, place + self._burn_in)
        most_steps = n_step if isinstance(n_step, int) else n_step[1] - 1
        rows, lengths = self._walk_on(first, self._burn_in + self._length + most_steps)
        time = np.arange(rows.shape[1])
        begins = (behind - place)[:, None]
        is_learned = (time >= begins) & (time < begins + self._length) & (time < lengths[:, None])
        sequence, now = is_learned.nonzero()

        steps = n_step if isinstance(n_step, int) else self.rng.integers(*n_step, size=len(now))
        reach = np.minimum(steps, lengths[sequence] - now)
        rewards = np.zeros(len(now), np.float32)
        for step in range(int(reach.max())):
            earned = self._columns["rewards"][rows[sequence, now + np.minimum(step, reach - 1)]]
            rewards += (
                (step < reach) * np.float32(gamma**step) * clipped_rewards(earned, clip_rewards)
            )
        discounts = (gamma**reach).astype(np.float32)
        discounts[self._columns["terminated"][rows[sequence, now + reach - 1]]] = 0
        places = sequence * rows.shape[1] + now
        return Sequences(
            observations=self._sequences_of(rows, lengths),
            actions=self._columns["actions"][rows[sequence, now]],
            rewards=rewards,
            next_observations=places + reach,
            discounts=discounts,
            weights=np.ones(len(now), np.float32),
            places=places,
            states=self._columns["states"][first],
        )

    def _extra_columns(self, batch: Experience, earlier: list[int]) -> dict[str, Array]:
        assert batch.states is not None
        # Counted from the first step ever added, so that one that is overwritten can be told.
        previous = self._added - len(batch) - 1 + np.arange(len(batch))
        previous[np.cumsum(batch.lengths) - batch.lengths] = earlier
        return {"states": batch.states, "previous": previous}

    def _walk_back(self, rows: Array, most: Array) -> tuple[Array, Array]:
        """The rows that are reached, and how many steps back each lies."""
        oldest = max(0, self._added - self.capacity)
        behind = np.zeros(len(rows), np.int64)
        for _ in range(int(most.max())):
            previous = self._columns["previous"][rows]
            moves = (previous >= oldest) & (behind < most)
            if not moves.any():
                break
            rows = np.where(moves, previous % self.capacity, rows)
            behind += moves
        return rows, behind

    def _walk_on(self, first: Array, most: int) -> tuple[Array, Array]:
        """The rows by time, with a place to spare for the last observation, and their lengths."""
        rows = [first]
        lengths = np.ones(len(first), np.int64)
        for _ in range(most - 1):
            following = self._columns["next"][rows[-1]]
            moves = following != NONE
            if not moves.any():
                break
            rows.append(np.where(moves, following, rows[-1]))
            lengths += moves
        return np.stack([*rows, rows[-1]], axis=1), lengths

    def _sequences_of(self, rows: Array, lengths: Array) -> Array:
        observations = self._observations_at(rows.ravel())
        observations = observations.reshape(*rows.shape, *observations.shape[1:])
        observations[np.arange(len(rows)), lengths] = self._observations_after(rows[:, -1])
        return observations
