"""Sees to it that no process and no scratch file outlives its job, even one that was killed.

The job marks the processes that it starts with a variable, which their own children inherit. Run as
a program, this file waits for the job's end of a pipe to close, and then cleans up.
"""

from __future__ import annotations

import contextlib
import os
import secrets
import shutil
import subprocess
import sys

import psutil

_MARK_VARIABLE = "SAGEMAKER_RL_JOB_MARK"
_EXIT_WAIT_S = 5


class Janitor:
    def __init__(self, scratch_dir: str) -> None:
        mark = secrets.token_hex(16)
        self._process = subprocess.Popen(
            [sys.executable, "-P", __file__, mark, scratch_dir],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        os.environ[_MARK_VARIABLE] = mark
        # Ray's workers would otherwise write their title over their variables.
        os.environ["SPT_NOENV"] = "1"

    def clean_up(self) -> None:
        os.environ.pop(_MARK_VARIABLE, None)
        self._process.communicate(b"\n")


def _end_marked_processes(mark: str) -> None:
    for _ in range(5):  # A process may start another while we look.
        marked = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get(_MARK_VARIABLE) == mark:
                    process.kill()
                    marked.append(process)
        if not marked:
            return
        psutil.wait_procs(marked, timeout=_EXIT_WAIT_S / 25)


if __name__ == "__main__":
    sys.stdin.readline()
    _end_marked_processes(sys.argv[1])
    shutil.rmtree(sys.argv[2], ignore_errors=True)
