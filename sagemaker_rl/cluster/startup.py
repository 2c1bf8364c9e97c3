"""Starts Ray with no report or cloud look-up.

On one host it listens on loopback only, with a token of its own.
"""

from __future__ import annotations

import atexit
import functools
import logging
import os
import re
import secrets
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import ray
from ray._private import node, ray_constants, services, utils, worker

from sagemaker_rl.cluster.heartbeat import SCRATCH_VARIABLE
from sagemaker_rl.cluster.janitor import Janitor
from sagemaker_rl.job import host_limits
from sagemaker_rl.job.secrecy.redaction import scrub

_MIN_STORE_BYTES = 200 * 2**20
_STORE_SHARE_OF_MEMORY = 0.25
_MAX_SOCKET_FOLDER_LENGTH = 30
_PRINT_WORKER_LOGS = worker.print_worker_logs
# RLlib causes the first two in its remote processes, and PyBullet prints the others.
_NOISE = re.compile(
    r"Not importing TensorFlow|has constructor arguments in the object store"
    r"|pybullet build time|argv\[0\]="
)
DEFAULT_VARIABLES = {
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
    "RAY_COLOR_PREFIX": "0",
    "RAY_DISABLE_IMPORT_WARNING": "1",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
    "RAY_enable_metrics_collection": "false",
    # Spare workers would compete with the trainer for the CPUs while it starts.
    "RAY_enable_worker_prestart": "false",
    "RAY_prestart_worker_first_driver": "false",
    # The raylet often finds its own object store not yet listening, and would then sleep for a
    # second.
    "RAY_raylet_client_connect_timeout_milliseconds": "20",
    "RAY_raylet_client_num_connect_attempts": "500",
    "TUNE_FORCE_TRIAL_CLEANUP_S": "5",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
}


def logical_cpus(cpus: int) -> int:
    """One more than there are, since the trainer and its workers mostly take turns."""
    return cpus + 1


def init_arguments(num_cpus: int, num_gpus: float) -> dict[str, Any]:
    """Prepares this process for `ray.init` on one host, and returns the arguments for it."""
    prepare(loopback_only=True)
    return {
        "address": "local",
        "num_cpus": logical_cpus(num_cpus),
        "num_gpus": int(num_gpus),
        "include_dashboard": False,
        "logging_level": logging.ERROR,
        "_temp_dir": str(scratch_dir()),
        **object_store_arguments(),
    }


def prepare_driver() -> None:
    """The part of `prepare` that also suits a cluster that others have started."""
    for variable, value in DEFAULT_VARIABLES.items():
        os.environ.setdefault(variable, value)
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    worker.print_worker_logs = _print_worker_logs


def prepare(loopback_only: bool) -> None:
    prepare_driver()
    os.environ[ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR] = "0" if loopback_only else "1"
    # The script may have imported Ray already, which read the variable.
    ray_constants.ENABLE_RAY_CLUSTER = not loopback_only
    if loopback_only and "RAY_AUTH_TOKEN_PATH" not in os.environ:
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    leave_out_extras()


def leave_out_extras() -> None:
    # Even with no dashboard and no usage report, this server's one job is to ask the clouds'
    # metadata services.
    node.Node.start_api_server = lambda *_, **__: None
    # The autoscaler has nothing to do among a job's fixed hosts.
    node.Node.start_monitor = lambda *_: None
    # `ray start --head` would open a port for remote drivers, of which a job has none.
    node.Node.start_ray_client_server = lambda *_: None
    # A signal to the whole process group must reach only us, or Ray would be gone before we have
    # saved.
    services.ConsolePopen = functools.partial(subprocess.Popen, start_new_session=True)


def object_store_arguments() -> dict[str, Any]:
    store_bytes = max(_MIN_STORE_BYTES, int(host_limits.memory_bytes() * _STORE_SHARE_OF_MEMORY))
    shared_bytes = int(host_limits.shared_memory_bytes() * 0.9)
    if shared_bytes >= _MIN_STORE_BYTES:
        return {"object_store_memory": min(store_bytes, shared_bytes)}
    return {"object_store_memory": store_bytes, "_plasma_directory": str(scratch_dir())}


def start(arguments: dict[str, Any]) -> None:
    """Starts Ray and leaves our SIGTERM handler in place. Ray's own would exit without saving."""
    set_handler = utils.set_sigterm_handler
    utils.set_sigterm_handler = lambda _: None
    handler = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(**arguments)
    finally:
        utils.set_sigterm_handler = set_handler
    signal.signal(signal.SIGTERM, handler)


@functools.cache
def scratch_dir() -> Path:
    """It is removed when this process ends, and so is every process that starts from now on."""
    # Ray puts sockets here, and their paths may be only 107 characters long.
    parent = None if len(tempfile.gettempdir()) <= _MAX_SOCKET_FOLDER_LENGTH else "/tmp"
    folder = tempfile.mkdtemp(prefix="rl", dir=parent)
    os.environ[SCRATCH_VARIABLE] = folder
    atexit.register(_clean_up, Janitor(folder))
    return Path(folder)


def _print_worker_logs(data: dict[str, Any], *arguments: Any, **options: Any) -> None:
    # Here and not only in the stream, since a progress bar breaks long lines before it writes them.
    lines = [scrub(line) for line in data.get("lines", []) if not _NOISE.search(line)]
    _PRINT_WORKER_LOGS({**data, "lines": lines}, *arguments, **options)


def _clean_up(janitor: Janitor) -> None:
    ray.shutdown()
    janitor.clean_up()
