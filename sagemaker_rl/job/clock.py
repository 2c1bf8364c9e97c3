"""A clock for deadlines. It stands still while this process does, as under Ctrl-Z."""

from __future__ import annotations

import threading
import time

_TICK_S = 0.25
_LONGEST_GAP_S = 1.0

_lock = threading.RLock()
_awake_s = 0.0
_ticked_at = time.monotonic()
_ticker: threading.Thread | None = None


def awake_s() -> float:
    """Use it as `time.monotonic`, for a timeout that a pause must not use up."""
    global _awake_s, _ticked_at, _ticker
    with _lock:
        if _ticker is None or not _ticker.is_alive():
            _ticker = threading.Thread(target=_keep_ticking, name="clock", daemon=True)
            _ticker.start()
        now = time.monotonic()
        _awake_s += min(now - _ticked_at, _LONGEST_GAP_S)
        _ticked_at = now
        return _awake_s


def _keep_ticking() -> None:
    while True:
        time.sleep(_TICK_S)
        awake_s()
