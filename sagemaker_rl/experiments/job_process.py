"""Runs the job of `train` in a process of its own, and passes output and signals between the two.

A job changes signal handlers, variables, logging and registries, and a caller must keep its own.
"""

from __future__ import annotations

import codecs
import contextlib
import json
import os
import selectors
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import IO

from sagemaker_rl.job.exit_codes import STOP_SIGNALS
from sagemaker_rl.job.log import PROGRESS_LINE_VARIABLE

_PROGRAM = "import sys; from sagemaker_rl.experiments.child import main; main(int(sys.argv[1]))"
_POLL_S = 0.2


@dataclass(frozen=True)
class Ending:
    exit_code: int
    text: str = ""
    """Why it failed, if it could say."""
    is_mistake: bool = False


def run(request: bytes, variables: Mapping[str, str]) -> Ending:
    is_terminal = sys.stdout is sys.__stdout__ and sys.stdout is not None and sys.stdout.isatty()
    variables = {**variables, "PYTHONPATH": _search_path(), "PYTHONIOENCODING": "utf-8"}
    if "ipykernel" in sys.modules:
        variables[PROGRESS_LINE_VARIABLE] = "1"
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as failure:
        given.write(request)
        given.seek(0)
        # In a session of its own, so that it gets each signal once, from us.
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", _PROGRAM, str(failure.fileno())],
            env=variables,
            stdin=given,
            stdout=None if is_terminal else subprocess.PIPE,
            stderr=None if is_terminal else subprocess.STDOUT,
            pass_fds=[failure.fileno()],
            start_new_session=True,
        )
        with _signals_passed_to(process), process:
            try:
                if process.stdout:
                    _relay(process.stdout, process)
                process.wait()
            finally:
                process.terminate()  # If something broke our wait off, the job saves and ends.
        failure.seek(0)
        return Ending(process.returncode, **json.loads(failure.read() or b"{}"))


def _search_path() -> str:
    """The job and Ray's workers must find the modules that the caller finds."""
    installed = tuple(os.path.join(prefix, "lib") for prefix in (sys.prefix, sys.base_prefix))
    entries = [os.path.abspath(entry) for entry in sys.path]
    return os.pathsep.join(entry for entry in entries if not entry.startswith(installed))


@contextlib.contextmanager
def _signals_passed_to(process: subprocess.Popen[bytes]) -> Iterator[None]:
    """Ctrl-C stops only the job. Another signal is the caller's too, once the job has saved."""
    received: set[int] = set()

    def pass_on(number: int, _frame: object) -> None:
        received.add(number)
        process.send_signal(number)

    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in STOP_SIGNALS:
            # None is a handler of native code, which Python could not put back.
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                previous[number] = signal.signal(number, pass_on)
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for other in received - {signal.SIGINT}:
            signal.raise_signal(other)


def _relay(output: IO[bytes], process: subprocess.Popen[bytes]) -> None:
    """A line that begins with a carriage return shows progress, and the next such replaces it."""
    shown_width = 0
    for line in _lines(output, process):
        if line.startswith("\r"):
            text = line.ljust(shown_width)
            shown_width = len(line)
        else:
            text = f"\n{line}\n" if shown_width else f"{line}\n"
            shown_width = 0
        # A closed terminal or pipe must not keep the job from saving.
        with contextlib.suppress(OSError, UnicodeEncodeError):
            print(text, end="", flush=True)


def _lines(output: IO[bytes], process: subprocess.Popen[bytes]) -> Iterator[str]:
    """Until the job ends, even if a process that an env has started still holds the pipe."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    rest = ""
    with selectors.DefaultSelector() as selector:
        selector.register(output, selectors.EVENT_READ)
        while True:
            has_ended = process.poll() is not None
            if selector.select(0 if has_ended else _POLL_S):
                chunk = os.read(output.fileno(), 2**16)
                *lines, rest = (rest + decoder.decode(chunk)).split("\n")
                yield from lines
                has_ended |= not chunk
            if has_ended:
                break
    if rest:
        yield rest
