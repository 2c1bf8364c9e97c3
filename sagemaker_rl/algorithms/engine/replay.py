"""A replay buffer of arrays, with n-step returns and priorities. Each observation is held once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sagemaker_rl.algorithms.engine.priorities import PriorityTree, priorities_of
from sagemaker_rl.experience.batch import Array, Experience, clipped_rewards

FORMAT_VERSION = 1
NONE = -1


@dataclass(frozen=True)
class Transitions:
    observations: Any
    actions: Any
    rewards: Any
    """The discounted sum over the n steps."""
    next_observations: Any
    discounts: Any
    """What the value after the n steps counts for: 0 if the episode terminated."""
    weights: Any
    """Make up for drawing by priority."""

    def converted(self, convert: Callable[[Any], Any]) -> Self:
        return type(self)(*map(convert, vars(self).values()))


class ArrayReplay:
    """A ring of steps, each of which points to the next of its episode.

    That one is newer, so it is always there.
    """

    def __init__(self, capacity: int, alpha: float | None) -> None:
        """`alpha` is None for uniform draws."""
        self.capacity = capacity
        self._alpha = alpha
        self.rng = np.random.default_rng()
        self._added = 0
        self._columns: dict[str, Array] = {}
        self._last_observations: dict[int, Array] = {}
        """By row, for the steps that have no next one."""
        self._open: dict[int, int] = {}
        """By episode, how many steps had been added before its latest."""
        self._tree = None if alpha is None else PriorityTree(capacity)
        self._max_priority = 1.0
        self._drawn = np.empty(0, np.int64)

    def get_num_timesteps(self) -> int:
        return min(self._added, self.capacity)

    def add(self, batch: Experience) -> None:
        if len(batch) > self.capacity:
            for shard in batch.shards(-(-len(batch) // self.capacity)):
                self.add(shard)
            return
        rows = (self._added + np.arange(len(batch))) % self.capacity
        if self._columns:
            for row in rows[self._columns["next"][rows] == NONE].tolist():
                del self._last_observations[row]
        self._write_observations(rows, batch)
        self._write(
            rows,
            actions=batch.actions,
            rewards=batch.rewards.astype(np.float32, copy=False),
            terminated=np.zeros(len(rows), bool),
            next=(rows + 1) % self.capacity,
        )
        self._write(rows, **self._extra_columns(batch, self._link_fragments(batch)))
        if self._tree:
            self._tree.set(rows, self._max_priority ** (self._alpha or 0))

    def sample(
        self,
        size: int,
        n_step: int | tuple[int, int],
        gamma: float,
        beta: float,
        clip_rewards: Any = None,
    ) -> Transitions:
        columns = self._columns
        if self._tree:
            rows = self._drawn = self._tree.draw(size, self.rng)
            priorities = self._tree.priorities[rows]
            # By the batch's smallest, since the whole buffer's would shrink every update.
            weights = ((priorities / priorities.min()) ** -beta).astype(np.float32)
        else:
            rows = self._drawn = self.rng.integers(self.get_num_timesteps(), size=size)
            weights = np.ones(size, np.float32)
        rewards = clipped_rewards(columns["rewards"][rows], clip_rewards)
        discounts = np.full(size, gamma, np.float32)
        last = rows
        following = columns["next"][rows]
        steps: Any = n_step if isinstance(n_step, int) else self.rng.integers(*n_step, size=size)
        for step in range(1, n_step if isinstance(n_step, int) else n_step[1]):
            goes_on = (following != NONE) & (step < steps)
            last = np.where(goes_on, following, last)
            rewards = rewards + goes_on * discounts * clipped_rewards(
                columns["rewards"][last], clip_rewards
            )
            discounts[goes_on] *= gamma
            following = columns["next"][last]
        discounts[columns["terminated"][last]] = 0
        return Transitions(
            observations=self._observations_at(rows),
            actions=columns["actions"].take(rows, axis=0),
            rewards=rewards,
            next_observations=self._observations_after(last),
            discounts=discounts,
            weights=weights,
        )

    def update_priorities(self, errors: Array) -> None:
        """For the rows of the latest sample."""
        if self._tree:
            errors = priorities_of(errors)
            self._tree.set(self._drawn, errors ** (self._alpha or 0))
            self._max_priority = max(self._max_priority, float(errors.max()))

    def get_state(self) -> dict[str, Any]:
        size = self.get_num_timesteps()
        return {
            "array_format_version": FORMAT_VERSION,
            "added": self._added,
            "columns": {name: column[:size] for name, column in self._columns.items()},
            "last_observations": self._last_observations,
            "priorities": self._tree.priorities[:size] if self._tree else None,
            "max_priority": self._max_priority,
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        state = resized(state, self.capacity)
        self._added = state["added"]
        self._max_priority = state["max_priority"]
        self._last_observations = dict(state["last_observations"])
        self._open = {}
        self._columns = {}
        for name, column in state["columns"].items():
            self._write(slice(len(column)), **{name: column})
        if self._tree:
            priorities = 1.0 if state["priorities"] is None else state["priorities"]
            self._tree.set(np.arange(self.get_num_timesteps()), priorities)

    def _write(self, rows: Array | slice, **values: Array) -> None:
        for name, value in values.items():
            if name not in self._columns:
                # Zeros take no memory until they are written to.
                self._columns[name] = np.zeros((self.capacity, *value.shape[1:]), value.dtype)
            self._columns[name][rows] = value

    def _write_observations(self, rows: Array, batch: Experience) -> None:
        self._write(rows, observations=batch.observations)

    def _link_fragments(self, batch: Experience) -> list[int]:
        """Returns for each the number of its episode's step before it, or `NONE`."""
        columns = self._columns
        oldest = max(0, self._added + len(batch) - self.capacity)
        earlier_steps = []
        for index, episode in enumerate(batch.episode_ids.tolist()):
            earlier = self._open.pop(episode, NONE)
            earlier_steps.append(earlier)
            if earlier >= oldest:
                columns["next"][earlier % self.capacity] = self._added % self.capacity
                del self._last_observations[earlier % self.capacity]
            self._added += int(batch.lengths[index])
            last = (self._added - 1) % self.capacity
            columns["next"][last] = NONE
            columns["terminated"][last] = batch.terminated[index]
            self._last_observations[last] = batch.last_observations[index].copy()
            if not (batch.terminated[index] or batch.truncated[index]):
                self._open[episode] = self._added - 1
        return earlier_steps

    def _extra_columns(self, batch: Experience, earlier: list[int]) -> dict[str, Array]:
        """For a subclass. `earlier` is what `_link_fragments` returned."""
        return {}

    def _observations_at(self, rows: Array) -> Array:
        return self._columns["observations"].take(rows, axis=0)

    def _observations_after(self, rows: Array) -> Array:
        following = self._columns["next"][rows]
        is_last = following == NONE
        observations = self._observations_at(np.where(is_last, rows, following))
        for index in is_last.nonzero()[0].tolist():
            observations[index] = self._last_observations[int(rows[index])]
        return observations


