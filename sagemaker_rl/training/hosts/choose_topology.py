"""Tells from a job's inputs which shape its cluster has."""

from __future__ import annotations

from pathlib import Path

from sagemaker_rl.job.context import Job
from sagemaker_rl.training.hosts.existing_cluster import ExistingCluster
from sagemaker_rl.training.hosts.ray_hosts import RayHosts
from sagemaker_rl.training.hosts.topology import Launcher, Topology
from sagemaker_rl.training.hosts.worker_hosts import WorkerHosts
from sagemaker_rl.training.sources.worker_services import has_worker_hosts


def choose_topology(job: Job, launcher: Launcher, startup_hook_dir: Path) -> Topology:
    """`startup_hook_dir` holds what each Python process of the job runs first."""
    if job.ray_address:
        return ExistingCluster(job, launcher, startup_hook_dir)
    if has_worker_hosts(job):
        return WorkerHosts(job, launcher)
    has_other_hosts = len(launcher.hosts_info) > 1 or launcher.num_instances_secondary_cluster
    if has_other_hosts or not launcher.is_master_node:
        return RayHosts(job, launcher)
    return Topology(job, launcher)
