"""What a job runs for rollout workers: its claim on the store, and its own Redis and workers."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import secrets
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.cluster import node, token
from sagemaker_rl.cluster.startup import scratch_dir
from sagemaker_rl.config.merge import launcher_hyperparameters
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import LauncherSettings
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.rollout.claim import Claim
from sagemaker_rl.experience.rollout.fleet import Fleet, redis_program
from sagemaker_rl.experience.rollout.store import FAILED
from sagemaker_rl.experience.rollout.stream import PASSWORD_VARIABLE, Server
from sagemaker_rl.job import script_inputs
from sagemaker_rl.job.addresses import get_ip_from_host
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.secrecy import redaction, references
from sagemaker_rl.job.user_script import running_script

NEEDS_STORE = (
    "Workers elsewhere need `rl.launcher.policy_store`: an s3:// URI, or a folder that all share."
)
_SHARED_SETTINGS = ("rollout_workers", "redis_url", "policy_store")


def has_worker_hosts(job: Job) -> bool:
    if len(job.hosts) == 1:
        return False
    return bool(launcher_hyperparameters(job.hyperparameters).rollout_workers)


def shared_password() -> str:
    """For a Redis that listens on the hosts' network."""
    if password := os.environ.get(PASSWORD_VARIABLE):
        return password
    secret = token.read()
    assert secret  # The hosts have agreed on it.
    return hashlib.sha256(f"redis:{secret}".encode()).hexdigest()


def store_location(job: Job, setting: str) -> str:
    return setting if "://" in setting else str(job.caller_dir / os.path.expanduser(setting))


def worker_options(store: str, timeout_s: float, needs_script: bool) -> list[str]:
    options = [f"--policy-store={store}", f"--timeout={timeout_s}"]
    if not needs_script:
        return options
    if (script := running_script()) is None:
        raise UserError(
            "Rollout workers take a custom env from the training script, so that must be a file."
        )
    return [*options, f"--script={script}", "--", *sys.argv[1:]]


def check(job: Job, plan: Plan) -> None:
    settings = plan.launcher
    if not settings.uses_rollout_workers:
        return
    if job.is_half_of_a_cluster or job.ray_address:
        raise UserError(
            "A job with rollout workers trains on a Ray of its own. Leave out the workers, or "
            "the cluster."
        )
    if settings.redis_url:
        Server(settings.redis_url).connect()  # Reads the URL, and opens nothing.
    else:
        redis_program()
    is_spread = len(job.hosts) > 1 and settings.rollout_workers
    if not settings.policy_store and (is_spread or not settings.rollout_workers):
        raise UserError(NEEDS_STORE)
    for key in _SHARED_SETTINGS if is_spread else ():
        if getattr(settings, key) != getattr(launcher_hyperparameters(job.hyperparameters), key):
            raise UserError(
                f"Give `rl.launcher.{key}` as a hyperparameter, since only the head reads the "
                "script's."
            )


class WorkerServices:
    def __init__(
        self,
        job: Job,
        settings: LauncherSettings,
        cleanup: contextlib.ExitStack,
        stop_requested: Callable[[], bool],
    ) -> None:
        scratch = scratch_dir()
        self._fleet = cleanup.enter_context(contextlib.closing(Fleet(settings.max_restarts)))
        store = store_location(job, settings.policy_store or str(scratch / "policies"))
        if settings.redis_url:
            server = Server(settings.redis_url, os.environ.get(PASSWORD_VARIABLE))
        elif has_worker_hosts(job):
            ip = get_ip_from_host(settings.startup_timeout_s)
            server = self._fleet.start_redis(ip, node.port(), shared_password(), scratch)
        else:
            server = self._fleet.start_redis("127.0.0.1", None, secrets.token_hex(32), scratch)
        self._claim = Claim(
            server,
            store,
            settings.startup_timeout_s,
            lambda: stop_requested() or self._fleet.has_failed,
        )
        cleanup.callback(self.end, FAILED)
        hyperparameters = redaction.scrub_settings(script_inputs.for_script(job.hyperparameters))
        self.rendezvous = replace(self._claim.rendezvous, hyperparameters=hyperparameters)
        print(f"Rollout workers use {server.name} and the policy store {store}.", flush=True)

    def start_own_workers(self, algorithm_spec: AlgorithmSpec) -> None:
        settings = algorithm_spec.plan.launcher
        if settings.rollout_workers:
            omitted = set(algorithm_spec.env_setup.omitted_config_keys)
            needs_script = bool(omitted - set(_left_out_of_task(algorithm_spec)))
            options = worker_options(
                self.rendezvous.store,
                settings.startup_timeout_s,
                algorithm_spec.creator.custom or needs_script,
            )
            indices = range(1, settings.rollout_workers + 1)
            self._fleet.start_workers(
                indices, self.rendezvous.server, options, _left_out_of_task(algorithm_spec)
            )

    @property
    def fault(self) -> str | None:
        if not self._fleet.has_failed:
            return self._claim.fault
        cause = self._claim.latest_failure()
        return (
            f"The rollout workers keep failing. {cause}"
            if cause
            else "Redis or the rollout workers keep dying."
        )

    def end(self, status: str) -> None:
        self._fleet.stop_restarting()
        self._claim.end(status)


def _left_out_of_task(algorithm_spec: AlgorithmSpec) -> dict[str, Any]:
    """Secrets never go into the policy store, but our own workers can be handed them.

    Entries that name variables come this way too, since a worker is wary of those that only the
    store names.
    """
    entries = {}
    omitted = algorithm_spec.env_setup.omitted_config_keys
    for key, value in algorithm_spec.plan.config.get("env_config", {}).items():
        if key in omitted or references.names_in(value):
            with contextlib.suppress(TypeError, ValueError):
                entries[key] = json.loads(json.dumps(value))
    return entries
