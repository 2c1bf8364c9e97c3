"""A policy's distribution over any action space, in few torch calls.

An action is one row of numbers, with the leaves of a Dict or a Tuple side by side.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import torch
from ray.rllib.utils.spaces.space_utils import flatten_space

_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class Factor(NamedTuple):
    """One choice among `size` values, or `size` real numbers."""

    is_choice: bool
    size: int

    @property
    def width(self) -> int:
        """How many distribution parameters it has."""
        return self.size if self.is_choice else 2 * self.size


def factors_of(action_space: Any) -> list[Factor]:
    factors = []
    for leaf in flatten_space(action_space):
        counts = choice_counts(leaf)
        if counts is None:
            factors.append(Factor(False, math.prod(leaf.shape)))
        else:
            factors += [Factor(True, count) for count in counts]
    return factors


def choice_counts(leaf: Any) -> list[int] | None:
    """How many values each part of the action can take. None for real numbers."""
    if hasattr(leaf, "nvec"):
        return list(map(int, leaf.nvec))
    return [int(leaf.n)] if hasattr(leaf, "n") else None


class PolicyDistribution(Protocol):
    """Each method gives one value for each sample."""

    def log_probability(self, actions: torch.Tensor) -> torch.Tensor: ...

    def entropy(self) -> torch.Tensor: ...

    def kl_from(self, old: Any) -> torch.Tensor:
        """KL(old || self), where `old` is of the same kind."""


def policy_distribution(outputs: torch.Tensor, factors: Sequence[Factor]) -> PolicyDistribution:
    if len(factors) > 1:
        return Product(outputs, factors)
    return Categorical(outputs) if factors[0].is_choice else Gaussian(outputs)


class Categorical:
    def __init__(self, logits: torch.Tensor) -> None:
        self.log_probabilities = logits.log_softmax(dim=1)

    def log_probability(self, actions: torch.Tensor) -> torch.Tensor:
        return self.log_probabilities.gather(1, actions.reshape(-1, 1).long()).squeeze(1)

    def entropy(self) -> torch.Tensor:
        # A user's module may mask an action with minus infinity.
        finite = self.log_probabilities.clamp(min=torch.finfo(torch.float32).min)
        return -(finite.exp() * finite).sum(dim=1)

    def kl_from(self, old: Categorical) -> torch.Tensor:
        probabilities = old.log_probabilities.exp()
        log_ratio = old.log_probabilities - self.log_probabilities
        return (probabilities * log_ratio.where(probabilities > 0, 0)).sum(dim=1)


class Gaussian:
    def __init__(self, outputs: torch.Tensor) -> None:
        self.mean, self.log_std = outputs.chunk(2, dim=1)

    def log_probability(self, actions: torch.Tensor) -> torch.Tensor:
        distance = (actions.reshape(self.mean.shape) - self.mean) / self.log_std.exp()
        return -(0.5 * distance.square() + self.log_std + _LOG_ROOT_TAU).sum(dim=1)

    def entropy(self) -> torch.Tensor:
        return (self.log_std + (0.5 + _LOG_ROOT_TAU)).sum(dim=1)

    def kl_from(self, old: Gaussian) -> torch.Tensor:
        log_ratio = old.log_std - self.log_std
        distance = (old.mean - self.mean) / self.log_std.exp()
        return (0.5 * ((2 * log_ratio).exp() + distance.square() - 1) - log_ratio).sum(dim=1)


class Product:
    """Of independent factors."""

    def __init__(self, outputs: torch.Tensor, factors: Sequence[Factor]) -> None:
        widths = [factor.width for factor in factors]
        pairs = zip(outputs.split(widths, dim=1), factors, strict=True)
        self.parts = [policy_distribution(own, [factor]) for own, factor in pairs]
        self._action_widths = [1 if factor.is_choice else factor.size for factor in factors]

    def log_probability(self, actions: torch.Tensor) -> torch.Tensor:
        pairs = zip(self.parts, actions.split(self._action_widths, dim=1), strict=True)
        return _total([part.log_probability(own) for part, own in pairs])

    def entropy(self) -> torch.Tensor:
        return _total([part.entropy() for part in self.parts])

    def kl_from(self, old: Product) -> torch.Tensor:
        pairs = zip(self.parts, old.parts, strict=True)
        return _total([part.kl_from(before) for part, before in pairs])


def _total(terms: list[torch.Tensor]) -> torch.Tensor:
    return torch.stack(terms).sum(dim=0)
