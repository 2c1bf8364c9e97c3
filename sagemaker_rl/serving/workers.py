"""The server's worker processes. They are forked, so each has the model that the parent read."""

from __future__ import annotations

import multiprocessing
import multiprocessing.connection
import os
import signal
import sys
import time
from collections.abc import Callable
from multiprocessing.process import BaseProcess
from typing import NoReturn

from sagemaker_rl.errors import SageMakerRLError
from sagemaker_rl.job.exit_codes import STOP_SIGNALS, signal_when_parent_dies
from sagemaker_rl.job.log import warn

GRACE_S = 25
"""SageMaker kills the server 30 s after SIGTERM."""
_SHORT_LIFE_S = 5.0
_MAX_SHORT_LIVES = 5


class Workers:
    def __init__(
        self, count: int, run: Callable[[int], None], on_death: Callable[[], None]
    ) -> None:
        self._run = run
        self._on_death = on_death
        self._count = count
        self._processes: dict[int, BaseProcess] = {}
        self._started_at: dict[int, float] = {}
        self._short_lives = [0] * count

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        for process in self._processes.values():
            process.terminate()
        deadline = time.monotonic() + GRACE_S + 2
        for process in self._processes.values():
            process.join(max(0, deadline - time.monotonic()))
            process.kill()

    def keep_alive(self) -> NoReturn:
        for index in range(self._count):
            self._start(index)
        while True:
            sentinels = {process.sentinel: index for index, process in self._processes.items()}
            for sentinel in multiprocessing.connection.wait(list(sentinels)):
                self._replace(sentinels[sentinel])  # type: ignore[index]

    def _start(self, index: int) -> None:
        context = multiprocessing.get_context("fork")
        process = context.Process(target=self._work, args=(index, os.getpid()))
        process.start()
        self._processes[index] = process
        self._started_at[index] = time.monotonic()

    def _work(self, index: int, parent: int) -> None:
        signal_when_parent_dies(signal.SIGTERM)
        if os.getppid() == parent:
            self._run(index)

    def _replace(self, index: int) -> None:
        process = self._processes[index]
        process.join()
        code = process.exitcode or 0
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        self._on_death()
        is_short = time.monotonic() - self._started_at[index] < _SHORT_LIFE_S
        self._short_lives[index] = self._short_lives[index] + 1 if is_short else 0
        # The others would keep /ping healthy, and hide it.
        if self._short_lives[index] > _MAX_SHORT_LIVES:
            raise SageMakerRLError(f"A worker keeps dying as it starts. The last one {how}.")
        warn(f"the worker {process.pid} {how}. A new one takes its place.", sys.stderr)
        self._start(index)
