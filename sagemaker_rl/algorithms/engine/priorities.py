"""Draws rows in proportion to their priorities, a whole batch at a time."""

from __future__ import annotations

import math

import numpy as np

from sagemaker_rl.experience.batch import Array

_FAN_OUT = 32
"""Wide, because each level costs a few NumPy calls whatever its width."""
_SMALLEST_SHARE = 0.01
_SMALLEST_PRIORITY = 1e-6


def priorities_of(errors: Array) -> Array:
    """A step whose error happens to be 0 must still be drawn again."""
    errors = np.asarray(errors, np.float64)
    return np.maximum(errors, max(_SMALLEST_SHARE * errors.mean(), _SMALLEST_PRIORITY))


class PriorityTree:
    def __init__(self, capacity: int) -> None:
        self._sums: list[Array] = []
        nodes = capacity
        while nodes > 1 or not self._sums:
            nodes = math.ceil(nodes / _FAN_OUT)
            self._sums.append(np.zeros((nodes, _FAN_OUT)))

    @property
    def priorities(self) -> Array:
        return self._sums[0].reshape(-1)

    def set(self, rows: Array, priorities: Array | float) -> None:
        self.priorities[rows] = priorities
        for level in range(1, len(self._sums)):
            rows = rows // _FAN_OUT
            self._sums[level].reshape(-1)[rows] = (
                self._sums[level - 1].take(rows, axis=0).sum(axis=1)
            )

    def draw(self, count: int, random: np.random.Generator) -> Array:
        rows = np.zeros(count, np.int64)
        # A new draw at each level, so that rounding can never lead to an empty row.
        for sums, shares in zip(
            reversed(self._sums), random.random((len(self._sums), count, 1)), strict=True
        ):
            running = sums.take(rows, axis=0).cumsum(axis=1)
            rows = rows * _FAN_OUT + (running > shares * running[:, -1:]).argmax(axis=1)
        return rows
