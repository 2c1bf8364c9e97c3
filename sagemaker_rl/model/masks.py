"""Where an observation holds its action mask, and how one that the env gives apart joins it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sagemaker_rl.errors import InputError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import MASK_KEY, Array, Composite, Leaf, Space

MASK_KEYS = (MASK_KEY, "action_masks")
OBSERVATIONS = "observations"
"""The key of an observation that is no Dict, beside its mask."""

Path = tuple[Any, ...]


def size_for(action: Space) -> int:
    """How many entries a mask needs: one for each value of each choice. Real numbers have none."""
    return sum(counts_of(action))


def counts_of(action: Space) -> list[int]:
    leaves = [leaf for _, leaf in spaces.leaves(action) if leaf.kind != "box"]
    return [count for leaf in leaves for count in leaf.counts]


def named_like_masks(observation: Space) -> list[tuple[Path, Leaf]]:
    return [(path, leaf) for path, leaf in spaces.leaves(observation) if set(path) & {*MASK_KEYS}]


def find(observation: Space, action: Space) -> Path | None:
    """The top-level `action_mask` if there is one, or else the only leaf that could be a mask."""
    size = size_for(action)
    fitting = [path for path, leaf in named_like_masks(observation) if leaf.size == size]
    if (MASK_KEY,) in fitting:
        return (MASK_KEY,)
    return fitting[0] if len(fitting) == 1 else None


def flat(mask: Any) -> Array:
    """As 1 and 0."""
    array = _joined(mask)
    return (array > 0).astype(np.int8) if array.dtype.kind in "fiub" else array


def check(rows: Array, leaf: Leaf | None = None) -> None:
    """Refuses what looks like logits or probabilities, which would allow a forbidden action.

    Other whole numbers, such as counts, mean allowed if they are above 0.
    """
    if ((rows == 0) | (rows == 1)).all():
        return
    is_wrong = (rows % 1 != 0) | ((rows < 0) & ~(rows > 0).any(axis=1, keepdims=True))
    if leaf is not None:
        is_wrong |= (rows < leaf.low.ravel()) | (rows > leaf.high.ravel())
    if is_wrong.any():
        row, column = np.argwhere(is_wrong)[0]
        of_row = f" of observation {row}" if len(rows) > 1 else ""
        raise InputError(
            f"The action mask{of_row} holds {rows[row, column]:g}; expected 1 for each allowed "
            "action, and 0 for each other."
        )


def check_allows(rows: Array, counts: Sequence[int]) -> None:
    """Each choice needs an allowed value, or any answer would be a forbidden action."""
    has_one = np.logical_or.reduceat(rows > 0, np.cumsum([0, *counts[:-1]]), axis=1)
    if not has_one.all():
        row, choice = np.argwhere(~has_one)[0]
        of_row = f" of observation {row}" if len(rows) > 1 else ""
        part = f" for part {choice} of the action" if len(counts) > 1 else ""
        raise InputError(f"The action mask{of_row} allows no action: it has no 1{part}.")


def _joined(mask: Any) -> Array:
    """Gymnasium gives a MultiDiscrete or a composite action a mask for each of its parts.

    That of a real part is None.
    """
    if isinstance(mask, Mapping):
        mask = [mask[key] for key in sorted(mask)]
    if isinstance(mask, list | tuple) and mask and not np.isscalar(mask[0]):
        return np.concatenate([_joined(part) for part in mask if part is not None])
    return np.asarray(mask).ravel()


def space_with_mask(observation: Space, size: int, source: str) -> Composite:
    children = {OBSERVATIONS: observation}
    if isinstance(observation, Composite) and observation.kind == "dict":
        children = dict(observation.children)
    children[MASK_KEY] = Leaf("multi_binary", "int8", np.zeros(size), np.ones(size))
    return spaces.dictionary(children, source)


def space_like(other: Space, observation: Space) -> Space:
    """With the mask that we added to `other`, if we did."""
    if not (isinstance(other, Composite) and other.mask_source):
        return observation
    size = dict(spaces.leaves(other))[MASK_KEY,].size
    return space_with_mask(observation, size, other.mask_source)


def with_mask(observation: Any, mask: Any) -> dict[Any, Any]:
    own = observation if isinstance(observation, Mapping) else {OBSERVATIONS: observation}
    return {**own, MASK_KEY: mask}


def given_apart(space: Space, observation: Any, mask: Any) -> dict[Any, Any]:
    """What a caller sent as an observation and a mask, as one value of `space`."""
    if not is_added(space):
        raise InputError(
            f"This policy takes no `{MASK_KEY}` beside the observation: its env gave none, or "
            "gave it inside the observation."
        )
    if (given := _joined(mask)).dtype.kind in "fiu":
        check(given[np.newaxis])
    return with_mask(observation, flat(given))


def is_added(space: Space) -> bool:
    return isinstance(space, Composite) and space.mask_source is not None


def own_space(space: Space) -> Space:
    """As the env declares it, without a mask that we added."""
    if not (isinstance(space, Composite) and space.mask_source):
        return space
    children = {key: child for key, child in space.children if key != MASK_KEY}
    return (
        children[OBSERVATIONS] if list(children) == [OBSERVATIONS] else spaces.dictionary(children)
    )


def own_observation(space: Space, observation: Any) -> Any:
    """As the env gave it, without a mask that we added."""
    if not is_added(space):
        return observation
    parts = {key: part for key, part in observation.items() if key != MASK_KEY}
    return parts[OBSERVATIONS] if list(parts) == [OBSERVATIONS] else parts


def space_without(space: Space, path: Path) -> Space:
    if is_added(space) or isinstance(space, Leaf):
        return own_space(space)
    children = []
    for key, child in space.children:
        if key != path[0]:
            children.append((key, child))
        elif len(path) > 1:
            children.append((key, space_without(child, path[1:])))
    return Composite(space.kind, tuple(children))
