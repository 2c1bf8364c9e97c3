"""Holds a graph's action to its mask by selection.

A graph gives a masked action a very low score. That of an earlier release may score an allowed one
lower still, if an observation is huge.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from sagemaker_rl.model.actions import LOWEST_ALLOWED, MASKED_OUT, ActionPart
from sagemaker_rl.model.spaces import Array


def choice_columns(parts: Sequence[ActionPart]) -> Array:
    """Which of the distribution's parameters are scores, which a mask has an entry for."""
    return np.repeat([part.is_choice for part in parts], [part.width for part in parts])


def guarded(
    parts: Sequence[ActionPart], mask: Array, actions: list[Array], scores: Array
) -> tuple[list[Array], Array]:
    """The actions and the scores of a batch, with an allowed action on top in each row."""
    if not all(part.is_choice for part in parts):  # No earlier graph masked such an action.
        return actions, scores
    counts = [count for part in parts for count in part.leaf.counts]
    starts = [0, *itertools.accumulate(counts)][:-1]
    allowed = mask.reshape(scores.shape) > 0
    # A choice for which nothing is allowed is left as the graph made it.
    is_free = ~np.logical_or.reduceat(allowed, starts, axis=1)
    selected = np.where(allowed | np.repeat(is_free, counts, axis=1), scores, -np.inf)
    best = np.maximum.reduceat(selected, starts, axis=1)
    is_too_low = (best < LOWEST_ALLOWED) & ~is_free
    if not is_too_low.any():
        return actions, scores
    lift = np.repeat(np.where(is_too_low, -best, 0), counts, axis=1)
    scores = np.maximum(selected + lift, MASKED_OUT).astype(scores.dtype)
    choices = iter(group.argmax(axis=1) for group in np.split(scores, starts[1:], axis=1))
    actions = [
        part.to_env(np.stack([next(choices) for _ in part.leaf.counts], axis=1), (len(scores),))
        for part in parts
    ]
    return actions, scores
