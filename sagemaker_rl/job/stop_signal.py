"""Turns SIGTERM, SIGHUP and Ctrl-C into a request to save and stop."""

from __future__ import annotations

import contextlib
import math
import os
import signal
import threading
import time
from types import FrameType

from sagemaker_rl.job.exit_codes import exit_code, stop_signals_to_hear

_STANDARD_ERROR = 2
GRACE_S = 120.0
"""SageMaker kills a job this long after SIGTERM."""
_REPEAT_S = 2.0
"""The same signal may arrive twice, once directly and once forwarded."""


class StopSignal:
    def __init__(self) -> None:
        self.number: int | None = None
        self._received_at = 0.0
        self._previous: dict[int, object] = {}

    def listen(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in stop_signals_to_hear():
                self._previous.setdefault(number, signal.signal(number, self._receive))

    def stop_listening(self) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)  # type: ignore[arg-type]
        self._previous = {}

    def is_received(self) -> bool:
        return self.number is not None

    @property
    def seconds_left(self) -> float:
        if self.number is None:
            return math.inf
        return GRACE_S - (time.monotonic() - self._received_at)

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        if self.number is None:
            self.number = number
            self._received_at = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - self._received_at > _REPEAT_S:
            # Not `print`, which this signal may have interrupted.
            with contextlib.suppress(OSError):
                os.write(
                    _STANDARD_ERROR,
                    b"Exiting without waiting for the model. The same command again resumes.\n",
                )
            raise SystemExit(exit_code(number))
