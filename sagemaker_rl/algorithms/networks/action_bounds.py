"""Real-valued actions whose bounds are infinite, or so large that they stand for infinity."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np

from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG, AlgorithmSchema
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.actions import ActionPart
from sagemaker_rl.model.spaces import Array, Leaf

_STANDS_FOR_INFINITY = 1e15
_COARSE = 2**24
"""From here on, float32 cannot tell neighbouring whole numbers apart."""


def adjustments(plan: Plan, agents: Iterable[AgentSpaces]) -> list[Adjustment]:
    """Gymnasium writes the infinite bound of an integer Box as the type's limit, which must not
    scale the actions.
    """
    parts = [
        ActionPart(leaf, True, True) for agent in agents for _, leaf in spaces.leaves(agent.action)
    ]
    if plan.algorithm.family == "SAC" or plan.is_set_by_user(*CONFIG, "normalize_actions"):
        return []
    if not any(part.is_rescaled and _is_unbounded(part.leaf) for part in parts):
        return []
    source = "the action space"
    notice = (
        "Actions are not rescaled (`normalize_actions`), because a bound of theirs stands for "
        "infinity."
    )
    return [
        Adjustment((*CONFIG, "normalize_actions"), False, source, notice),
        Adjustment((*CONFIG, "clip_actions"), True, source),
    ]


def check(algorithm: AlgorithmSchema, parts: Sequence[ActionPart]) -> list[str]:
    """Refuses bounds that the algorithm cannot reach. Returns warnings."""
    warnings = []
    for part in (part for part in parts if not part.is_choice):
        leaf = part.leaf
        span = f"from {leaf.low.min():g} to {leaf.high.max():g}"
        if algorithm.family == "SAC" and _is_unbounded(leaf):
            able = "BC and MARWIL" if algorithm.learns_from_logged_data else "PPO, APPO and IMPALA"
            raise UserError(
                f"{algorithm.name} needs finite action bounds, and these go {span}. "
                f"Give the Box the range that actions really have. {able} need no bounds."
            )
        if part.is_rescaled and np.abs(part.bounds).max() > _COARSE:
            warnings.append(
                f"Warning: the network's -1 to 1 is stretched to actions {span}, so small actions "
                "cannot be learned. If these bounds stand for infinity, give the Box the range "
                "that actions really have."
            )
        elif algorithm.family == "SAC" and not part.is_rescaled and np.abs(part.bounds).max() > 1:
            raise UserError(
                f"Without `normalize_actions`, {algorithm.name} would choose actions only from -1 "
                f"to 1, though they go {span}. Leave that setting out."
            )
    return warnings


def starting_outputs(parts: Sequence[ActionPart]) -> list[float]:
    """What to add to a new policy's outputs, so that actions that are not rescaled start within
    their bounds.

    Outside them all draws are clipped to the same action, and nothing can be learned.
    """
    offsets: list[Array] = []
    for part in parts:
        if part.is_choice or part.is_rescaled:
            offsets.append(np.zeros(part.width))
        else:
            low, high = (bound.astype(np.float64) for bound in part.bounds)
            std = np.where(high > low, np.minimum(1, (high - low) / 2), 1)
            offsets += [np.clip(0, low + std, high - std), np.log(std)]
    return list(np.concatenate(offsets).tolist())


def _is_unbounded(leaf: Leaf) -> bool:
    limit = np.iinfo(leaf.dtype).max if leaf.dtype in ("int32", "uint32") else _STANDS_FOR_INFINITY
    return bool(leaf.high.max() >= limit or leaf.low.min() <= -limit)
