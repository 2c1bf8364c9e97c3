"""A trial's metrics, thinned as they are read to what a chart can show."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from sagemaker_rl.config.plan import Score
from sagemaker_rl.report.lines import number_in

_MIN_POINTS = 100
_MAX_POINTS = 2000
_POINTS_IN_ALL = 20_000
_MAX_METRICS = 300
_MAX_DEPTH = 4
_NOT_METRICS = ("trial", "timestamp")
_STEPS = "timesteps_total"
_REWARD = "episode_reward_mean"
_TIMES = ("time_this_iter_s", "sampling_s", "learning_s")


def share_of_points(trials: int) -> int:
    return max(_MIN_POINTS, min(_MAX_POINTS, _POINTS_IN_ALL // trials))


class Curves:
    def __init__(self) -> None:
        self.count = 0
        self.stride = 1
        self.last: dict[str, Any] = {}
        self._bests: list[tuple[float, float, float]] = []
        """At each new best of the result that ranks checkpoints: the steps of the score before, its
        own steps, and its value."""
        self._scored_at = 0.0
        self.seconds = dict.fromkeys(_TIMES, 0.0)
        self._rows: list[dict[str, Any]] = []

    def add(self, row: dict[str, Any], max_points: int) -> None:
        # An evaluation comes at an interval, and thinning in step with that would lose every one.
        if self.count % self.stride == 0:
            self._rows.append(row)
        elif "evaluation_return_mean" in row:
            for key, value in row.items():
                if key.startswith("evaluation_"):
                    self._rows[-1][key] = value
        self.count += 1
        self.last = row
        for key in _TIMES:
            self.seconds[key] += number_in(row, key)
        self.thin(max_points)

    def note_score(self, row: dict[str, Any], ranking: Score) -> None:
        if (value := number_in(row, ranking.key, None)) is not None:
            best = self._bests[-1][2] if self._bests else None
            if best is None or (value > best if ranking.higher_is_better else value < best):
                self._bests.append((self._scored_at, number_in(row, _STEPS), value))
            self._scored_at = number_in(row, _STEPS)

    def best_until(self, steps: float) -> float | None:
        """Between two scores it moves evenly, or a run that is scored rarely would lose."""
        best = None
        for since, at, value in self._bests:
            if at <= steps:
                best = value
            elif best is not None and since < steps:
                return best + (value - best) * (steps - since) / (at - since)
        return best

    def reward_at(self, steps: float) -> float | None:
        """On the line that the chart draws, and after its end the last one."""
        before = None
        for row in (*self._rows, self.last):
            at = number_in(row, _STEPS)
            if (reward := number_in(row, _REWARD, None)) is None:
                continue
            if at == steps:
                return float(reward)
            if at > steps:
                if before is None:
                    return None
                share = (steps - before[0]) / (at - before[0])
                return float((1 - share) * before[1] + share * reward)
            before = (at, reward)
        return before and before[1]

    def thin(self, max_points: int) -> None:
        while len(self._rows) > max_points:
            pairs: Any = itertools.zip_longest(self._rows[::2], self._rows[1::2], fillvalue={})
            self._rows = [{**dropped, **kept} for kept, dropped in pairs]
            self.stride *= 2

    def columns(self) -> dict[str, list[float | None]]:
        is_last_kept = (self.count - 1) % self.stride == 0
        kept = self._rows if is_last_kept else [*self._rows, self.last]
        rows = [dict(_numbers(row)) for row in kept]
        names = itertools.islice(dict.fromkeys(itertools.chain(*rows)), _MAX_METRICS)
        return {name: [row.get(name) for row in rows] for name in names if name not in _NOT_METRICS}


def _numbers(
    tree: Mapping[str, Any], prefix: str = "", depth: int = 0
) -> Iterator[tuple[str, float]]:
    for key, value in tree.items():
        if type(value) is int:
            yield prefix + key, value
        elif type(value) is float:
            yield prefix + key, float(f"{value:.6g}")
        elif type(value) is dict and depth < _MAX_DEPTH:
            yield from _numbers(value, f"{prefix}{key}/", depth + 1)
