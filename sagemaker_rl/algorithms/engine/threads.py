"""Gives the learner only as many threads as there are cores that others leave free.

Torch's threads spin while they wait for each other, so one that must share its core stalls all.
"""

from __future__ import annotations

import os
import time

import psutil
import torch

_LOOK_EVERY_S = 0.3


class ThreadGovernor:
    """Use it as a context around learning, while the job's own env runners wait."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._began: tuple[float, float] | None = None
        self._learning_s = 0.0
        self._available_s = 0.0

    def __enter__(self) -> None:
        if self._most > 1:
            self._began = _readings()

    def __exit__(self, *_: object) -> None:
        self._look()
        self._began = None

    def look_if_due(self) -> None:
        """For long stretches of learning."""
        if self._began and time.perf_counter() - self._began[0] >= _LOOK_EVERY_S:
            self._look()

    def _look(self) -> None:
        if self._began is None:
            return
        now = _readings()
        self._learning_s += now[0] - self._began[0]
        self._available_s += now[1] - self._began[1]
        self._began = now
        if self._learning_s >= _LOOK_EVERY_S:
            threads = threads_for(self._available_s / self._learning_s, self._most)
            if threads != torch.get_num_threads():
                torch.set_num_threads(threads)
            self._learning_s = self._available_s = 0.0


def threads_for(available_cores: float, most: int) -> int:
    """A core counts if we could have had most of it."""
    return max(1, min(most, int(available_cores + 0.35)))


def _readings() -> tuple[float, float]:
    """The time, and the seconds that our cores have spent idle or on this process."""
    by_core = psutil.cpu_times(percpu=True)
    ours = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(by_core))
    idle_s = sum(by_core[core].idle for core in ours if core < len(by_core))
    return time.perf_counter(), idle_s + time.process_time()
