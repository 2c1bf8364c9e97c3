"""The topology of several hosts that form one Ray cluster, in one job or in the 2019 form's two."""

from __future__ import annotations

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NoReturn

from sagemaker_rl.cluster import hosts, node, startup, token
from sagemaker_rl.config.merge import launcher_hyperparameters
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.job.addresses import get_ip_from_host
from sagemaker_rl.job.context import current_job
from sagemaker_rl.job.exit_codes import exit_code
from sagemaker_rl.job.stop_signal import StopSignal
from sagemaker_rl.training.hosts import job_token, resources
from sagemaker_rl.training.hosts.room import Host, Room
from sagemaker_rl.training.hosts.topology import Launcher, Topology

_is_prepared = False


class RayHosts(Topology):
    others_wait_for_ray = True
    _head_ip: str | None = None
    """Set on the head, once its node runs."""

    def prepare(self) -> None:
        _prepare(self._launcher)

    def init_arguments(self) -> dict[str, Any]:
        if not self._launcher.is_master_node:
            self._follow()
        launcher = self._launcher
        ip = get_ip_from_host(self._timeout_s, launcher.host_name)
        if launcher.num_instances_secondary_cluster:
            signals = launcher.sage_cluster_communicator
            signals.write_host_config(ip=ip, host_name=_node_name(launcher))
        launcher.start_ray_cluster(ip)
        self._head_ip = ip
        return {
            "address": f"{ip}:{node.port()}",
            "_node_ip_address": ip,
            "logging_level": logging.ERROR,
        }

    def room(self) -> Room:
        return replace(super().room(), awaits_others=True)

    def wait_for_hosts(self, timeout_s: float, stop_requested: Callable[[], bool]) -> None:
        if len(self._host_names) > 1:
            hosts.wait_for_hosts(self._host_names, timeout_s, stop_requested)

    def fit(
        self, plan: Plan, placement: Placement, stop_requested: Callable[[], bool]
    ) -> Placement:
        others = [
            Host(int(has.get("CPU", 0)), has.get("GPU", 0))
            for name, has in hosts.alive_hosts().items()
            if name != f"primary:{self._job.current_host}"
        ]
        return resources.fit(plan, placement, replace(super().room(), others=tuple(others)))

    def close(self) -> None:
        if self._head_ip:
            hosts.announce_end(self._head_ip, len(self._launcher.get_all_host_names()) - 1)

    def _follow(self) -> NoReturn:
        """Lends this host to the head for as long as the head runs."""
        launcher = self._launcher
        head = job_token.head_name(self._job, launcher)
        head_ip = hosts.wait_for_head(head, self._answering_head, self._timeout_s)
        launcher.join_ray_cluster(head_ip, get_ip_from_host(self._timeout_s, launcher.host_name))
        print(f"{_node_name(launcher)} has joined the head at {head_ip}.", flush=True)
        signal = StopSignal()
        signal.listen()
        hosts.stay_until_head_ends(_node_name(launcher), head_ip, signal.is_received)
        raise SystemExit(exit_code(signal.number) if signal.number else 0)

    def _answering_head(self) -> str | None:
        ip = job_token.find_head(self._job, self._launcher)
        return ip if ip and hosts.answers(ip) else None

    @property
    def _timeout_s(self) -> float:
        return launcher_hyperparameters(self._job.hyperparameters).startup_timeout_s


def start_node(launcher: Launcher, ip: str, head_ip: str | None) -> None:
    """The head has no `head_ip`."""
    _prepare(launcher)
    node.start(_node_name(launcher), ip, head_ip, launcher.num_cpus, launcher.num_gpus)


def _prepare(launcher: Launcher) -> None:
    global _is_prepared
    if not _is_prepared:
        startup.prepare(loopback_only=False)
        job_token.agree(current_job(), launcher)
        token.set_up()
        _is_prepared = True


def _node_name(launcher: Launcher) -> str:
    return f"{launcher.cluster_type.value}:{launcher.host_name}"
