"""Runs the application on uvicorn, with a worker process for each CPU."""

from __future__ import annotations

import json
import os
import signal
import socket
from pathlib import Path
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import host_limits
from sagemaker_rl.job.exit_codes import STOP_SIGNALS
from sagemaker_rl.model.loading import load_model, opened_model
from sagemaker_rl.serving.app import make_app

_SETTINGS_VARIABLE = "SAGEMAKER_RL_SERVER"
UVICORN_OPTIONS: dict[str, Any] = {
    "access_log": False,
    "log_level": "warning",
    "proxy_headers": False,
    "server_header": False,
    "lifespan": "off",
    "ws": "none",
    "timeout_keep_alive": 75,
    "timeout_graceful_shutdown": 25,  # SageMaker kills the server 30 s after SIGTERM.
}


def serve(location: str, host: str, port: int, workers: int | None, max_body_mb: int) -> None:
    workers = workers or host_limits.cpu_count()
    # The BLAS in NumPy would start a thread for each CPU in each worker, and we never multiply with
    # it.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    with opened_model(location) as (folder, model):
        _check_address(host, port)
        os.environ[_SETTINGS_VARIABLE] = json.dumps([str(folder.absolute()), workers, max_body_mb])
        # uvicorn raises the signal again after its graceful stop, which would end us before we
        # clean up.
        for number in STOP_SIGNALS:
            signal.signal(number, _exit_quietly)
        about = f"{model.manifest.algorithm} for {model.manifest.env}"
        print(f"Serving {about} on http://{host}:{port} with {workers} worker(s).", flush=True)
        if workers == 1:
            uvicorn.run(
                make_app(model, workers, max_body_mb), host=host, port=port, **UVICORN_OPTIONS
            )
        else:
            uvicorn.run(
                f"{__name__}:worker_app",
                factory=True,
                host=host,
                port=port,
                workers=workers,
                **UVICORN_OPTIONS,
            )


def worker_app() -> ASGIApp:
    folder, workers, max_body_mb = json.loads(os.environ[_SETTINGS_VARIABLE])
    return make_app(load_model(Path(folder)), workers, max_body_mb)


def _exit_quietly(*_: object) -> None:
    raise SystemExit(0)


def _check_address(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UserError(
            f"Cannot listen on {host}:{port}: {error.strerror}. Choose another --host or --port."
        ) from None
