"""One run of Tune over some of the job's trials."""

from __future__ import annotations

import contextlib
import logging
import os
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from ray import tune
from ray.air._internal import usage
from ray.tune.schedulers import AsyncHyperBandScheduler
from ray.tune.stopper import CombinedStopper

from sagemaker_rl.cluster.startup import scratch_dir
from sagemaker_rl.config import stop
from sagemaker_rl.config.schema import TRAINING
from sagemaker_rl.job.events import EventLog
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.search.scheduling import EarlierResults, new_scheduler
from sagemaker_rl.training.search.suggestions import Suggestions
from sagemaker_rl.training.search.trial_queue import TrialQueue
from sagemaker_rl.training.trials.metrics_log import MetricsLog
from sagemaker_rl.training.trials.progress import Display
from sagemaker_rl.training.trials.trainable import ROW_KEY, SAVING_KEY, TROUBLES_KEY, Trial
from sagemaker_rl.training.trials.watchdog import Abandoned, Watchdog

_LEFT_PAUSED_STEPS = 10
_TUNE_VARIABLES = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # Not every iteration has every score.
    "RAY_AIR_NEW_OUTPUT": "0",
}


class TuneRun:
    def __init__(
        self,
        all_specs: Sequence[TrialSpec],
        pending: Sequence[TrialSpec],
        reporter: Reporter,
        watchdog: Watchdog,
    ) -> None:
        self.trials = {spec.index: spec for spec in pending}
        self._all_specs = all_specs
        self._plan = pending[0].plan
        self._reporter = reporter
        self._watchdog = watchdog
        self._name = f"Trial_{secrets.token_hex(4)}"
        self._trials_from: dict[str, Any] = {
            "config": {"trial": tune.grid_search(list(self.trials))}
        }

    def draw_from(self, suggestions: Suggestions, admit: Callable[[TrialSpec], TrialSpec]) -> None:
        """More trials follow those that are pending."""

        def add(spec: TrialSpec) -> None:
            self.trials[spec.index] = admit(spec)
            self._register()

        queue = TrialQueue(self.trials, suggestions, add, lambda: self._watchdog.is_winding_down)
        self._trials_from = {"search_alg": queue, "num_samples": -1}

    def run(self, users_callbacks: Sequence[tune.Callback] = ()) -> None:
        plan = self._plan
        stopper = plan.stopper
        scheduler = new_scheduler(plan)
        callbacks: list[tune.Callback] = [self._reporter, self._watchdog]
        if isinstance(scheduler, AsyncHyperBandScheduler):
            callbacks.append(EarlierResults(scheduler, self._all_specs, self.trials))
        if plan.may_be_stopped_by_tune:
            callbacks.append(_StopMarker(self.trials, self._watchdog))
        callbacks += users_callbacks
        for name in ("ray.tune.tune", "ray.tune.execution.tune_controller"):
            # The watchdog reports a trial's fault, and better.
            logging.getLogger(name).setLevel(logging.CRITICAL)
        # For a usage report that is never sent, it would import every tracker that is installed.
        usage.tag_callbacks = lambda _: False
        self._register()
        with _tune_variables(), contextlib.suppress(Abandoned):
            tune.run(
                self._name,
                **self._trials_from,
                stop=CombinedStopper(*stopper) if isinstance(stopper, list) else stopper,
                scheduler=scheduler,
                max_concurrent_trials=plan.get(*TRAINING, "max_concurrent_trials"),
                checkpoint_config=tune.CheckpointConfig(
                    checkpoint_at_end=plan.may_be_stopped_by_tune
                ),
                callbacks=callbacks,
                storage_path=str(scratch_dir() / "tune"),
                raise_on_failed_trial=False,
                verbose=0,
            )

    def _register(self) -> None:
        """Tune looks the class up each time that it starts a trial, so it finds the new ones."""
        trainable = type("Trial", (Trial,), {"specs": dict(self.trials), "__module__": __name__})
        tune.register_trainable(self._name, trainable)


@contextlib.contextmanager
def _tune_variables() -> Iterator[None]:
    """Only for our own run, since the script may run Tune again afterwards."""
    before = {name: os.environ[name] for name in _TUNE_VARIABLES if name in os.environ}
    os.environ.update(_TUNE_VARIABLES)
    try:
        yield
    finally:
        for name in _TUNE_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(before)


class Reporter(tune.Callback):
    def __init__(self, log: MetricsLog, event_log: EventLog, display: Display) -> None:
        self._log = log
        self._event_log = event_log
        self._display = display

    def on_trial_result(
        self, iteration: int, trials: list[Any], trial: Any, result: Any, **_: Any
    ) -> None:
        if row := result.get(ROW_KEY):
            self._display.show(row)
            # The history beside the checkpoints has the row too.
            with contextlib.suppress(OSError):
                self._log.append(row)
        for trouble in result.get(TROUBLES_KEY, ()):
            self._display.show_trouble(row["trial"], trouble)
            self._event_log.note("trouble", trial=row["trial"], **vars(trouble))
        if seconds := result.get(SAVING_KEY):
            self._event_log.note(
                "checkpoint",
                trial=trial.config["trial"],
                training_iteration=result["training_iteration"],
                seconds=seconds,
            )


class _StopMarker(tune.Callback):
    """A stop function or a scheduler cannot be asked again later, so its verdict is kept."""

    def __init__(self, specs: Mapping[int, TrialSpec], watchdog: Watchdog) -> None:
        self._specs = specs
        self._watchdog = watchdog
        self._seen: set[int] = set()
        self._idle_steps = 0

    def on_step_end(self, iteration: int, trials: list[Any], **_: Any) -> None:
        # Not `on_trial_complete`, which Tune leaves out when a scheduler ends a paused trial.
        for trial in trials:
            if trial.status == trial.TERMINATED:
                self._mark(trial)
        live = [trial for trial in trials if not trial.is_finished()]
        is_idle = bool(live) and all(trial.status == trial.PAUSED for trial in live)
        self._idle_steps = self._idle_steps + 1 if is_idle else 0
        # HyperBand forgets a trial that is still saving when its bracket ends, and Tune then waits
        # for ever.
        if self._idle_steps > _LEFT_PAUSED_STEPS:
            for trial in live:
                self._mark(trial)
            raise Abandoned

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        self._mark(trial)

    def _mark(self, trial: Any) -> None:
        spec = self._specs[trial.config["trial"]]
        result = trial.last_result
        if spec.index in self._seen or spec.index in self._watchdog.stopped_trials or not result:
            return
        self._seen.add(spec.index)
        # A limit can be checked again, and may be raised.
        if not stop.reached(spec.plan.limits, result) and not spec.ends_generation(result):
            spec.store.mark_stopped()
            if spec.plan.get(*TRAINING, "scheduler") is not None:
                steps = result["timesteps_total"]
                print(f"Trial {spec.index}: It is ended early, at {steps:,} steps.", flush=True)
