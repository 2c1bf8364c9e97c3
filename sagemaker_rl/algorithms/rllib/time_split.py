"""How much of an iteration went to sampling and to learning.

RLlib reports only a moving average for each call.
"""

from __future__ import annotations

import contextlib
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ray.rllib.utils import metrics as names

_PARTS = {
    "sampling_s": (
        names.ENV_RUNNER_SAMPLING_TIMER,
        names.REPLAY_BUFFER_ADD_DATA_TIMER,
        names.SAMPLE_TIMER,
    ),
    "learning_s": (
        *(names.LEARNER_UPDATE_TIMER, names.SYNCH_WORKER_WEIGHTS_TIMER),
        *(names.REPLAY_BUFFER_SAMPLE_TIMER, names.REPLAY_BUFFER_UPDATE_PRIOS_TIMER),
    ),
}


class TimeSplit:
    def __init__(self, algorithm: Any) -> None:
        self._seconds: dict[Any, float] = defaultdict(float)
        self._log_time = algorithm.metrics.log_time
        algorithm.metrics.log_time = self._timed

    def take(self, summed_timers: Mapping[str, float]) -> dict[str, float]:
        """Since the last call. The fast path sums its timers itself."""
        self._seconds |= {
            name: seconds for name, seconds in summed_timers.items() if name not in self._seconds
        }
        parts = {
            part: sum(self._seconds[name] for name in timers) for part, timers in _PARTS.items()
        }
        self._seconds.clear()
        return parts

    @contextlib.contextmanager
    def _timed(self, key: Any, **options: Any) -> Iterator[None]:
        started = time.perf_counter()
        try:
            with self._log_time(key, **options):
                yield
        finally:
            self._seconds[key[-1]] += time.perf_counter() - started
