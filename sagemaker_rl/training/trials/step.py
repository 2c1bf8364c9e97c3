"""The second step of a job: starts Ray, runs the trials, and tells how they ended."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import ray

from sagemaker_rl.cluster import startup
from sagemaker_rl.job import diagnosis
from sagemaker_rl.training.hosts.topology import Topology
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.sources.worker_services import WorkerServices, has_worker_hosts
from sagemaker_rl.training.trials import run_trials, time_budget
from sagemaker_rl.training.trials.start_and_end_messages import seed_summaries, why_finished
from sagemaker_rl.training.workspace import Workspace


@dataclass(frozen=True)
class TrainingResult:
    specs: list[TrialSpec]
    """Each has the store of its checkpoints."""
    status: Literal["completed", "interrupted", "failed"] = "completed"
    failure: str | None = None
    """The report of the fault that training was given up for."""


def has_work(workspace: Workspace, specs: list[TrialSpec]) -> bool:
    return not _is_complete(workspace, specs) and not time_budget.is_spent(specs)


def _is_complete(workspace: Workspace, specs: list[TrialSpec]) -> bool:
    has_more = workspace.suggestions is not None and workspace.suggestions.has_more
    return not has_more and all(map(run_trials.is_finished, specs))


def train(
    workspace: Workspace,
    specs: list[TrialSpec],
    topology: Topology,
    ray_arguments: dict[str, Any] | None,
) -> TrainingResult:
    """A fault is returned and not raised, since what was learned before it is still published.

    With no `ray_arguments` there must be no work, and this only restores the metrics.
    """
    stop_signal = workspace.stop_signal
    stop_signal.listen()
    workspace.cleanup.callback(stop_signal.stop_listening)
    services = None
    specs = time_budget.with_clock(specs)
    workspace.track(specs)
    try:
        if specs[0].plan.launcher.uses_rollout_workers:
            (spec,) = specs
            services = WorkerServices(
                workspace.job, spec.plan.launcher, workspace.cleanup, stop_signal.is_received
            )
            specs = [replace(spec, rendezvous=services.rendezvous)]
            if has_work(workspace, specs) and not has_worker_hosts(workspace.job):
                services.start_own_workers(spec.algorithm_spec)
        with _running_ray(workspace, ray_arguments):
            failure = _run(workspace, specs, topology, services)
    except Exception as error:
        failure = diagnosis.report(error)
    result = _result(workspace, specs, failure)
    if services:
        services.end(result.status)
    return result


@contextlib.contextmanager
def _running_ray(workspace: Workspace, arguments: dict[str, Any] | None) -> Iterator[None]:
    """A Ray that the script has started is left running."""
    is_ours = arguments is not None and not ray.is_initialized()
    try:
        if is_ours and arguments is not None:
            startup.start(arguments)
            workspace.stop_signal.listen()
        yield
    finally:
        workspace.validator  # noqa: B018 (it takes seconds to start, and does so while Ray stops)
        if is_ours:
            ray.shutdown()
            workspace.stop_signal.listen()


def _run(
    workspace: Workspace,
    specs: list[TrialSpec],
    topology: Topology,
    services: WorkerServices | None,
) -> str | None:
    is_signalled = workspace.stop_signal.is_received

    def must_stop() -> bool:
        return is_signalled() or bool(services and services.fault) or time_budget.is_spent(specs)

    def fitted(spec: TrialSpec) -> TrialSpec:
        before = spec.algorithm_spec.placement
        placement = topology.fit(spec.plan, before, is_signalled)
        for notice in placement.notices[len(before.notices) :]:
            print(notice, flush=True)
        return replace(spec, algorithm_spec=replace(spec.algorithm_spec, placement=placement))

    topology.wait_for_hosts(specs[0].plan.launcher.startup_timeout_s, is_signalled)
    fault = run_trials.run_trials(workspace, specs, must_stop, fitted)
    if services and services.fault and has_work(workspace, specs):
        return services.fault
    return fault.report if fault else None


def _result(workspace: Workspace, specs: list[TrialSpec], failure: str | None) -> TrainingResult:
    if failure:
        return TrainingResult(specs, "failed", failure)
    signal_number = workspace.stop_signal.number
    if signal_number and has_work(workspace, specs):
        print(f"Training was interrupted by {signal.Signals(signal_number).name}.", flush=True)
        return TrainingResult(specs, "interrupted")
    if _is_complete(workspace, specs):
        reason = why_finished(specs)
    elif any(spec.store.latest() for spec in specs):
        reason = "The stop rule was met: `time_budget_s` is spent."
    else:
        failure = "`time_budget_s` was spent before any trial had begun to train. Raise it."
        return TrainingResult(specs, "failed", failure)
    if workspace.population is None:  # Its trials are not independent.
        reason = " ".join([reason, *seed_summaries(specs)])
    workspace.event_log.note("trained", reason=reason)
    print(reason, flush=True)
    return TrainingResult(specs)
