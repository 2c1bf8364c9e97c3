"""Runs the trials, generation by generation if need be, and restarts those that break."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace

from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.tracking.logger_callbacks import LoggerCallbacks
from sagemaker_rl.training.trials.metrics_log import MetricsLog
from sagemaker_rl.training.trials.progress import Display
from sagemaker_rl.training.trials.tune_run import Reporter, TuneRun
from sagemaker_rl.training.trials.watchdog import Fault, Watchdog
from sagemaker_rl.training.workspace import Workspace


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
    workspace: Workspace,
    specs: list[TrialSpec],
    stop_requested: Callable[[], bool],
    fit: Callable[[TrialSpec], TrialSpec],
) -> Fault | None:
    """Returns the fault that the job must fail with, if any.

    `fit` suits a trial to the hosts that are alive. A search adds to `specs`, and a population
    changes them.
    """
    size = workspace.suggestions.size if workspace.suggestions else len(specs)
    with Display(specs[0].plan.limits, size, workspace.more_log_lines) as display:
        rounds = _Rounds(workspace, specs, stop_requested, fit, display, is_sweep=size > 1)
        rounds.run()
    with contextlib.suppress(OSError):  # A full disk is the trial's fault to report.
        rewrite_metrics(specs, workspace.metrics_log(), only_saved=False)
    return next(iter(rounds.given_up.values()), None)


class _Rounds:
    """Each round is one run of Tune."""

    def __init__(
        self,
        workspace: Workspace,
        specs: list[TrialSpec],
        stop_requested: Callable[[], bool],
        fit: Callable[[TrialSpec], TrialSpec],
        display: Display,
        is_sweep: bool,
    ) -> None:
        self.given_up: dict[int, Fault] = {}
        self._workspace = workspace
        self._specs = specs
        self._stop_requested = stop_requested
        self._fit = fit
        self._is_sweep = is_sweep
        self._settings = specs[0].plan.launcher
        self._log = workspace.metrics_log()
        self._reporter = Reporter(self._log, workspace.event_log, display)
        self._restarts = 0
        self._between_generations: set[int] = set()

    def run(self) -> None:
        suggestions = self._workspace.suggestions
        if suggestions:
            for spec in filter(is_finished, self._specs):
                suggestions.note_end(spec.index)
        while not self._stop_requested():
            pending = self._pending()
            if not pending and suggestions and not self.given_up:
                pending = [self._added(new)] if (new := suggestions.next_spec()) else []
            if not pending:
                return
            self._run_round(pending)

    def _pending(self) -> list[TrialSpec]:
        pending = [
            spec
            for spec in self._specs
            if spec.index not in self.given_up and not is_finished(spec)
        ]
        if pending and (population := self._workspace.population):
            members = {spec.index: spec for spec in population.next_generation(pending)}
            self._specs[:] = [members.get(spec.index, spec) for spec in self._specs]
            pending = [spec for spec in members.values() if not _ends_generation(spec)]
        return pending

    def _added(self, spec: TrialSpec) -> TrialSpec:
        self._specs.append(replace(spec, clock_origin=self._specs[0].clock_origin))
        return self._specs[-1]

    def _run_round(self, pending: list[TrialSpec]) -> None:
        event_log = self._workspace.event_log
        rewrite_metrics(self._specs, self._log, only_saved=True)
        for spec in pending:
            if spec.index not in self._between_generations and (saved := spec.store.latest()):
                event_log.note("resume", trial=spec.index, training_iteration=saved.iteration)
        watchdog = Watchdog(self._settings, self._stop_requested, self._say)
        run = TuneRun(self._specs, list(map(self._fit, pending)), self._reporter, watchdog)
        if suggestions := self._workspace.suggestions:
            run.draw_from(suggestions, lambda spec: self._fit(self._added(spec)))
        run.run(self._users_callbacks(run))
        if suggestions:
            for index in run.trials:
                suggestions.note_end(index)
        self._between_generations = {spec.index for spec in self._specs if _ends_generation(spec)}
        # Whatever else broke may have broken with the host, so it costs no restart.
        if watchdog.has_lost_host or self._stop_requested():
            return
        for index, spec in run.trials.items():
            if index not in self._between_generations and not is_finished(spec):
                unexplained = Fault("Tune ended the trial before its stop rule was met.")
                self._restart_or_give_up(spec, watchdog.faults.get(index, unexplained))

    def _users_callbacks(self, run: TuneRun) -> list[LoggerCallbacks]:
        callbacks = self._workspace.logger_callbacks
        folder = self._workspace.job.output_data_dir / "tune"
        return [LoggerCallbacks(callbacks, run.trials, folder)] if callbacks else []

    def _restart_or_give_up(self, spec: TrialSpec, fault: Fault) -> None:
        event_log = self._workspace.event_log
        who = f"Trial {spec.index}" if self._is_sweep else "Training"
        most = self._settings.max_restarts
        if fault.is_final or self._restarts == most:
            report = fault.report
            if self._restarts:
                report += (
                    f"\n\n{who} was restarted {self._restarts} time(s) "
                    "(`rl.launcher.max_restarts`)."
                )
            self.given_up[spec.index] = Fault(report)
            text = f"{who} was given up. {fault.report}"
            event_log.note("watchdog", text=text, trial=spec.index, given_up=True)
            return
        self._restarts += 1
        saved = spec.store.latest()
        start = f"the checkpoint of iteration {saved.iteration}" if saved else "the beginning"
        action = f"{who} restarts from {start} (restart {self._restarts} of {most})."
        print(f"{fault.report}\n{action}")
        event_log.note("watchdog", text=f"{action} {fault.report}")

    def _say(self, text: str) -> None:
        print(text, flush=True)
        self._workspace.event_log.note("watchdog", text=text)


def _ends_generation(spec: TrialSpec) -> bool:
    latest = spec.store.latest() if spec.generation_end else None
    return latest is not None and spec.ends_generation(latest.record.metrics)
