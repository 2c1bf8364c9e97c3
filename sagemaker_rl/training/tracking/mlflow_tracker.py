"""Mirrors a job's settings, metrics and model to MLflow, from a thread that nothing waits for.

It reads the trials' histories, so a server that was down gets what it missed, even from a later
start of the job.
"""

from __future__ import annotations

import contextlib
import json
import logging
import os
import re
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from sagemaker_rl.config.schema import LauncherSettings
from sagemaker_rl.errors import UserError, import_extra
from sagemaker_rl.job import diagnosis, exit_codes
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.log import warn
from sagemaker_rl.job.secrecy.redaction import scrub
from sagemaker_rl.job.stop_signal import StopSignal
from sagemaker_rl.training.checkpoints.store import HISTORY
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

if TYPE_CHECKING:
    from sagemaker_rl.training.tracking.mlflow_run import MlflowRun

URI_VARIABLE = "MLFLOW_TRACKING_URI"
_DEFAULT_EXPERIMENT = "sagemaker_rl"
_SAGEMAKER_ARN = re.compile(
    r"arn:[\w-]+:sagemaker:[\w-]+:\d{12}:mlflow-(tracking-server|app)/[^/]+"
)
_POLL_S = 5.0
_LAST_WAIT_S = 120.0
_LAST_WAIT_AFTER_A_SIGNAL_S = 15.0
_CLIENT_DEFAULTS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # We try again ourselves. The client's own tries would take minutes to report an outage.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
}


class MlflowTracker:
    """Leaving its context sends the rest, and ends the runs as the job has ended."""

    def __init__(self, job: Job, settings: LauncherSettings, stop_signal: StopSignal) -> None:
        uri = settings.mlflow_uri or os.environ.get(URI_VARIABLE)
        if not uri:
            raise UserError(
                "`rl.launcher.mlflow_experiment` needs a server. Set `rl.launcher.mlflow_uri`, or "
                f"the variable {URI_VARIABLE}."
            )
        for name, value in _CLIENT_DEFAULTS.items():
            os.environ.setdefault(name, value)
        self._client = _client_for(uri)
        self._job = job
        self._experiment = settings.mlflow_experiment or _DEFAULT_EXPERIMENT
        self._stop_signal = stop_signal
        self.specs: Sequence[TrialSpec] = []
        """A search adds to it while the job runs."""
        self.published_trial: int | None = None
        self._runs: dict[int, MlflowRun] = {}
        self._read_until: dict[int, tuple[int, int]] = {}
        """By trial, the inode of its history and the bytes of it that are sent."""
        self._status = "RUNNING"
        self._has_ended = threading.Event()
        self._problem = "It did not answer in time."
        self._has_all = False
        self._thread = threading.Thread(target=self._keep_sending, name="mlflow", daemon=True)

    def __enter__(self) -> MlflowTracker:
        self._thread.start()
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._status = _status_after(error)
        self._has_ended.set()
        is_signalled = self._stop_signal.is_received()
        self._thread.join(_LAST_WAIT_AFTER_A_SIGNAL_S if is_signalled else _LAST_WAIT_S)
        if not self._has_all:
            warn(
                f"MLflow did not get all of this job. {self._problem} The same command again sends "
                "the rest."
            )

    def _keep_sending(self) -> None:
        is_failing = False
        while not self._has_ended.wait(_POLL_S):
            try:
                self._send()
            except Exception as error:
                if not is_failing:
                    warn(f"MLflow is falling behind. Training goes on. {_brief(error)}")
                is_failing = True
            else:
                if is_failing:
                    print("MLflow is up to date again.", flush=True)
                is_failing = False
        try:
            # Each of these steps is taken even if another fails, in the reverse of this order.
            with contextlib.ExitStack() as steps:
                steps.callback(self._send_model)
                steps.callback(self._end_runs)
                self._send()
            self._has_all = True
        except Exception as error:
            self._problem = _brief(error)

    def _end_runs(self) -> None:
        with contextlib.ExitStack() as endings:
            for run in self._runs.values():
                endings.callback(run.end, self._status)

    def _send_model(self) -> None:
        """It comes last, since the job may not wait until a large one has arrived."""
        if self.published_trial in self._runs:
            self._runs[self.published_trial].send_model(self._job.model_dir)

    def _send(self) -> None:
        for spec in list(self.specs):
            history = spec.store.folder / HISTORY
            rows, read_until = _rows_after(history, self._read_until.get(spec.index, (0, 0)))
            if rows:
                run = self._runs.get(spec.index) or self._open_run(spec)
                run.send_settings(spec.algorithm_spec.effective_plan.flat_json())
                run.send_rows(rows)
            self._read_until[spec.index] = read_until

    def _open_run(self, spec: TrialSpec) -> MlflowRun:
        from sagemaker_rl.training.tracking.mlflow_run import MlflowRun

        client = self._client
        known = client.get_experiment_by_name(self._experiment)
        experiment_id = known.experiment_id if known else client.create_experiment(self._experiment)
        name = os.environ.get("TRAINING_JOB_NAME") or self._job.base_dir.name
        if spec.identity.choices or len(self.specs) > 1:
            name += f" trial {spec.index}"
        run = self._runs[spec.index] = MlflowRun(client, experiment_id, spec, name)
        print(f"MLflow tracks '{name}' as the run {run.id} of '{self._experiment}'.", flush=True)
        return run


