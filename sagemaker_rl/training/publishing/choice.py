"""Which trial's checkpoint a job publishes, and what it ranks them by."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sagemaker_rl.config import stop
from sagemaker_rl.config.plan import Score
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

Candidate = tuple[TrialSpec, Checkpoint]


def choose_checkpoint(specs: Sequence[TrialSpec]) -> Candidate | None:
    """Each trial's last or best checkpoint, and of those the best."""
    candidates = [(spec, own) for spec in specs if (own := spec.store.best(spec.plan.score))]
    if not candidates:
        return None
    score = _score_for(candidates)
    return max(candidates, key=lambda candidate: _worth(score, *candidate))


def _score_for(candidates: Sequence[Candidate]) -> Score:
    plan = candidates[0][0].plan
    results = [checkpoint.record.metrics for _, checkpoint in candidates]
    if plan.score and any(own.get(plan.score.key) is not None for own in results):
        return plan.score
    is_evaluated = all(own.get(stop.EVALUATION_SCORE) is not None for own in results)
    return Score(stop.EVALUATION_SCORE if is_evaluated else "episode_reward_mean")


def _worth(score: Score, spec: TrialSpec, checkpoint: Checkpoint) -> tuple[Any, ...]:
    """A trial that stops at a score overshoots it by luck, so of those the quickest is the best."""
    *standing, value = checkpoint.rank(score, spec).without_tie_break
    goal = spec.plan.limits.get(score.key)
    if goal is not None and score.key not in stop.BUDGET_KEYS and score.higher_is_better:
        if value >= goal:
            return *standing, goal, -checkpoint.record.metrics["timesteps_total"], value
    return *standing, value
