"""Records a job's start and end, and leaves its report."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
from collections.abc import Iterator

import psutil

from sagemaker_rl.job import diagnosis, intermediate_output
from sagemaker_rl.job.context import Job
from sagemaker_rl.job.events import FORMAT_VERSION, EventLog
from sagemaker_rl.job.exit_codes import STOP_SIGNALS, exit_code
from sagemaker_rl.job.log import warn
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.version import VERSION
from sagemaker_rl.report import page
from sagemaker_rl.report.run_folder import RunFolder


@contextlib.contextmanager
def reported(job: Job) -> Iterator[None]:
    redaction.learn(job.hyperparameters)
    if job.is_only_checking:
        yield
        return
    try:
        with _recorded(job) if job.current_host == job.head_host else contextlib.nullcontext():
            yield
    finally:
        intermediate_output.finish(job)


@contextlib.contextmanager
def _recorded(job: Job) -> Iterator[None]:
    event_log = EventLog(job.intermediate_dir)
    process = {
        "host": socket.gethostname(),
        "pid": os.getpid(),
        "process_started": psutil.Process().create_time(),
    }
    event_log.note("start", format_version=FORMAT_VERSION, version=VERSION, **process)
    error = None
    try:
        yield
    except BaseException as caught:
        error = caught
        raise
    finally:
        status, reason = _ending(error)
        event_log.note("end", status=status, reason=reason)
        _write_report(job)


def _ending(error: BaseException | None) -> tuple[str, str]:
    code = error.code if isinstance(error, SystemExit) else error
    if isinstance(error, KeyboardInterrupt):
        code = exit_code(signal.SIGINT)
    for number in STOP_SIGNALS:
        if code == exit_code(number):
            return "interrupted", f"It got {number.name}. The same command again resumes."
    if code is None or code == 0:
        return "completed", ""
    if isinstance(code, BaseException):
        return "failed", diagnosis.report(code)
    return "failed", f"The script exited with {code}."


def _write_report(job: Job) -> None:
    """It goes where SageMaker uploads it, even from a failed job."""
    file = job.output_data_dir / page.NAME
    try:
        if page.is_someone_elses(file):
            file = file.with_name(f"training-{page.NAME}")
        folder = RunFolder(job.base_dir, job.intermediate_dir, job.model_dir)
        page.write(page.content_of([folder]), file)
    except Exception as error:  # Hours of training must not fail over a page.
        warn(f"there is no report. {diagnosis.headline(error)}")
    else:
        print(f"The report is at {file}.", flush=True)
