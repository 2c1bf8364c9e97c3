"""How far a trial got, which decides what it may be compared with."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from sagemaker_rl.config.stop import BUDGET_KEYS
from sagemaker_rl.report.lines import number_in

COMPLETE = "complete"
SOLVED = "reached its goal"
"""A limit on a score ended it, so more steps were not wanted."""
CUT_SHORT = "cut short"
FAILED = "failed"
NOT_STARTED = "not started"
_STOP = "rl.training.stop."
_ENDS_TRIALS = ("rl.training.scheduler", "rl.training.time_budget_s")


def state_of(
    last_row: dict[str, Any], settings: Mapping[str, Any], run_status: str, is_given_up: bool
) -> str:
    """One of the names above, or else the status of its unfinished run."""
    if is_given_up:
        return FAILED
    if not last_row:
        return NOT_STARTED
    values = {name: value for name, (value, _) in settings.items()}
    limits = {
        name.removeprefix(_STOP): limit
        for name in values
        if name.startswith(_STOP) and (limit := number_in(values, name, None)) is not None
    }
    reached = [key for key, limit in limits.items() if number_in(last_row, key, limit - 1) >= limit]
    if reached:
        return COMPLETE if set(reached) & {*BUDGET_KEYS, "epochs"} else SOLVED
    if run_status != "completed":
        return run_status
    return CUT_SHORT if any(values.get(name) for name in _ENDS_TRIALS) else COMPLETE
