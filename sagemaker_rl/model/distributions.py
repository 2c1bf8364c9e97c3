"""PPO's two kinds of action distribution in NumPy, with the slopes of their terms.

A column is a sample.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from sagemaker_rl.model.spaces import Array

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Choices:
    """One categorical distribution for each of `counts`, with their logits one below the other."""

    def __init__(self, logits: Array, counts: Sequence[int]) -> None:
        self._starts = [0, *itertools.accumulate(counts)]
        self._parts = [slice(*pair) for pair in itertools.pairwise(self._starts)]
        self._log_p = np.empty_like(logits)
        for part in self._parts:
            shifted = logits[part] - logits[part].max(axis=0)
            np.subtract(shifted, np.log(np.exp(shifted).sum(axis=0)), out=self._log_p[part])
        self._p = np.exp(self._log_p)

    @property
    def memory(self) -> Array:
        """What `kl_from` needs of an earlier distribution."""
        return self._log_p

    def log_probability(self, actions: Array) -> tuple[Array, Array]:
        """This and the next two give a value for each sample, and its slope by the parameters."""
        taken = np.zeros_like(self._p)
        taken[actions + np.array(self._starts[:-1])[:, None], np.arange(actions.shape[1])] = 1
        return (taken * self._log_p).sum(axis=0), taken - self._p

    def entropy(self) -> tuple[Array, Array]:
        terms = self._p * self._log_p
        slope = (
            np.concatenate([self._p[part] * terms[part].sum(axis=0) for part in self._parts])
            - terms
        )
        return -terms.sum(axis=0), slope

    def kl_from(self, earlier: Array) -> tuple[Array, Array]:
        p = np.exp(earlier)
        return (p * (earlier - self._log_p)).sum(axis=0), self._p - p


class Gaussian:
    """The means above the log standard deviations."""

    def __init__(self, parameters: Array) -> None:
        self.memory = parameters
        self._mean, self._log_std = _halves(parameters)
        self._precision = np.exp(-2 * self._log_std)

    def log_probability(self, actions: Array) -> tuple[Array, Array]:
        offset = actions - self._mean
        by_mean = offset * self._precision
        squared = offset * by_mean
        return -(0.5 * squared + self._log_std + _HALF_LOG_TAU).sum(axis=0), np.concatenate(
            [by_mean, squared - 1]
        )

    def entropy(self) -> tuple[Array, Array]:
        slope = np.concatenate([np.zeros_like(self._mean), np.ones_like(self._mean)])
        return (self._log_std + 0.5 + _HALF_LOG_TAU).sum(axis=0), slope

    def kl_from(self, earlier: Array) -> tuple[Array, Array]:
        mean, log_std = _halves(earlier)
        offset = self._mean - mean
        spread = (np.exp(2 * log_std) + offset * offset) * self._precision
        kl = (self._log_std - log_std + 0.5 * spread - 0.5).sum(axis=0)
        return kl, np.concatenate([offset * self._precision, 1 - spread])


def distribution(parameters: Array, counts: Sequence[int] | None) -> Choices | Gaussian:
    """`counts` is None for real-valued actions."""
    return Gaussian(parameters) if counts is None else Choices(parameters, counts)


def _halves(parameters: Array) -> tuple[Array, Array]:
    return parameters[: len(parameters) // 2], parameters[len(parameters) // 2 :]
