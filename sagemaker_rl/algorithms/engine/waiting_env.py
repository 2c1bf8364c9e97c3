"""Notices an env that mostly waits, such as one that calls a simulator over the network."""

from __future__ import annotations

import time

import psutil

_ENOUGH_S = 2.0
_BUSY_SHARE = 0.3
ADVICE = (
    "The env spends most of each step waiting. To let several copies wait at once, set "
    "`gym_env_vectorize_mode` to async and `num_envs_per_env_runner` to 16, say."
)


class WaitingEnvDetector:
    """Use it as a context around sampling."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._totals = [0.0, 0.0, 0.0]

    @property
    def has_seen_enough(self) -> bool:
        return self._totals[0] >= _ENOUGH_S

    def env_waits(self, steps: int) -> bool:
        """A process that only shares a busy core does not give that core up of its own accord."""
        wall_s, cpu_s, sleeps = self._totals
        return cpu_s < _BUSY_SHARE * wall_s and sleeps >= steps / 2

    def __enter__(self) -> None:
        self._began = self._readings()

    def __exit__(self, *_: object) -> None:
        for index, (before, now) in enumerate(zip(self._began, self._readings(), strict=True)):
            self._totals[index] += now - before

    def _readings(self) -> tuple[float, float, float]:
        return time.perf_counter(), time.thread_time(), self._process.num_ctx_switches().voluntary
