"""Ends a worker whose env is stuck, and says where, so that whatever runs the worker can start it
again.
"""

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

_LOOK_EVERY_S = 0.5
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
        if (
            threading.current_thread() is not threading.main_thread()
        ):  # Then the process is not ours to end.
            yield
            return
        if self._thread.ident is None:
            self._thread.start()
        # Native code that holds the GIL would stop our thread too.
        faulthandler.dump_traceback_later(
            min(limit_s + 4 * _LOOK_EVERY_S, 1e8), file=_STANDARD_ERROR, exit=True
        )
        self._watched = (clock.awake_s(), limit_s, setting)
        try:
            yield
        finally:
            self._watched = None
            faulthandler.cancel_dump_traceback_later()

    def _watch(self) -> None:
        while True:
            if (watched := self._watched) and clock.awake_s() - watched[0] > watched[1]:
                self._give_up(*watched[1:])
            time.sleep(_LOOK_EVERY_S)

    def _give_up(self, limit_s: float, setting: str) -> None:
        stack = "".join(
            traceback.format_stack(
                sys._current_frames()[threading.main_thread().ident or 0], limit=15
            )
        )
        where = f" at {location}" if (location := diagnosis.user_location(stack)) else ""
        text = (
            f"The env has been stuck for {limit_s:g} s{where}. If it is only slow, raise "
            f"{setting}.\n\n"
            f"{stack}"
        )
        print(f"Error: {text}", file=sys.stderr, flush=True)
        self._report(text)
        os._exit(1)
