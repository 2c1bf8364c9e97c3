"""The densities of action distributions in NumPy, and the gradients that PPO needs of them.

In `Choices` and `Gaussian`, each column of an array is one sample.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from sagemaker_rl.model.spaces import Array

_HALF_LOG_TAU = 0.5 * math.log(math.tau)


def log_softmax(logits: Array, axis: int) -> Array:
    shifted: Array = logits - logits.max(axis=axis, keepdims=True)
    shifted -= np.log(np.exp(shifted).sum(axis=axis, keepdims=True))
    return shifted


def gaussian_log_density(squared_noise: Array, log_std: Array | float) -> Array:
    """For each element. The noise is the distance from the mean, in standard deviations."""
    return -(0.5 * squared_noise + log_std + _HALF_LOG_TAU)


def squashed_log_density(noise: Array, log_std: Array, unsquashed: Array) -> Array:
    """For each element of `tanh(unsquashed)`, where `unsquashed` was drawn from a Gaussian."""
    # This is log(1 - tanh(x) ** 2), in a form that stays exact for a large x.
    log_jacobian: Array = 2 * (math.log(2) - unsquashed - np.logaddexp(0, -2 * unsquashed))
    return gaussian_log_density(noise**2, log_std) - log_jacobian


class Choices:
    """One categorical distribution for each of `counts`, with their logits one below the other."""

    def __init__(self, logits: Array, counts: Sequence[int]) -> None:
        self._starts = [0, *itertools.accumulate(counts)]
        self._parts = [slice(*pair) for pair in itertools.pairwise(self._starts)]
        self._log_p = np.empty_like(logits)
        for part in self._parts:
            self._log_p[part] = log_softmax(logits[part], axis=0)
        self._p = np.exp(self._log_p)

    @property
    def memory(self) -> Array:
        """What `kl_from` needs of an earlier distribution."""
        return self._log_p

    def log_probability(self, actions: Array) -> tuple[Array, Array]:
        """Like `entropy` and `kl_from`, it gives each sample's value and its gradient."""
        taken = np.zeros_like(self._p)
        taken[actions + np.array(self._starts[:-1])[:, None], np.arange(actions.shape[1])] = 1
        return (taken * self._log_p).sum(axis=0), taken - self._p

    def entropy(self) -> tuple[Array, Array]:
        terms = self._p * self._log_p
        weighted = [self._p[part] * terms[part].sum(axis=0) for part in self._parts]
        return -terms.sum(axis=0), np.concatenate(weighted) - terms

    def kl_from(self, earlier: Array) -> tuple[Array, Array]:
        p = np.exp(earlier)
        return (p * (earlier - self._log_p)).sum(axis=0), self._p - p


class Gaussian:
    """A diagonal Gaussian. The first half of the rows are means, and the rest log deviations."""

    def __init__(self, parameters: Array) -> None:
        self.memory = parameters
        self._mean, self._log_std = _halves(parameters)
        self._precision = np.exp(-2 * self._log_std)

    def log_probability(self, actions: Array) -> tuple[Array, Array]:
        offset = actions - self._mean
        mean_gradient = offset * self._precision
        squared = offset * mean_gradient
        log_density = gaussian_log_density(squared, self._log_std).sum(axis=0)
        return log_density, np.concatenate([mean_gradient, squared - 1])

    def entropy(self) -> tuple[Array, Array]:
        gradient = np.concatenate([np.zeros_like(self._mean), np.ones_like(self._mean)])
        return (self._log_std + 0.5 + _HALF_LOG_TAU).sum(axis=0), gradient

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
