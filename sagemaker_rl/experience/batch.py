"""Steps of play as columns of arrays, which is how they pass from env runners to buffers and
learners.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
_STEP_COLUMNS = 4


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
        return cls(
            *(
                np.concatenate([getattr(part, column.name) for part in parts])
                for column in fields(cls)
            )
        )

    def shards(self, count: int) -> list[Experience]:
        """As equal as can be. A fragment that is cut goes on in the next shard."""
        bounds = np.linspace(0, len(self), count + 1).astype(int)
        return (
            [self.between(bounds[index], bounds[index + 1]) for index in range(count)]
            if count > 1
            else [self]
        )

    def of_fragments(self, indices: Array) -> Experience:
        lengths = self.lengths[indices]
        rows = np.arange(lengths.sum()) + np.repeat(
            np.cumsum(self.lengths)[indices] - np.cumsum(lengths), lengths
        )
        columns = list(vars(self).values())
        return Experience(
            *(c[rows] for c in columns[:_STEP_COLUMNS]),
            *(c[indices] for c in columns[_STEP_COLUMNS:]),
        )

    def by_episode(self) -> Experience:
        """With one fragment for each episode.

        Those of an episode must be in order, and leave out no step.
        """
        ordered = self.of_fragments(np.argsort(self.episode_ids, kind="stable"))
        is_last = np.append(ordered.episode_ids[1:] != ordered.episode_ids[:-1], True)
        columns = list(vars(ordered).values())
        lengths = np.diff(np.cumsum(ordered.lengths)[is_last], prepend=0)
        return Experience(
            *columns[:_STEP_COLUMNS], lengths, *(c[is_last] for c in columns[_STEP_COLUMNS + 1 :])
        )  # type: ignore[call-arg]

    def between(self, start: int, stop: int) -> Experience:
        ends = np.cumsum(self.lengths)
        kept = (ends > start) & (ends - self.lengths < stop)
        last_observations = self.last_observations[kept]
        is_whole = ends[kept] <= stop
        if not is_whole.all():
            last_observations[-1] = self.observations[stop]
        return Experience(
            *(
                column[start:stop]
                for column in (self.observations, self.actions, self.rewards, self.outputs)
            ),
            lengths=np.diff(np.minimum(ends[kept], stop), prepend=start),  # type: ignore[misc]
            last_observations=last_observations,
            terminated=self.terminated[kept] & is_whole,
            truncated=self.truncated[kept] & is_whole,
            episode_ids=self.episode_ids[kept],
        )


def clipped_rewards(rewards: Array, limit: bool | float | None) -> Array:
    """As `clip_rewards` says: True keeps just the sign."""
    if not limit:
        return rewards
    return np.sign(rewards) if limit is True else np.clip(rewards, -limit, limit)