def resized(state: Mapping[str, Any], capacity: int) -> Mapping[str, Any]:
    """A saved buffer's newest steps, as a ring of that capacity would hold them."""
    size = len(state["columns"].get("next", ()))
    if size == min(state["added"], capacity):
        return state
    kept = min(size, capacity)
    first = state["added"] - kept
    rows = (first + np.arange(kept)) % size

    def moved(by_row: Mapping[int, Array]) -> dict[int, Array]:
        return {new: own for row, own in by_row.items() if (new := (row - first) % size) < kept}

    columns = {name: column[rows] for name, column in state["columns"].items()}
    columns["next"] = np.where(columns["next"] == NONE, NONE, (columns["next"] - first) % size)
    for name in columns.keys() & {"previous", "episode"}:  # They count from the first step.
        columns[name] -= first
    changes = {
        "added": kept,
        "columns": columns,
        "last_observations": moved(state["last_observations"]),
        "priorities": None if state["priorities"] is None else state["priorities"][rows],
    }
    if "frames" in state:
        changes["frames"] = (state["frames"][0], moved(state["frames"][1]))
    return {**state, **changes}


def episodes_in(state: Mapping[str, Any]) -> Iterator[tuple[dict[str, Array], Array]]:
    """The columns and the last observation of each episode in a saved buffer, the oldest first."""
    if not (columns := state["columns"]):
        return
    following = columns["next"].tolist()
    continued = set(following)
    for first in ((state["added"] + offset) % len(following) for offset in range(len(following))):
        if first not in continued:
            rows = [first]
            while following[rows[-1]] != NONE:
                rows.append(following[rows[-1]])
            yield (
                {name: column[rows] for name, column in columns.items()},
                state["last_observations"][rows[-1]],
            )
