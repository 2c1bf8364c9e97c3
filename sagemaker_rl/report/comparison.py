"""Sets trials side by side: which settings differ, and which trials differ only in their seed."""

from __future__ import annotations

import json
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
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


def groups_of(
    trials: Sequence[Mapping[str, Any]], ranking: Mapping[str, Any] | None
) -> dict[str, Any]:
    """The best group comes first, by `ranking` or else by reward. Its `members` index `trials`."""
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
        own = [trials[index] for index in indices]
        groups.append(
            {
                "values": values,
                "members": indices,
                **_mean_and_spread(trial["reward"] for trial in own),
                "score": _mean_and_spread(trial["score"] for trial in own),
            }
        )

    def best_first(group: dict[str, Any]) -> float:
        mean = (group["score"] if ranking else group)["mean"]
        sign = 1 if ranking and not ranking["higher_is_better"] else -1
        return math.inf if mean is None else sign * mean

    groups.sort(key=best_first)
    return {"differing": differing, "groups": groups, "ranking": ranking}


def _mean_and_spread(values: Iterable[float | None]) -> dict[str, float | None]:
    known = [value for value in values if value is not None]
    return {
        "mean": statistics.mean(known) if known else None,
        "spread": statistics.stdev(known) if len(known) > 1 else None,
    }


def _settings_as_text(trial: Mapping[str, Any]) -> dict[str, str]:
    return {name: json.dumps(value) for name, (value, _) in trial["settings"].items()}
