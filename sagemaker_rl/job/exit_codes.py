"""The one place where the end of a job becomes an exit code and a failure file."""

from __future__ import annotations

import contextlib
import ctypes
import os
import signal
import sys
from collections.abc import Iterator

from sagemaker_rl.job import closed_output, diagnosis
from sagemaker_rl.job.context import CHECK_VARIABLE, FolderInUse, current_job
from sagemaker_rl.job.secrecy import redaction

_PR_SET_PDEATHSIG = 1
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def exit_code(signal_number: int) -> int:
    return 128 + signal_number


def stop_signals_to_hear() -> list[signal.Signals]:
    """A job under `nohup` is meant to outlive its terminal."""
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    return [number for number in STOP_SIGNALS if not (number == signal.SIGHUP and is_under_nohup)]


def exit_on_stop_signals() -> None:
    """For the time before training, in which there is nothing to save."""
    for number in set(stop_signals_to_hear()) - {signal.SIGINT}:
        signal.signal(number, lambda received, _: sys.exit(exit_code(received)))


def is_stop(exit: SystemExit) -> bool:
    return exit.code in [exit_code(number) for number in STOP_SIGNALS]


def signal_when_parent_dies(signal_number: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal_number))


@contextlib.contextmanager
def failures_reported(prints: bool = True) -> Iterator[None]:
    closed_output.tolerate()
    redaction.protect_output()
    try:
        yield
    except KeyboardInterrupt:
        raise SystemExit(exit_code(signal.SIGINT)) from None
    except Exception as error:
        text = diagnosis.report(error)
        what = "check" if os.environ.get(CHECK_VARIABLE) else "job"
        if prints:
            print(f"The {what} failed. {text}", file=sys.stderr, flush=True)
        if not isinstance(error, FolderInUse):
            write_failure(text)
        raise SystemExit(1) from error


def write_failure(text: str) -> None:
    """Call this last: once the file exists, the toolkit stops uploading intermediate output."""
    # The cause has been printed, and a second error (a full disk, say) must not hide it.
    with contextlib.suppress(Exception):
        file = current_job().failure_file
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(redaction.scrub(text) + "\n", errors="replace")
