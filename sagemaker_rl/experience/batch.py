"""Steps as columns of arrays, which is how they pass from env runners to buffers and learners."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Experience:
    """Fragments laid end to end. A fragment is consecutive steps of one episode."""

    # A row for each step.
    observations: Array
    actions: Array
    """As the network chose them, before they were rescaled and clipped."""
    rewards: Array
    outputs: Array
    """What the network gave: the parameters of a distribution, or Q-values."""
    # A row for each fragment.
    lengths: Array
    last_observations: Array
    """What followed the fragment's last step."""
    terminated: Array
    truncated: Array
    episode_ids: Array

    def __len__(self) -> int:
        return len(self.rewards)

    @classmethod
    def joined(cls, parts: Sequence[Experience]) -> Experience:
        if len(parts) == 1:
            return parts[0]
        columns = {}
        for column in fields(cls):
            columns[column.name] = np.concatenate([getattr(part, column.name) for part in parts])
        return cls(**columns)

    def shards(self, count: int) -> list[Experience]:
        """As equal as can be. A fragment that is cut goes on in the next shard."""
        if count <= 1:
            return [self]
        bounds = np.linspace(0, len(self), count + 1).astype(int)
        return [self.between(start, stop) for start, stop in itertools.pairwise(bounds)]

    def of_fragments(self, indices: Array) -> Experience:
        lengths = self.lengths[indices]
        # How far each chosen fragment lies from where it goes in the result.
        shifts = np.cumsum(self.lengths)[indices] - np.cumsum(lengths)
        rows = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        return self._select(rows, indices)

    def by_episode(self) -> Experience:
        """With one fragment for each episode.

        Those of an episode must be in order, and leave out no step.
        """
        ordered = self.of_fragments(np.argsort(self.episode_ids, kind="stable"))
        is_last = np.append(ordered.episode_ids[1:] != ordered.episode_ids[:-1], True)
        lengths = np.diff(np.cumsum(ordered.lengths)[is_last], prepend=0)
        return replace(ordered._select(slice(None), is_last), lengths=lengths)

    def between(self, start: int, stop: int) -> Experience:
        ends = np.cumsum(self.lengths)
        kept = (ends > start) & (ends - self.lengths < stop)
        part = self._select(slice(start, stop), kept)
        is_whole = ends[kept] <= stop
        if not is_whole.all():
            part.last_observations[-1] = self.observations[stop]
        return replace(
            part,
            lengths=np.diff(np.minimum(ends[kept], stop), prepend=start),
            terminated=part.terminated & is_whole,
            truncated=part.truncated & is_whole,
        )

    def _select(self, steps: Array | slice, fragments: Array) -> Experience:
        return Experience(
            observations=self.observations[steps],
            actions=self.actions[steps],
            rewards=self.rewards[steps],
            outputs=self.outputs[steps],
            lengths=self.lengths[fragments],
            last_observations=self.last_observations[fragments],
            terminated=self.terminated[fragments],
            truncated=self.truncated[fragments],
            episode_ids=self.episode_ids[fragments],
        )


def clipped_rewards(rewards: Array, limit: bool | float | None) -> Array:
    """As `clip_rewards` says: True keeps just the sign."""
    if not limit:
        return rewards
    return np.sign(rewards) if limit is True else np.clip(rewards, -limit, limit)
