"""Whether two runs of one policy agree, up to rounding."""

from __future__ import annotations

import numpy as np

from sagemaker_rl.errors import SageMakerRLError
from sagemaker_rl.model.actions import MASKED_OUT, ActionPart
from sagemaker_rl.model.graph import Graph, Prediction
from sagemaker_rl.model.spaces import Array

# Relative to the size of the values. Rounding stays far below this, and a wrong step lands far
# above it.
_TOLERANCE = 1e-3


class Mismatch(SageMakerRLError):
    """An exported model does not act as its source does."""


def check_prediction(
    who: str, source: str, graph: Graph, got: Prediction, expected: Prediction
) -> None:
    """Takes one row of each."""
    tolerance = _TOLERANCE
    parameters = expected.parameters
    if parameters is not None:
        unmasked = parameters[parameters > MASKED_OUT / 2]
        tolerance *= max(1.0, np.abs(unmasked).max(initial=0))
    outputs = {
        graph.entry.parameters_output: (got.parameters, parameters),
        "state": (got.state, expected.state),
    }
    for name, (ours, theirs) in outputs.items():
        if ours is None or theirs is None:
            continue
        if not np.allclose(ours, theirs, rtol=_TOLERANCE, atol=tolerance):
            difference = np.abs(ours - theirs).max()
            raise Mismatch(f"{who} differs from {source} by {difference:.3g} in its {name}.")
    stretch = 1.0
    if action_map := graph.entry.action_map:
        if _has_tie(graph.network_parts[0], parameters, tolerance):
            return
        stretch = np.abs(action_map.scale).max()
    start = 0
    for part, action, wanted in zip(
        graph.parts, got.action_parts, expected.action_parts, strict=True
    ):
        part_parameters = None if parameters is None else parameters[start : start + part.width]
        if not _same_action(
            part, np.asarray(action), np.asarray(wanted), part_parameters, tolerance, stretch
        ):
            raise Mismatch(f"{who} gives the action {action}, where {source} gives {wanted}.")
        start += part.width


def _has_tie(part: ActionPart, parameters: Array | None, tolerance: float) -> bool:
    """Rounding may break it either way, and the real number that results does not show which."""
    if not part.is_choice or parameters is None:
        return False
    groups = np.split(parameters, part.leaf.offsets[1:])
    return any((group >= group.max() - tolerance).sum() > 1 for group in groups)


def _same_action(
    part: ActionPart,
    got: Array,
    expected: Array,
    parameters: Array | None,
    tolerance: float,
    stretch: float,
) -> bool:
    if got.shape != expected.shape:
        return False
    if part.leaf.is_float:
        span = (part.bounds[1] - part.bounds[0]).max() if part.is_rescaled else stretch
        return np.allclose(got, expected, rtol=_TOLERANCE, atol=tolerance * span)
    if np.array_equal(got, expected) or parameters is None:
        return np.array_equal(got, expected)
    # Rounding may break a tie either way.
    if not part.is_choice:
        return bool(np.abs(got - expected).max() <= 1)
    offsets = part.leaf.offsets - part.leaf.low.ravel().astype(int)
    return np.allclose(
        parameters[offsets + got.ravel()],
        parameters[offsets + expected.ravel()],
        rtol=0,
        atol=tolerance,
    )
