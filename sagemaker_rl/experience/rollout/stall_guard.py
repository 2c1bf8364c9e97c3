"""Ends a worker whose env is stuck, and says where, so that it can be started again."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator

from sagemaker_rl.job import clock, diagnosis
from sagemaker_rl.job.secrecy import descriptors

_POLL_S = 0.5
_STANDARD_ERROR = 2
"""An env may have replaced `sys.stderr` with something that is no file."""


class StallGuard:
    def __init__(self, report: Callable[[str], None]) -> None:
        self._report = report
        self._watched: tuple[float, float, str] | None = None
        """Since when, for how long at most, and the setting that says so."""
        self._thread = threading.Thread(target=self._watch, name="stall guard", daemon=True)

    @contextlib.contextmanager
    def at_most(self, limit_s: float, setting: str) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield  # The process is not ours to end.
            return
        if self._thread.ident is None:
            self._thread.start()
        # Native code that holds the GIL would stop our thread too.
        last_resort_s = min(limit_s + 4 * _POLL_S, 1e8)
        faulthandler.dump_traceback_later(last_resort_s, file=_STANDARD_ERROR, exit=True)
        self._watched = (clock.awake_s(), limit_s, setting)
        try:
            yield
        finally:
            self._watched = None
            faulthandler.cancel_dump_traceback_later()

    def _watch(self) -> None:
        while True:
            if watched := self._watched:
                since, limit_s, setting = watched
                if clock.awake_s() - since > limit_s:
                    self._give_up(limit_s, setting)
            time.sleep(_POLL_S)

    def _give_up(self, limit_s: float, setting: str) -> None:
        frame = sys._current_frames()[threading.main_thread().ident or 0]
        stack = "".join(traceback.format_stack(frame, limit=15))
        location = diagnosis.user_location(stack)
        where = f" at {location}" if location else ""
        text = (
            f"The env has been stuck for {limit_s:g} s{where}. If it is only slow, raise "
            f"{setting}.\n\n"
            f"{stack}"
        )
        print(f"Error: {text}", file=sys.stderr, flush=True)
        self._report(text)
        descriptors.drain()
        os._exit(1)
