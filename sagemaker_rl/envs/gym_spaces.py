"""Converts between our spaces and those of Gymnasium and the old gym."""

from __future__ import annotations

import math
from typing import Any

import gymnasium
import numpy as np

from sagemaker_rl.errors import UserError
from sagemaker_rl.model.spaces import Composite, Leaf, Space, dictionary

_KINDS = ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple")
MOST_VALUES = 2**25
"""A 4K frame fits, which `preprocess` can shrink. Each choice of a Discrete counts as one."""
MOST_FLAT_VALUES = 2**20
"""Outside images, where each value has its own weights."""


def class_names(thing: Any) -> set[str]:
    """Types are told by name, so that old gym, Ray and PettingZoo need not be installed."""
    return {kind.__name__ for kind in type(thing).__mro__}


def from_gym(space: Any, name: str) -> Space:
    limits = ((MOST_VALUES, "values or choices"), (MOST_FLAT_VALUES, "values outside images"))
    for count, (most, what) in zip(_sizes(space), limits, strict=True):
        if count > most:
            raise UserError(
                f"{name} has {count:,.0f} {what}, and the limit is {most:,}. Make it smaller in "
                "the env, or in a wrapper."
            )
    return _converted(space, name)


def _sizes(space: Any) -> tuple[float, float]:
    """All values, and those outside images. It copies no array, so that a refusal is quick."""
    names = class_names(space)
    if names & {"Dict", "Tuple"}:
        parts = space.spaces.values() if "Dict" in names else space.spaces
        sizes = list(map(_sizes, parts))
        return sum(every for every, _ in sizes), sum(flat for _, flat in sizes)
    if names & {"Discrete", "MultiDiscrete"}:
        return np.sum(space.n if "Discrete" in names else space.nvec, dtype=float), 0
    shape = getattr(space, "shape", None) or ()
    is_image = len(shape) > 2 or (len(shape) == 2 and space.dtype == np.uint8)
    return math.prod(shape), 0 if is_image else math.prod(shape)


def _converted(space: Any, name: str) -> Space:
    kind = next((kind for kind in _KINDS if kind in class_names(space)), None)
    if kind == "Dict":
        return dictionary(
            {key: _converted(own, f"{name}[{key!r}]") for key, own in space.spaces.items()}
        )
    if kind == "Tuple":
        children = [
            (index, _converted(part, f"{name}[{index}]")) for index, part in enumerate(space.spaces)
        ]
        return Composite("tuple", tuple(children))
    if kind == "Box":
        return Leaf(
            "box",
            str(space.dtype),
            np.array(space.low, np.float64),
            np.array(space.high, np.float64),
        )
    if kind == "MultiBinary":
        return Leaf("multi_binary", "int8", np.zeros(space.shape), np.ones(space.shape))
    if kind is None:
        raise UserError(
            f"{name} is {space!r}, which is not supported. Build it from {', '.join(_KINDS)}."
        )
    counts = np.array(space.n if kind == "Discrete" else space.nvec, np.float64)
    low = np.asarray(np.zeros_like(counts) + getattr(space, "start", 0))
    high = np.asarray(low + counts - 1)
    return Leaf("discrete" if kind == "Discrete" else "multi_discrete", "int64", low, high)


def to_gymnasium(space: Space) -> gymnasium.Space[Any]:
    spaces = gymnasium.spaces
    if isinstance(space, Composite):
        children = [(key, to_gymnasium(child)) for key, child in space.children]
        if space.kind == "dict":
            return spaces.Dict(children)
        return spaces.Tuple([child for _, child in children])
    if space.kind == "discrete":
        return spaces.Discrete(space.counts[0], start=int(space.low))
    if space.kind == "multi_discrete":
        return spaces.MultiDiscrete(
            np.reshape(space.counts, space.shape), start=space.low.astype(np.int64)
        )
    if space.kind == "multi_binary":
        return spaces.MultiBinary(space.shape if len(space.shape) > 1 else space.size)
    dtype = space.graph_dtype
    limit = np.inf if space.is_float else 2**62
    with np.errstate(over="ignore"):
        low = np.asarray(np.clip(space.low, -limit, limit), dtype)
        high = np.asarray(np.clip(space.high, -limit, limit), dtype)
    return spaces.Box(low, high, space.shape, dtype.type)
