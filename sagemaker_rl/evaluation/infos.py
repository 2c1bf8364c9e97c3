"""Follows chosen entries of the env's `info` through episodes."""

from __future__ import annotations

import math
import numbers
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sagemaker_rl.errors import UserError

_MOST_NAMES = 200


@dataclass
class InfoValues:
    """Those of one episode."""

    by_key: dict[str, list[float]]
    other_keys: set[str] = field(default_factory=set)
    """For a hint, if a chosen key never comes."""

    def add(self, infos: Iterable[Any]) -> None:
        """Takes one step's `info` of each agent."""
        for info in infos if self.by_key else ():
            if isinstance(info, Mapping):
                for key, values in self.by_key.items():
                    if (value := _entry(info, key)) is not None:
                        values.append(_number(key, value))
                if len(self.other_keys) < _MOST_NAMES:
                    self.other_keys.update(map(str, info))


def summary(episodes: Sequence[InfoValues]) -> dict[str, dict[str, float] | None]:
    """None for a key that never came."""
    summaries: dict[str, dict[str, float] | None] = {}
    for key in episodes[0].by_key:
        present = [episode.by_key[key] for episode in episodes if episode.by_key[key]]
        summaries[key] = None
        if present:
            total = math.fsum(map(math.fsum, present))
            summaries[key] = {
                "sum": total / len(episodes),
                "mean": total / sum(map(len, present)),
                "last": statistics.fmean(values[-1] for values in present),
            }
    return summaries


def _entry(info: Mapping[Any, Any], key: str) -> Any:
    """Dots lead into nested dictionaries, unless the key is there as it is."""
    if key in info:
        return info[key]
    outer, _, rest = key.partition(".")
    return _entry(info[outer], rest) if isinstance(info.get(outer), Mapping) else None


def _number(key: str, value: Any) -> float:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if not isinstance(value, numbers.Number) or not math.isfinite(value):  # type: ignore[arg-type]
        raise UserError(
            f"The env's `info` has {value!r:.80} under '{key}', and --info takes only finite "
            "numbers. Name a number inside a dictionary with dots, such as episode.cost."
        )
    return float(value)  # type: ignore[arg-type]
