"""Generalised advantage estimation (Schulman et al. 2016)."""

from __future__ import annotations

import numpy as np

from sagemaker_rl.experience.batch import Array, Experience

_FRAGMENTS_FOR_NUMPY = 32
"""With this many on average at each distance from an end, NumPy beats a loop over the steps."""


def advantages_of(
    batch: Experience, values: Array, last_values: Array, gamma: float, lambda_: float
) -> Array:
    """Only a terminated episode has no value after its last step."""
    last_rows = np.cumsum(batch.lengths) - 1
    next_values = np.roll(values, -1)
    next_values[last_rows] = np.where(batch.terminated, 0, last_values)
    td_errors = (batch.rewards + gamma * next_values - values).astype(np.float64)
    longest = int(batch.lengths.max())
    if len(batch) >= _FRAGMENTS_FOR_NUMPY * longest:
        for distance in range(1, longest):
            rows = last_rows[batch.lengths > distance] - distance
            td_errors[rows] += gamma * lambda_ * td_errors[rows + 1]
        return td_errors.astype(np.float32)
    decays = np.full(len(batch), gamma * lambda_)
    decays[last_rows] = 0
    advantages = []
    running = 0.0
    for td_error, decay in zip(td_errors[::-1].tolist(), decays[::-1].tolist(), strict=True):
        running = td_error + decay * running
        advantages.append(running)
    return np.array(advantages[::-1], np.float32)
