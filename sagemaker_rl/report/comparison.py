"""Sets trials side by side: which settings differ, and which trials differ only in their seed."""

from __future__ import annotations

import json
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

_NOT_TELLING = (
    *("rl.training.config.seed", "rl.training.num_samples"),
    *(f"rl.launcher.{key}" for key in ("checkpoint_uri", "model_uri", "policy_store", "redis_url")),
)
_UNSET = "default"


def groups_of(trials: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The best group comes first. Its `members` index `trials`."""
    values = [
        {key: json.dumps(value) for key, (value, _) in trial["settings"].items()}
        for trial in trials
    ]
    names = sorted({key for own in values for key in own} - set(_NOT_TELLING))
    differing = [key for key in names if len({own.get(key) for own in values}) > 1]
    members: dict[tuple[str, ...], list[int]] = {}
    for index, own in enumerate(values):
        members.setdefault(tuple(own.get(key, _UNSET) for key in differing), []).append(index)
    groups: list[dict[str, Any]] = []
    for own_values, indices in members.items():
        rewards = [
            trials[index]["reward"] for index in indices if trials[index]["reward"] is not None
        ]
        groups.append(
            {
                "values": own_values,
                "members": indices,
                "mean": statistics.mean(rewards) if rewards else None,
                "spread": statistics.stdev(rewards) if len(rewards) > 1 else None,
            }
        )
    groups.sort(key=lambda group: (group["mean"] is None, -(group["mean"] or 0)))
    return {"differing": differing, "groups": groups}
