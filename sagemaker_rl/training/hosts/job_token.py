"""Gives every host of a job the same token: the user's, or else one that the head makes."""

from __future__ import annotations

import contextlib

from sagemaker_rl.cluster import handover, token
from sagemaker_rl.config.merge import launcher_hyperparameters
from sagemaker_rl.job.addresses import get_ip_from_host
from sagemaker_rl.job.context import Job
from sagemaker_rl.training.hosts.topology import Launcher


def agree(job: Job, launcher: Launcher) -> None:
    """On a host other than the head, this may wait for the head."""
    if token.read():
        return
    timeout_s = launcher_hyperparameters(job.hyperparameters).startup_timeout_s
    own_ip = get_ip_from_host(timeout_s, launcher.host_name)
    signals = launcher.sage_cluster_communicator
    if launcher.is_master_node:
        others = [name for name in launcher.hosts_info if name != launcher.host_name]
        guests = handover.Guests(others, launcher.num_instances_secondary_cluster, signals)
        token.keep(handover.offer(own_ip, guests))
        return
    claim = launcher.host_name
    if _is_secondary(launcher):
        claim = handover.secondary_claim(signals, own_ip)
    head = head_name(job, launcher)
    token.keep(handover.fetch(claim, own_ip, head, lambda: find_head(job, launcher), timeout_s))


def head_name(job: Job, launcher: Launcher) -> str:
    return "of the primary job" if _is_secondary(launcher) else job.head_host


def find_head(job: Job, launcher: Launcher) -> str | None:
    """Its address may be unknown yet, or an earlier job's."""
    with contextlib.suppress(TimeoutError, RuntimeError):
        if _is_secondary(launcher):
            ip, _ = launcher.sage_cluster_communicator.get_master_config(0)
            return ip
        return get_ip_from_host(0, job.head_host)
    return None


def _is_secondary(launcher: Launcher) -> bool:
    return bool(launcher.cluster_type.value == "secondary")
