"""Which of two checkpoints makes the better model."""

from __future__ import annotations

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from sagemaker_rl.config import stop
from sagemaker_rl.config.plan import Score
from sagemaker_rl.training.checkpoints import setting_changes


class Rank(NamedTuple):
    """Higher is better."""

    is_of_present_env: bool
    is_trained: bool
    score: float
    tie_break: int

    @property
    def without_tie_break(self) -> tuple[bool, bool, float]:
        return self.is_of_present_env, self.is_trained, self.score


def is_trained(metrics: Mapping[str, Any]) -> bool:
    return bool(metrics.get("num_steps_trained") != 0)


def is_clearly_worse(score: Score, returns: Sequence[float], top: Sequence[float]) -> bool:
    """Than the evaluation with the top score. Both have their episodes in the order of play."""
    sign = 1 if score.higher_is_better else -1
    leads = [sign * (theirs - ours) for ours, theirs in zip(returns, top, strict=False)]
    if len(leads) < 2:
        return True
    # Two standard errors. Student's wider margin would let a collapse pass in few episodes.
    return statistics.fmean(leads) > 2 * statistics.stdev(leads) / len(leads) ** 0.5


def rank(
    score: Score,
    metrics: Mapping[str, Any],
    settings: setting_changes.Settings,
    present: setting_changes.Settings,
    changed_at: int = 0,
) -> Rank:
    """`changed_at` is the iteration after which the problem last changed."""
    # A training score is carried on through iterations that report none, so of equals the first has
    # earned it.
    is_training_score = not score.key.startswith(("evaluation", stop.ESTIMATES))
    is_carried_on = is_training_score and metrics.get(score.key) is not None
    iteration = metrics["training_iteration"]
    return Rank(
        (not changed_at or iteration > changed_at)
        and setting_changes.is_comparable(score.key, settings, present),
        is_trained(metrics),
        score.of(metrics),
        -iteration if is_carried_on else iteration,
    )
