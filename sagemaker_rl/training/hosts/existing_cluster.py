"""The topology of a job whose RAY_ADDRESS names a cluster that is running already."""

from __future__ import annotations

import functools
import logging
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from sagemaker_rl.cluster import find_existing, shipping, startup, token
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import user_script
from sagemaker_rl.job.context import Job, current_job
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.hosts.shared_cluster import SharedCluster
from sagemaker_rl.training.hosts.topology import Launcher, Topology


class ExistingCluster(Topology):
    def __init__(self, job: Job, launcher: Launcher, startup_hook_dir: Path) -> None:
        super().__init__(job, launcher)
        self._startup_hook_dir = startup_hook_dir

    def prepare(self) -> None:
        _attach(self._startup_hook_dir)

    def init_arguments(self) -> dict[str, Any]:
        return {"address": _attach(self._startup_hook_dir), "logging_level": logging.ERROR}

    def room(self) -> Room:
        return replace(super().room(), awaits_others=True, is_shared=True)

    def fit(
        self, plan: Plan, placement: Placement, stop_requested: Callable[[], bool]
    ) -> Placement:
        return self._cluster.fit(plan, placement, stop_requested)

    @functools.cached_property
    def _cluster(self) -> SharedCluster:
        return SharedCluster(self.room().cpus)


@functools.cache
def _attach(startup_hook_dir: Path) -> str:
    """Checks the cluster and packs the job's code for it. Returns the head's address."""
    job = current_job()
    if len(job.hosts) > 1 or job.is_half_of_a_cluster:
        raise UserError(
            "RAY_ADDRESS names an existing cluster, but this job has several hosts, which form "
            "their own. Unset RAY_ADDRESS, or use one host."
        )
    startup.prepare_driver()
    if os.environ.get(token.SECRET_VARIABLE):
        token.set_up()
    # A notebook has no file. It imports from its working folder, as an experiment file does.
    script = user_script.running_script() or Path("train.py").absolute()
    folder = Path.cwd() if user_script.is_experiment_file(script) else script.parent
    address = find_existing.checked_address(str(job.ray_address), script.name)
    shipping.ship(job, folder, startup_hook_dir)
    print(f"Using the Ray cluster at {address}.", flush=True)
    return address
