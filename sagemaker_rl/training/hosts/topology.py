"""The shape of a job's cluster. `choose_topology.py` picks one of its subclasses, once."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, Protocol

from sagemaker_rl.cluster import startup
from sagemaker_rl.cluster.handover import Signals
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.job.context import Job
from sagemaker_rl.training.hosts.room import Room


class Launcher(Protocol):
    """What a topology reads of the launcher. A script may change these, or override the hooks."""

    num_cpus: int
    num_gpus: int
    host_name: str
    hosts_info: list[str]
    is_master_node: bool
    num_instances_secondary_cluster: int

    @property
    def cluster_type(self) -> enum.Enum: ...

    @property
    def sage_cluster_communicator(self) -> Signals: ...

    def start_ray_cluster(self, master_ip: str) -> None: ...

    def join_ray_cluster(self, master_ip: str, node_ip: str) -> None: ...

    def get_all_host_names(self) -> list[str]: ...


class Topology:
    """One host, with a Ray of its own on loopback. Subclasses add other hosts."""

    others_wait_for_ray = False
    """If so, Ray must start even when the job has finished already."""

    def __init__(self, job: Job, launcher: Launcher) -> None:
        self._job = job
        self._launcher = launcher
        self._host_names: list[str] = []

    def prepare(self) -> None:
        """Sets this process up for Ray, before any of the script's hooks can start it."""
        startup.prepare(loopback_only=True)

    def list_hosts(self) -> None:
        """Asks the launcher which hosts to wait for."""
        self._host_names = self._launcher.get_all_host_names()

    def init_arguments(self) -> dict[str, Any]:
        """For `ray.init`. On a host other than the head, this serves the head and then exits."""
        return startup.init_arguments(self._launcher.num_cpus, self._launcher.num_gpus)

    def room(self) -> Room:
        """As far as it is known before Ray starts."""
        return Room(max(1, int(self._launcher.num_cpus)), self._launcher.num_gpus)

    def wait_for_hosts(self, timeout_s: float, stop_requested: Callable[[], bool]) -> None:
        """Returns once all of Ray's nodes have joined."""

    def fit(
        self, plan: Plan, placement: Placement, stop_requested: Callable[[], bool]
    ) -> Placement:
        """Fits a trial to the nodes that are alive, each time that it starts."""
        return placement

    def close(self) -> None:
        """Lets the other hosts go."""
