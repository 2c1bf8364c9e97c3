"""From what the network gives to what the env takes.

The network sees every part of an action as flat and zero-based: choices among so many values, or
real numbers.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from sagemaker_rl.model.spaces import Array, Leaf, Space, leaves, space_from_json

_UNBOUNDED = 1e30
MASKED_OUT = -1e9
"""The logit or Q-value of a masked action."""
LOWEST_BEST = -2e8
"""Scores are shifted so that the best allowed one is at least this, and outranks a masked one."""
LOWEST_ALLOWED = 2 * LOWEST_BEST


@dataclass(frozen=True, eq=False)
class ActionPart:
    leaf: Leaf
    normalize: bool
    clip: bool

    @property
    def is_choice(self) -> bool:
        return self.leaf.kind != "box"

    @property
    def width(self) -> int:
        """How many distribution parameters it has."""
        return sum(self.leaf.counts) if self.is_choice else 2 * self.leaf.size

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """Flat and float32. The largest float, which envs use for 'no bound', becomes infinity."""
        low = self.leaf.low.ravel()
        high = self.leaf.high.ravel()
        return (
            np.where(low < -_UNBOUNDED, -np.inf, low).astype(np.float32),
            np.where(high > _UNBOUNDED, np.inf, high).astype(np.float32),
        )

    @cached_property
    def is_rescaled(self) -> bool:
        """Whether the network's -1 to 1 is stretched to the bounds."""
        return self.normalize and not self.is_choice and bool(np.isfinite(self.bounds).all())

    @property
    def is_clipped(self) -> bool:
        return self.normalize or self.clip or not self.leaf.is_float

    def rescale(self, flat: Array) -> Array:
        low, high = self.bounds
        return low + (flat + 1) * (high - low) / 2 if self.is_rescaled else flat

    def to_env(self, flat: Array, batch: tuple[int, ...] = ()) -> Array:
        """Gives rescaled values, or choices, the leaf's shape, offset and type."""
        array = np.reshape(flat, (*batch, *self.leaf.shape))
        if self.is_choice:
            array = array + self.leaf.low
        elif self.is_clipped:
            if not self.leaf.is_float:
                array = np.round(array)
            array = np.clip(array, self.leaf.low, self.leaf.high)
        return np.asarray(array).astype(self.leaf.dtype)

    def from_env(self, actions: Array) -> Array:
        """A batch of the env's actions as the network would have chosen them."""
        row_shape = () if self.leaf.kind == "discrete" else (-1,)
        flat = actions.reshape(len(actions), *row_shape)
        if self.is_choice:
            return np.asarray(flat - self.leaf.low.ravel(), np.int64)
        if self.is_rescaled:
            low, high = self.bounds
            span = np.where(high > low, high - low, 1)
            flat = (2 * (flat - low) / span - 1).clip(-1, 1)
        return np.asarray(flat, np.float32)


@dataclass(frozen=True, eq=False)
class ActionMap:
    """From the action that the network chose for a wrapped env to the raw env's, which is a Box."""

    network_space: Leaf
    bins: list[int]
    """If it chose among values: how many each of the Box's has."""
    scale: list[float]
    shift: list[float]
    clips: bool

    def raw_part(self, leaf: Space) -> ActionPart:
        assert isinstance(leaf, Leaf)
        return ActionPart(leaf, normalize=False, clip=self.clips)

    def apply(self, actions: Array) -> Array:
        """On a batch. The result is flat, and not yet clipped."""
        if self.network_space.kind == "discrete":
            actions = np.stack(np.unravel_index(actions, self.bins), axis=1)
        return actions.reshape(len(actions), -1) * np.array(self.scale) + np.array(self.shift)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"network_space": self.network_space.to_json()}

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> ActionMap:
        space: Any = space_from_json(document["network_space"])
        return cls(space, *(document[key] for key in ("bins", "scale", "shift", "clips")))


def action_parts(space: Space, normalize: bool, clip: bool) -> list[ActionPart]:
    return [ActionPart(leaf, normalize, clip) for _, leaf in leaves(space)]
