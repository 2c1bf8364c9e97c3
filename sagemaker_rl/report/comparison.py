"""Sets trials side by side: which settings differ, and which trials differ only in their seed."""

from __future__ import annotations

import json
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

_IGNORED_SETTINGS = (
    "rl.training.config.seed",
    "rl.training.num_samples",
    "rl.launcher.checkpoint_uri",
    "rl.launcher.model_uri",
    "rl.launcher.policy_store",
    "rl.launcher.redis_url",
)
_UNSET = "default"


def groups_of(trials: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The best group comes first. Its `members` index `trials`."""
    settings = [_settings_as_text(trial) for trial in trials]
    differing = []
    for name in sorted(set().union(*settings) - set(_IGNORED_SETTINGS)):
        distinct = {texts.get(name) for texts in settings}
        if len(distinct) > 1:
            differing.append(name)
    members: dict[tuple[str, ...], list[int]] = {}
    for index, texts in enumerate(settings):
        values = tuple(texts.get(name, _UNSET) for name in differing)
        members.setdefault(values, []).append(index)
    groups: list[dict[str, Any]] = []
    for values, indices in members.items():
        rewards = [trials[index]["reward"] for index in indices]
        rewards = [reward for reward in rewards if reward is not None]
        groups.append(
            {
                "values": values,
                "members": indices,
                "mean": statistics.mean(rewards) if rewards else None,
                "spread": statistics.stdev(rewards) if len(rewards) > 1 else None,
            }
        )
    groups.sort(key=lambda group: (group["mean"] is None, -(group["mean"] or 0)))
    return {"differing": differing, "groups": groups}


def _settings_as_text(trial: Mapping[str, Any]) -> dict[str, str]:
    return {name: json.dumps(value) for name, (value, _) in trial["settings"].items()}
