"""Finds the values of an observation that its space, or float32, would not hold."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array, Leaf, Space

_LARGE = 1000
"""Below this, float32 is exact to 0.00006."""
_FINEST_SHARE = 1e-4
"""Of a value's spread. Rounding by more than this loses what a policy could have used."""


def deserves_a_closer_look(space: Space, parts: Sequence[Array]) -> bool:
    """Whether more observations might show a loss."""
    for (_, leaf), part in zip(spaces.leaves(space), parts, strict=True):
        if leaf.kind == "box" and part.dtype.kind == "f" and not leaf.is_float:
            return True
        if leaf.kind == "box" and _is_wider_than_float32(part) and (np.abs(part) >= _LARGE).any():
            return True
    return False


def with_room_for_fractions(space: Space, parts: Sequence[Array]) -> Space:
    """A Box of whole numbers that turns out to hold fractions becomes one of floats."""
    pairs = enumerate(zip(spaces.leaves(space), parts, strict=True))
    widened = {
        index: replace(leaf, dtype="float32")
        for index, ((_, leaf), part) in pairs
        if leaf.kind == "box" and not leaf.is_float and leaf.would_lose_fractions(part)
    }
    return spaces.with_leaves(space, widened) if widened else space


def origins(space: Space, samples: Sequence[Sequence[Array]]) -> dict[int, Array]:
    """By leaf, a value near each one whose changes float32 would round away, and 0 elsewhere."""
    found = {}
    for index, (_, leaf) in enumerate(spaces.leaves(space)):
        values = np.array([np.reshape(parts[index], leaf.shape) for parts in samples])
        if leaf.kind != "box" or not _is_wider_than_float32(values):
            continue
        values = values.astype(np.float64)
        with np.errstate(over="ignore"):
            rounding = np.abs(values - values.astype(np.float32)).max(axis=0)
        spread = np.ptp(values, axis=0)
        is_lost = (np.abs(values[0]) >= _LARGE) & (rounding > _FINEST_SHARE * spread) & (spread > 0)
        if is_lost.any():
            found[index] = np.where(is_lost, np.round(values.mean(axis=0)), 0.0)
    return found


def with_origins(space: Space, by_leaf: dict[int, Array]) -> Space:
    leaves = [leaf for _, leaf in spaces.leaves(space)]
    moved = {index: replace(leaves[index], origin=origin) for index, origin in by_leaf.items()}
    return spaces.with_leaves(space, moved)


def as_in(earlier: Space, space: Space) -> Space:
    """With the origins and the floats that a checkpoint's network was trained on."""
    before: list[Leaf] = [leaf for _, leaf in spaces.leaves(earlier)]
    kept = {}
    for index, ((_, leaf), old) in enumerate(zip(spaces.leaves(space), before, strict=True)):
        dtype = old.dtype if old.is_float and not leaf.is_float else leaf.dtype
        kept[index] = replace(leaf, dtype=dtype, origin=old.origin)
    return spaces.with_leaves(space, kept)


def notices(declared: Space, space: Space, origins: Mapping[int, Any]) -> list[str]:
    said = []
    pairs = zip(spaces.leaves(declared), spaces.leaves(space), strict=True)
    for index, ((_, before), (_, leaf)) in enumerate(pairs):
        if leaf.dtype != before.dtype:
            said.append(
                f"{field_name(space, index)} is declared as {before.dtype} and holds "
                "fractions, so the model takes it as float32."
            )
        if leaf.origin is not None:
            said.append(
                f"{field_name(space, index, leaf.origin)} is too large for float32 to "
                f"hold its changes, so the model takes it as {leaf.graph_dtype}, and first "
                f"subtracts {leaf.origin[leaf.origin != 0][0]:.0f}."
            )
        elif index in origins:
            said.append(
                f"Warning: {field_name(space, index, origins[index])} is too large for "
                "float32, so the network cannot see its changes. Train afresh with "
                "`observation_filter`, or subtract a value near it yourself."
            )
    return said


def field_name(space: Space, index: int, where: Any = None) -> str:
    """`where` marks the elements of that leaf."""
    path, _ = spaces.leaves(space)[index]
    keys = [repr(key) for key in path]
    if where is not None and np.ndim(where):
        keys.append(", ".join(map(str, np.argwhere(where)[0])))
    return "observation" + "".join(f"[{key}]" for key in keys)


def _is_wider_than_float32(values: Array) -> bool:
    return values.dtype.kind in "fiu" and not np.can_cast(values.dtype, np.float32)
