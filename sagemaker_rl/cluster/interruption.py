"""Breaks off a trial's iteration at a point where its state is whole, so that it can be saved."""

from __future__ import annotations

import contextlib
import inspect
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from types import FrameType

import ray

from sagemaker_rl.cluster import heartbeat

_GRACE_S = 3.0
"""How long an iteration may go on to its natural end."""
_RAYS_WAITS = [inspect.unwrap(function).__code__ for function in (ray.get, ray.wait)]

_requested_at: float | None = None
_allowed = False


def listen() -> None:
    """Call this from the trial's main thread."""
    signal.signal(signal.SIGUSR1, _break_if_waiting)
    heartbeat.on_stop_request = _on_stop_request


def is_requested() -> bool:
    return _requested_at is not None


@contextlib.contextmanager
def allowed() -> Iterator[None]:
    """The block may end in `KeyboardInterrupt`, which alone gets through RLlib's handlers."""
    global _allowed
    _allowed = True
    try:
        yield
    finally:
        _allowed = False


def safe_point() -> None:
    global _allowed
    if (
        _requested_at is None
        or not _allowed
        or threading.current_thread() is not threading.main_thread()
    ):
        return
    if time.monotonic() - _requested_at > _GRACE_S:
        _allowed = False
        raise KeyboardInterrupt


def _on_stop_request() -> None:
    global _requested_at
    _requested_at = _requested_at or time.monotonic()
    if _allowed:
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR1)


def _break_if_waiting(_signal: int, frame: FrameType | None) -> None:
    callers = [caller.f_code for caller, _ in traceback.walk_stack(frame)]
    if heartbeat.env_call_started is not None or any(wait in callers for wait in _RAYS_WAITS):
        safe_point()
