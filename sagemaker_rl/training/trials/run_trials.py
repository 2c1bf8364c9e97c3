"""Runs the trials with Tune, and restarts those that break."""

from __future__ import annotations

import contextlib
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ray import tune
from ray.tune.stopper import CombinedStopper

from sagemaker_rl.cluster.startup import scratch_dir
from sagemaker_rl.config import stop
from sagemaker_rl.job.events import EventLog
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.trials.metrics_log import MetricsLog
from sagemaker_rl.training.trials.progress import Display
from sagemaker_rl.training.trials.trainable import ROW_KEY, SAVING_KEY, TROUBLES_KEY, Trial
from sagemaker_rl.training.trials.watchdog import Abandoned, Fault, Watchdog

_TUNE_VARIABLES = {
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def is_finished(spec: TrialSpec) -> bool:
    checkpoint = spec.store.latest()
    return checkpoint is not None and spec.is_finished_at(checkpoint)


def rewrite_metrics(specs: Sequence[TrialSpec], log: MetricsLog, only_saved: bool) -> None:
    rows = []
    for spec in specs:
        saved = spec.store.latest() if only_saved else None
        last = saved.iteration if saved else 0
        rows += [
            row
            for row in spec.store.history()
            if not only_saved or row["training_iteration"] <= last
        ]
    log.rewrite(rows)


def run_trials(
    specs: Sequence[TrialSpec],
    log: MetricsLog,
    event_log: EventLog,
    stop_requested: Callable[[], bool],
    fit: Callable[[TrialSpec], TrialSpec],
) -> Fault | None:
    """Returns the fault that the job must fail with, if any.

    `fit` suits a trial to the hosts that are alive.
    """
    settings = specs[0].plan.launcher
    given_up: dict[int, Fault] = {}
    restarts = 0
    pending = [spec for spec in specs if not is_finished(spec)]

    def say(text: str) -> None:
        print(text, flush=True)
        event_log.note("watchdog", text=text)

    with Display(specs[0].plan.limits, len(specs)) as display:
        while pending and not stop_requested():
            rewrite_metrics(specs, log, only_saved=True)
            for spec in pending:
                if saved := spec.store.latest():
                    event_log.note("resume", trial=spec.index, training_iteration=saved.iteration)
            watchdog = Watchdog(settings, stop_requested, say)
            _run_tune(
                list(map(fit, pending)), [_Reporter(log, event_log, display), watchdog], watchdog
            )
            unfinished = [spec for spec in pending if not is_finished(spec)]
            pending = []
            if watchdog.has_lost_host:
                # Whatever else broke may have broken with the host, so it costs no restart.
                pending = unfinished
                continue
            for spec in () if stop_requested() else unfinished:
                fault = watchdog.faults.get(spec.index) or Fault(
                    "Tune ended the trial before its stop rule was met."
                )
                who = f"Trial {spec.index}" if len(specs) > 1 else "Training"
                if fault.is_final or restarts == settings.max_restarts:
                    after = (
                        f"\n\n{who} was restarted {restarts} time(s) (`rl.launcher.max_restarts`)."
                        if restarts
                        else ""
                    )
                    given_up[spec.index] = Fault(fault.report + after)
                    event_log.note("watchdog", text=f"{who} was given up. {fault.report}")
                    continue
                restarts += 1
                pending.append(spec)
                saved = spec.store.latest()
                start = (
                    f"the checkpoint of iteration {saved.iteration}" if saved else "the beginning"
                )
                action = (
                    f"{who} restarts from {start} (restart {restarts} of {settings.max_restarts})."
                )
                print(f"{fault.report}\n{action}")
                event_log.note("watchdog", text=f"{action} {fault.report}")
    with contextlib.suppress(OSError):  # A full disk is the trial's fault to report.
        rewrite_metrics(specs, log, only_saved=False)
    return next(iter(given_up.values()), None)


def _run_tune(
    specs: Sequence[TrialSpec], callbacks: list[tune.Callback], watchdog: Watchdog
) -> None:
    by_index = {spec.index: spec for spec in specs}
    stopper = specs[0].plan.stopper
    for name in ("ray.tune.tune", "ray.tune.execution.tune_controller"):
        # The watchdog reports a trial's fault, and better.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with _tune_variables(), contextlib.suppress(Abandoned):
        tune.run(
            type("Trial", (Trial,), {"specs": by_index, "__module__": __name__}),
            config={"trial": tune.grid_search(list(by_index))},
            stop=CombinedStopper(*stopper) if isinstance(stopper, list) else stopper,
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=stopper is not None),
            callbacks=[*callbacks, _StopMarker(by_index, watchdog)] if stopper else callbacks,
            storage_path=str(scratch_dir() / "tune"),
            raise_on_failed_trial=False,
            verbose=0,
        )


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


class _Reporter(tune.Callback):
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
    """A stop function cannot be asked again later, so its verdict is kept on disk."""

    def __init__(self, specs: dict[int, TrialSpec], watchdog: Watchdog) -> None:
        self._specs = specs
        self._watchdog = watchdog

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **_: Any) -> None:
        spec = self._specs[trial.config["trial"]]
        # A limit beside the function can be checked again, and may be raised.
        if spec.index not in self._watchdog.stopped_trials and not stop.reached(
            spec.plan.limits, trial.last_result
        ):
            spec.store.mark_stopped()
