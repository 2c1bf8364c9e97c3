"""Says where each trial starts from, and why training ended."""

from __future__ import annotations

import json
import statistics
from collections.abc import Iterator, Sequence

from sagemaker_rl.config.display import shown
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, TRAINING, dotted
from sagemaker_rl.training.checkpoints import setting_changes
from sagemaker_rl.training.checkpoints.earlier_trials import EarlierTrials
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

_SEED = dotted((*CONFIG, "seed"))
_MOST_SUMMARIES = 20


def introduction(spec: TrialSpec, sweep: Plan, earlier: EarlierTrials) -> Iterator[str]:
    for path in sweep.searched_paths:
        value = spec.plan.get(*path) if path in spec.plan.settings else spec.plan.section(*path)
        yield f"{dotted(path)} = {json.dumps(shown(path, value))}"
    yield from earlier.skipped.get(spec.index, [])
    if trial := earlier.trials.get(spec.index):
        yield from _resuming(spec, trial.latest, is_published=trial.latest is trial.published)
    elif spec.restore:
        yield from _training_on(spec, spec.restore)
    elif earlier.skipped.get(spec.index):
        yield "Warning: no checkpoint of it can be read, so training starts from the beginning."
    elif earlier.trials:
        yield "No earlier trial has these settings, so training starts from the beginning."


def _resuming(spec: TrialSpec, start: Checkpoint, is_published: bool) -> Iterator[str]:
    if is_published:
        yield (
            "The published model is further along than any checkpoint that is left, so it takes "
            "their place."
        )
    if spec.is_finished_at(start):
        yield (
            f"Training already finished at {_position(start)}: "
            f"{spec.limit_reached_at(start) or _by_tune(spec)}."
        )
    else:
        yield f"Resuming from {_position(start)} in {start.folder}."
    yield from _changes(spec, start)


def _training_on(spec: TrialSpec, start: Checkpoint) -> Iterator[str]:
    yield (
        f"Training goes on from {_position(start)} of an earlier job, and the stop rule counts "
        "those too."
    )
    if reason := spec.limit_reached_at(start):
        yield (
            f"Warning: {reason} in that job already, so only one more iteration runs. Raise the "
            "stop rule."
        )
    yield from _changes(spec, start)


def _changes(spec: TrialSpec, start: Checkpoint) -> Iterator[str]:
    old = start.record.settings
    yield from setting_changes.change_lines(old, spec.settings)
    if setting_changes.in_problem(old, spec.settings):
        replay = ", and the replay buffer starts empty" if start.has_replay_buffer else ""
        yield f"The problem has changed, so the scores so far no longer count{replay}."


def _position(checkpoint: Checkpoint) -> str:
    steps = checkpoint.record.metrics["timesteps_total"]
    return f"iteration {checkpoint.iteration} ({steps:,} steps)"


def why_finished(specs: Sequence[TrialSpec]) -> str:
    reasons = []
    for spec in specs:
        if latest := spec.store.latest():
            reasons.append(spec.limit_reached_at(latest) or _by_tune(spec))
    return f"The stop rule was met: {', or '.join(dict.fromkeys(reasons))}."


def _by_tune(spec: TrialSpec) -> str:
    if spec.plan.get(*TRAINING, "scheduler") is None:
        return "the stop function said so"
    return (
        "the scheduler or the stop function said so"
        if spec.plan.stopper
        else "the scheduler said so"
    )


def seed_summaries(specs: Sequence[TrialSpec]) -> list[str]:
    """Of the trials that reached a limit and differ only in their seed, the best group first."""
    score = specs[0].plan.trial_score
    groups: dict[str, dict[int, float]] = {}
    for spec in specs if len(specs) > 1 else ():
        latest = spec.store.latest()
        best = spec.store.best(spec.plan.score)
        if latest and best and spec.limit_reached_at(latest):
            if (value := best.record.metrics.get(score.key)) is not None:
                others = {key: own for key, own in spec.plan.flat_json().items() if key != _SEED}
                groups.setdefault(json.dumps(others, sort_keys=True), {})[spec.index] = value
    repeated = [group for group in groups.values() if len(group) > 1]
    repeated.sort(key=lambda own: statistics.fmean(own.values()), reverse=score.higher_is_better)
    return [
        f"Over the seeds of the trials {', '.join(map(str, group))}, {score.key} has a mean of "
        f"{statistics.fmean(group.values()):.5g} and a standard deviation of "
        f"{statistics.stdev(group.values()):.3g}."
        for group in repeated[:_MOST_SUMMARIES]
    ]
