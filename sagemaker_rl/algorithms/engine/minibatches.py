"""Which rows of a batch go into each update."""

from __future__ import annotations

import numpy as np

from sagemaker_rl.experience.batch import Array


def draw_minibatches(
    rows: int, size: int, count: int, shuffler: np.random.Generator | None
) -> Array:
    """By minibatch. All have the same size, so one may end an epoch and begin the next."""
    epochs = -(-count * size // rows)
    orders = [shuffler.permutation(rows) if shuffler else np.arange(rows) for _ in range(epochs)]
    return np.concatenate(orders)[: count * size].reshape(count, size)


def sequence_rows(fragment_lengths: Array, longest: int) -> tuple[Array, Array]:
    """Cuts fragments into sequences. Returns their rows, and which of those are not padding."""
    ends = np.cumsum(fragment_lengths)
    counts = -(-fragment_lengths // longest)
    place_in_fragment = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    starts = np.repeat(ends - fragment_lengths, counts) + longest * place_in_fragment
    limits = np.repeat(ends, counts)[:, None]
    rows = starts[:, None] + np.arange(min(longest, fragment_lengths.max()))
    return np.minimum(rows, limits - 1), rows < limits
