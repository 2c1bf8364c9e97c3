"""Logged episodes in memory."""

from __future__ import annotations

import numpy as np

from sagemaker_rl.model.spaces import Array


class Episodes:
    """`rows` has each episode's steps in order, and after them one more row with what followed."""

    def __init__(self, rows: Array) -> None:
        self.rows = rows
        self.steps = np.flatnonzero(rows["is_step"])
        """The row of each step. The next row has its next observation."""
        self.ends = np.flatnonzero(~rows["is_step"])
        """The last row of each episode."""
        self.lengths = np.diff(self.ends, prepend=-1) - 1

    @classmethod
    def sorted_from(cls, rows: Array, no_done_at_end: bool = False) -> Episodes:
        """Takes rows as the readers give them."""
        order = np.argsort(rows["episode"], kind="stable")
        episodes = rows["episode"][order]
        is_step = rows["is_step"][order]
        is_last = _ends_a_run(episodes)
        if no_done_at_end:
            # A last step with nothing after it has no known value, so it only closes the episode,
            # if there is one.
            copies = (is_step | is_last) & ~(is_last & np.roll(is_last, 1))
        else:
            copies = is_step.astype(np.int64) + is_last
        rows = rows[np.repeat(order, copies)]
        closes = _ends_a_run(rows["episode"])
        rows["is_repeated"] = closes & rows["is_step"] & (not no_done_at_end)
        rows["is_step"] = ~closes
        if no_done_at_end:
            rows["truncated"] |= rows["terminated"]
            rows["terminated"] = False
        return cls(rows)

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def has_target(self) -> Array:
        """For each row, whether it is a step that terminates or whose next observation is known."""
        is_open = self.rows["is_repeated"] & ~self.rows["terminated"]
        known: Array = self.rows["is_step"] & ~np.roll(is_open, -1)
        return known

    @property
    def has_ended(self) -> Array:
        """This and the next have an entry for each episode."""
        ended: Array = (self.rows["terminated"] | self.rows["truncated"])[self.ends]
        return ended

    @property
    def is_whole(self) -> Array:
        whole: Array = self.has_ended & (self.rows["first_step"][self.ends] == 0)
        return whole

    def only(self, is_kept: Array) -> Episodes:
        return Episodes(self.rows[np.repeat(is_kept, self.lengths + 1)])

    def times(self) -> Array:
        """For each row, how many steps its episode had taken before."""
        offsets = self.ends - self.lengths - self.rows["first_step"][self.ends]
        times: Array = np.arange(len(self.rows)) - np.repeat(offsets, self.lengths + 1)
        return times


def sums_to_end(terms: Array, decays: Array) -> Array:
    """Each term, plus its decay times the next sum."""
    sums = np.empty(len(terms))
    running = 0.0
    for index in range(len(terms) - 1, -1, -1):
        sums[index] = running = terms.item(index) + decays.item(index) * running
    return sums


def _ends_a_run(values: Array) -> Array:
    return np.append(values[1:] != values[:-1], True)[: len(values)]
