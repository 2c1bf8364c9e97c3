"""Corrections to RLlib's action distributions."""

from __future__ import annotations

import functools
from typing import Any

import torch
import tree
from ray.rllib.core.distribution.torch.torch_distribution import (
    TorchCategorical,
    TorchDeterministic,
    TorchMultiCategorical,
    TorchMultiDistribution,
    TorchSquashedGaussian,
)


def _finite_kl(old: Any, new: Any) -> Any:
    """Torch's own is infinite once a probability underflows, as a confident policy's do."""
    if isinstance(old, TorchMultiDistribution):
        return sum(map(_finite_kl, old._flat_child_distributions, new._flat_child_distributions))
    if isinstance(old, TorchMultiCategorical):
        return sum(map(_finite_kl, old._cats, new._cats))
    if isinstance(old, TorchCategorical):
        probabilities = old._dist.probs
        log_ratio = torch.where(probabilities > 0, old._dist.logits - new._dist.logits, 0)
        return (probabilities * log_ratio).sum(-1)
    return old.kl(new)


@functools.lru_cache(maxsize=64)
def with_finite_kl(given: Any) -> type:
    """A class that has a KL divergence of the user's own keeps it."""
    stock = (TorchCategorical, TorchMultiCategorical, TorchMultiDistribution)
    if not any(issubclass(given, cls) and given.kl is cls.kl for cls in stock):
        return given
    return type(given.__name__, (given,), {"kl": _finite_kl, "__module__": given.__module__})


class SquashedGaussian(TorchSquashedGaussian):
    """RLlib's own forgets the tanh when it does not explore, and so serves actions that it never
    trained.
    """

    def to_deterministic(self) -> TorchDeterministic:
        return TorchDeterministic(loc=self._squash(self.loc))


class _CertainComposite(TorchMultiDistribution):
    """RLlib's own adds up zeros in the shapes of the parts, which need not fit together."""

    leading_shape: torch.Size

    def logp(self, value: Any) -> torch.Tensor:
        return torch.zeros(self.leading_shape)


def _composite_logp(distribution: Any, action: Any) -> Any:
    """RLlib's own mistakes an LSTM's time axis of length 1 for a spare one."""
    pairs = zip(distribution._flat_child_distributions, tree.flatten(action), strict=True)
    return sum(part.logp(value) for part, value in pairs)


def _certain_composite(distribution: Any) -> _CertainComposite:
    certain = _CertainComposite(
        tree.map_structure(lambda part: part.to_deterministic(), distribution._original_struct)
    )
    certain.leading_shape = distribution.entropy().shape
    return certain


def correct_distribution(given: type) -> Any:
    if given is TorchSquashedGaussian:
        return SquashedGaussian
    if issubclass(given, TorchMultiDistribution):
        # RLlib makes this class on the spot, for the action space.
        methods = {"logp": _composite_logp, "to_deterministic": _certain_composite}
        return type(given.__name__, (given,), {**methods, "__module__": given.__module__})
    return given