def _client_for(uri: str) -> Any:
    """Refuses a URI that can never work. No server is asked, since one that is down may return."""
    mlflow = import_extra("mlflow", "mlflow", "Tracking with MLflow")
    if uri.startswith("arn:"):
        import_extra("sagemaker_mlflow", "mlflow", "Tracking with SageMaker's MLflow")
    try:
        parts = urlsplit(uri)
        if parts.scheme in ("http", "https") and (not parts.hostname or parts.port == 0):
            raise ValueError("It names no host and port.")
        if parts.scheme != "arn":
            # SageMaker's plug-in takes any URI for an ARN, and MLflow would warn at each request.
            logging.getLogger("mlflow.tracking.request_header.registry").setLevel(logging.ERROR)
        elif _SAGEMAKER_ARN.fullmatch(uri):
            mlflow.set_tracking_uri(uri)  # The plug-in signs for this one, not for the client's.
        else:
            raise ValueError("It is not the ARN of a tracking server or of an MLflow app.")
        return mlflow.MlflowClient(uri)
    except Exception as error:
        raise UserError(
            f"MLflow cannot track to '{scrub(uri)}'. Set `rl.launcher.mlflow_uri` to a server's "
            f"URL, as in http://127.0.0.1:5000, or to its ARN on SageMaker. {_brief(error)}"
        ) from None


def _rows_after(
    history: Path, read_until: tuple[int, int]
) -> tuple[list[dict[str, Any]], tuple[int, int]]:
    """A history that was replaced, as after a restart, is read from its beginning."""
    rows = []
    with contextlib.suppress(FileNotFoundError), history.open("rb") as file:
        inode = os.fstat(file.fileno()).st_ino
        file.seek(read_until[1] if inode == read_until[0] else 0)
        *lines, unfinished = file.read().split(b"\n")
        read_until = (inode, file.tell() - len(unfinished))
        for line in lines:
            with contextlib.suppress(ValueError):
                rows.append(json.loads(line))
    return rows, read_until


def _status_after(error: BaseException | None) -> str:
    if isinstance(error, SystemExit) and not error.code:
        error = None
    is_stop = isinstance(error, SystemExit) and exit_codes.is_stop(error)
    if is_stop or isinstance(error, KeyboardInterrupt):
        return "KILLED"
    return "FAILED" if error else "FINISHED"


def _brief(error: Exception) -> str:
    return f"{diagnosis.headline(error):.300}".rstrip(".") + "."
