"""Says where each trial starts from, and why training ended."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence

from sagemaker_rl.config import stop
from sagemaker_rl.config.display import shown
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import dotted
from sagemaker_rl.training import starting_point, tuning
from sagemaker_rl.training.trial_spec import TrialSpec

_BY_FUNCTION = "the stop function said so"


def introduction(spec: TrialSpec, sweep: Plan) -> Iterator[str]:
    for path in sweep.searched_paths:
        value = spec.plan.get(*path) if path in spec.plan.settings else spec.plan.section(*path)
        yield f"{dotted(path)} = {json.dumps(shown(path, value))}"
    skipped: list[str] = []
    saved = spec.store.latest(on_skip=skipped.append)
    yield from skipped
    start = saved or spec.restore
    if start is None:
        return
    starting_point.check_same_network(start, spec.network, resuming=saved is not None)
    position = f"iteration {start.iteration} ({start.record.metrics['timesteps_total']:,} steps)"
    reason = stop.reached(spec.plan.limits, start.record.metrics)
    if saved and tuning.is_finished(spec):
        yield f"Training already finished at {position}: {reason or _BY_FUNCTION}."
    elif saved:
        yield f"Resuming from {position} in {start.folder}."
    else:
        yield f"Training goes on from {position} of an earlier job, and the stop rule counts those too."
        if reason:
            yield f"Warning: {reason} in that job already, so only one more iteration runs. Raise the stop rule."
    yield from starting_point.changed_settings(start, spec.plan)


def why_finished(specs: Sequence[TrialSpec]) -> str:
    ends = [(spec.plan.limits, saved.record.metrics) for spec in specs if (saved := spec.store.latest())]
    reasons = dict.fromkeys(stop.reached(*end) or _BY_FUNCTION for end in ends)
    return f"The stop rule was met: {', or '.join(reasons)}."
