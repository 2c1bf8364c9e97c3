"""A Tune scheduler for our trials, which may have begun in an earlier start of the job."""

from __future__ import annotations

import copy
import math
import types
from collections.abc import Mapping, Sequence
from typing import Any

from ray import tune
from ray.tune.schedulers import (
    AsyncHyperBandScheduler,
    PopulationBasedTraining,
    PopulationBasedTrainingReplay,
    ResourceChangingScheduler,
    TrialScheduler,
)

from sagemaker_rl.config import stop
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import TRAINING
from sagemaker_rl.errors import SettingError
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

SETTING = (*TRAINING, "scheduler")
_REDUCTION = 3
"""A third of the trials goes on from each rung."""
ASHA_PARTS = _REDUCTION**2
"""The rungs are at the ends of the first and the third of so many parts of the budget."""
_CHANGE_TRIALS = (PopulationBasedTraining, PopulationBasedTrainingReplay, ResourceChangingScheduler)


def is_pbt(plan: Plan) -> bool:
    given = plan.get(*SETTING)
    return given == "pbt" or type(given) is PopulationBasedTraining


def refusal(plan: Plan, problem: str) -> SettingError:
    setting = plan.settings[SETTING]
    return setting.error(f"The setting {setting.origin} {problem}")


def new_scheduler(plan: Plan) -> TrialScheduler | None:
    """Raises a `SettingError` if the job cannot have the one that it names."""
    given = plan.get(*SETTING)
    if is_pbt(plan) and plan.get(*TRAINING, "search_alg") is not None:
        raise refusal(plan, "chooses the trials' settings itself. Remove `search_alg`.")
    if given is None or is_pbt(plan):
        return None
    scheduler = _asha(plan) if given == "asha" else copy.deepcopy(given)
    if isinstance(scheduler, _CHANGE_TRIALS):
        raise refusal(
            plan,
            "changes running trials in a way that is not supported. Use pbt, a plain "
            "`PopulationBasedTraining`, or a scheduler that only stops or pauses trials.",
        )
    # Each is taken only if the user's scheduler has none.
    scheduler.set_search_properties(plan.trial_score.key, None)
    scheduler.set_search_properties(None, plan.trial_score.mode)
    return scheduler


def budget_of(plan: Plan) -> tuple[str, float]:
    for key in stop.BUDGET_KEYS:
        if plan.limits.get(key, math.inf) < math.inf:
            return key, plan.limits[key]
    raise refusal(
        plan,
        "judges trials at shares of their budget. Add one to the stop rule, such as "
        "`timesteps_total`.",
    )


def _asha(plan: Plan) -> AsyncHyperBandScheduler:
    key, budget = budget_of(plan)
    return AsyncHyperBandScheduler(
        time_attr=key,
        max_t=budget,
        grace_period=budget / ASHA_PARTS,
        reduction_factor=_REDUCTION,
    )


class EarlierResults(tune.Callback):
    """Gives ASHA the results of earlier starts, so that a resumed sweep is judged as one."""

    def __init__(
        self,
        scheduler: AsyncHyperBandScheduler,
        specs: Sequence[TrialSpec],
        pending: Mapping[int, TrialSpec],
    ) -> None:
        self._scheduler = scheduler
        self._pending = pending
        for spec in specs:
            if spec.index not in pending:
                trial = types.SimpleNamespace(trial_id=f"finished-{spec.index}")
                scheduler.on_trial_add(None, trial)
                self._replay(spec, trial)

    def on_trial_start(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._replay(self._pending[trial.config["trial"]], trial)

    def _replay(self, spec: TrialSpec, trial: Any) -> None:
        saved = spec.store.latest()
        for row in spec.history():
            if saved and row["training_iteration"] <= saved.iteration:
                known = {key: value for key, value in row.items() if value is not None}
                self._scheduler.on_trial_result(None, trial, known)
