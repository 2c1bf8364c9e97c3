"""Runs the application on uvicorn, with a worker process for each CPU."""

from __future__ import annotations

import signal
import socket
import sys
from typing import Any

import uvicorn

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import closed_output, host_limits
from sagemaker_rl.job.exit_codes import stop_signals_to_hear
from sagemaker_rl.job.log import warn
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.serving.app import make_app
from sagemaker_rl.serving.connection import WatchedConnection
from sagemaker_rl.serving.metrics import Metrics
from sagemaker_rl.serving.workers import GRACE_S, Workers

_BACKLOG = 2048
UVICORN_OPTIONS: dict[str, Any] = {
    "http": WatchedConnection,
    "access_log": False,
    "log_level": "warning",
    "proxy_headers": False,
    "server_header": False,
    "lifespan": "off",
    "ws": "none",
    "timeout_keep_alive": 75,
    "timeout_graceful_shutdown": GRACE_S,
}


def serve(
    location: str,
    host: str,
    port: int,
    workers: int | None,
    max_body_mb: int,
    logs_requests: bool = False,
    wrappers_applied: bool = False,
) -> None:
    """The model is read once, so what becomes of its folder afterwards changes nothing."""
    count = workers or host_limits.cpu_count()
    model = load_model(location).for_client(wrappers_applied)
    metrics = Metrics(count)
    listener = _listen(host, port)
    closed_output.tolerate()
    # uvicorn raises the signal again after its graceful stop.
    for number in stop_signals_to_hear():
        signal.signal(number, _exit_quietly)

    def run_worker(index: int) -> None:
        metrics.write_as(index)
        app = make_app(model, count, max_body_mb, metrics, logs_requests)
        uvicorn.Server(uvicorn.Config(app, **UVICORN_OPTIONS)).run([listener])

    about = f"{model.manifest.algorithm} for {model.manifest.env}"
    print(f"Serving {about} on http://{host}:{port} with {count} worker(s).", flush=True)
    for warning in model.cautions():
        warn(warning, sys.stderr)
    if count == 1:
        run_worker(0)
        return
    with Workers(count, run_worker, metrics.count_death) as running, listener:
        running.keep_alive()


def _exit_quietly(*_: object) -> None:
    raise SystemExit(0)


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
