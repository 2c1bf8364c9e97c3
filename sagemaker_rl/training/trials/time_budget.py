"""`time_budget_s`: how long all of a job's trials may take by the clock, over all its starts."""

from __future__ import annotations

import math
import time
from collections.abc import Sequence
from dataclasses import replace

from sagemaker_rl.config.schema import TRAINING
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

SPENT_KEY = "job_time_s"
"""Each row of metrics has it, which is how a later start knows what is left."""


def with_clock(specs: Sequence[TrialSpec]) -> list[TrialSpec]:
    """Starts the clock, at the time that earlier starts have spent."""
    if _budget_s(specs) == math.inf:
        return list(specs)
    origin = time.time() - _recorded_s(specs)
    return [replace(spec, clock_origin=origin) for spec in specs]


def is_spent(specs: Sequence[TrialSpec]) -> bool:
    if (budget_s := _budget_s(specs)) == math.inf:
        return False
    origin = specs[0].clock_origin
    return (_recorded_s(specs) if origin is None else time.time() - origin) >= budget_s


def _budget_s(specs: Sequence[TrialSpec]) -> float:
    return float(specs[0].plan.get(*TRAINING, "time_budget_s") or math.inf)


def _recorded_s(specs: Sequence[TrialSpec]) -> float:
    rows = (row for spec in specs for row in spec.store.history())
    return float(max((row.get(SPENT_KEY, 0.0) for row in rows), default=0.0))
