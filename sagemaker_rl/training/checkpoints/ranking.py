"""Which of two checkpoints makes the better model."""

from __future__ import annotations

from collections.abc import Mapping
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


def rank(
    score: Score,
    metrics: Mapping[str, Any],
    settings: setting_changes.Settings,
    present: setting_changes.Settings,
) -> Rank:
    # A training score is carried on through iterations that report none, so of equals the first has
    # earned it.
    is_training_score = not score.key.startswith(("evaluation", stop.ESTIMATES))
    is_carried_on = is_training_score and metrics.get(score.key) is not None
    iteration = metrics["training_iteration"]
    return Rank(
        setting_changes.is_comparable(score.key, settings, present),
        is_trained(metrics),
        score.of(metrics),
        -iteration if is_carried_on else iteration,
    )
