"""Steps of play as columns of arrays, which is how they pass from sources to learners."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

Array = np.ndarray[Any, Any]
DEFAULT_POLICY = "default_policy"
"""The name of a single agent's policy, as in RLlib."""
_BY_STEP = ("observations", "actions", "rewards", "outputs", "states")
_BY_FRAGMENT = ("last_observations", "terminated", "truncated", "episode_ids", "last_states")


@dataclass(frozen=True)
class Experience:
    """One policy's fragments, laid end to end. A fragment is consecutive steps of one episode.

    ACER's replay buffer stores the fields by their names.
    """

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
    # Only for a policy with memory.
    states: Array | None = None
    """The recurrent state before each step."""
    last_states: Array | None = None
    """The recurrent state after each fragment."""

    def __len__(self) -> int:
        return len(self.rewards)

    @classmethod
    def joined(cls, parts: Sequence[Experience]) -> Experience:
        if len(parts) == 1:
            return parts[0]
        names = parts[0]._present("lengths", *_BY_STEP, *_BY_FRAGMENT)
        return cls(**{name: np.concatenate([vars(part)[name] for part in parts]) for name in names})

    def shards(self, count: int) -> list[Experience]:
        """As equal as can be. A fragment that is cut goes on in the next shard."""
        if count == 1:
            return [self]
        bounds = np.linspace(0, len(self), count + 1).astype(int)
        return [self.between(bounds[index], bounds[index + 1]) for index in range(count)]

    def of_fragments(self, indices: Array) -> Experience:
        lengths = self.lengths[indices]
        shifts = np.cumsum(self.lengths)[indices] - np.cumsum(lengths)
        rows = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        return self._selected(rows, indices, lengths)

    def by_episode(self) -> Experience:
        """With one fragment for each episode, the oldest first.

        An episode's fragments must be in order, with no gap.
        """
        _, firsts, episodes = np.unique(self.episode_ids, return_index=True, return_inverse=True)
        ordered = self.of_fragments(np.argsort(firsts[episodes], kind="stable"))
        is_last = np.append(ordered.episode_ids[1:] != ordered.episode_ids[:-1], True)
        lengths = np.diff(np.cumsum(ordered.lengths)[is_last], prepend=0)
        return ordered._selected(slice(None), is_last, lengths)

    def between(self, start: int, stop: int) -> Experience:
        ends = np.cumsum(self.lengths)
        kept = (ends > start) & (ends - self.lengths < stop)
        lengths = np.diff(np.minimum(ends[kept], stop), prepend=start)
        part = self._selected(slice(start, stop), kept, lengths)
        if (ends[kept] > stop).any():
            part.last_observations[-1] = self.observations[stop]
            part.terminated[-1] = False
            part.truncated[-1] = False
            if part.last_states is not None and self.states is not None:
                part.last_states[-1] = self.states[stop]
        return part

    def _selected(self, rows: Array | slice, fragments: Array, lengths: Array) -> Experience:
        by_step = {name: vars(self)[name][rows] for name in self._present(*_BY_STEP)}
        by_fragment = {name: vars(self)[name][fragments] for name in self._present(*_BY_FRAGMENT)}
        return replace(self, lengths=lengths, **by_step, **by_fragment)

    def _present(self, *names: str) -> list[str]:
        return [name for name in names if vars(self)[name] is not None]


@dataclass(frozen=True)
class Batch:
    """What a source gives at a time."""

    by_policy: Mapping[str, Experience]
    env_steps: int

    @property
    def agent_steps(self) -> int:
        return sum(map(len, self.by_policy.values()))

    def size(self, count_steps_by: str) -> int:
        """In the unit that the setting of that name gives."""
        return self.agent_steps if count_steps_by == "agent_steps" else self.env_steps

    @classmethod
    def joined(cls, parts: Sequence[Batch]) -> Batch:
        by_policy: dict[str, list[Experience]] = {}
        for part in parts:
            for policy, experience in part.by_policy.items():
                by_policy.setdefault(policy, []).append(experience)
        joined = {policy: Experience.joined(own) for policy, own in by_policy.items()}
        return cls(joined, sum(part.env_steps for part in parts))

    def by_episode(self) -> Batch:
        joined = {policy: own.by_episode() for policy, own in self.by_policy.items()}
        return Batch(joined, self.env_steps)

    def split(self, env_steps: int) -> tuple[Batch, Batch]:
        """The first has that many of the env's steps, and the same share of each policy's."""
        first = {}
        rest = {}
        for policy, own in self.by_policy.items():
            size = -(-len(own) * env_steps // self.env_steps)
            first[policy] = own.between(0, size)
            if size < len(own):
                rest[policy] = own.between(size, len(own))
        return Batch(first, env_steps), Batch(rest, self.env_steps - env_steps)


def clipped_rewards(rewards: Array, limit: bool | float | None) -> Array:
    """As `clip_rewards` says: True keeps just the sign."""
    if not limit:
        return rewards
    return np.sign(rewards) if limit is True else np.clip(rewards, -limit, limit)
