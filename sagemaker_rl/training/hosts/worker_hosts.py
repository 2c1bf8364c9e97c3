"""The topology in which Ray runs on the head alone, and the other hosts run rollout workers."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable
from typing import Any, NoReturn

from sagemaker_rl.cluster import hosts, node
from sagemaker_rl.cluster.startup import scratch_dir
from sagemaker_rl.config.merge import launcher_hyperparameters
from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.experience.rollout.fleet import Fleet
from sagemaker_rl.experience.rollout.stream import PASSWORD_VARIABLE, Server
from sagemaker_rl.job import clock
from sagemaker_rl.job.addresses import get_ip_from_host
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.exit_codes import exit_code
from sagemaker_rl.job.stop_signal import StopSignal
from sagemaker_rl.training.hosts import job_token
from sagemaker_rl.training.hosts.topology import Topology
from sagemaker_rl.training.sources import worker_services

_POLL_S = 0.5
_HEAD_EXIT_S = 10


class WorkerHosts(Topology):
    def prepare(self) -> None:
        super().prepare()
        has_redis = launcher_hyperparameters(self._job.hyperparameters).redis_url
        if not has_redis and not os.environ.get(PASSWORD_VARIABLE):
            job_token.agree(self._job, self._launcher)  # The password is made from it.

    def init_arguments(self) -> dict[str, Any]:
        if not self._launcher.is_master_node:
            _serve(self._job)
        return super().init_arguments()


def _serve(job: Job) -> NoReturn:
    settings = launcher_hyperparameters(job.hyperparameters)
    timeout_s = settings.startup_timeout_s
    if not settings.policy_store:
        raise UserError(f"{worker_services.NEEDS_STORE} Give it as a hyperparameter.")
    if settings.redis_url:
        head = None
        server = Server(settings.redis_url, os.environ.get(PASSWORD_VARIABLE))
    else:
        head = get_ip_from_host(timeout_s, job.head_host)
        server = Server(f"redis://{head}:{node.port()}", worker_services.shared_password())
    worker_hosts = [host for host in job.hosts if host != job.head_host]
    count = settings.rollout_workers or 0
    first = 1 + count * worker_hosts.index(job.current_host)
    store = worker_services.store_location(job, settings.policy_store)
    options = worker_services.worker_options(store, timeout_s, needs_script=True)
    if head:  # Until then, the store may still say that an earlier start of the job has ended.
        print(f"Waiting for the head, {job.head_host}.", flush=True)
        _wait_until(lambda: hosts.answers(head, _HEAD_EXIT_S), timeout_s)
    scratch_dir()  # From now on, no process outlives this one.
    signal = StopSignal()
    signal.listen()
    with contextlib.closing(Fleet(settings.max_restarts)) as fleet:
        fleet.start_workers(range(first, first + count), server, options, {})
        _wait_until(lambda: signal.is_received() or not fleet.is_playing, math.inf)
    if fleet.has_failed:
        raise SageMakerRLError(
            f"The rollout workers of {job.current_host} keep failing. Their errors are in the log."
        )
    if head:
        # In the SDK's local mode the first host to exit ends the others. The head's Redis goes once
        # it has published.
        _wait_until(lambda: not hosts.answers(head, _HEAD_EXIT_S), timeout_s)
        time.sleep(_HEAD_EXIT_S)
    raise SystemExit(exit_code(signal.number) if signal.number else 0)


def _wait_until(condition: Callable[[], bool], timeout_s: float) -> None:
    deadline = clock.awake_s() + timeout_s
    while not condition() and clock.awake_s() < deadline:
        time.sleep(_POLL_S)
