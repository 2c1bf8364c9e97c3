"""Ends a call that takes too long, and says where it was stuck."""

from __future__ import annotations

import contextlib
import signal
import threading
import traceback
from collections.abc import Iterator
from types import FrameType

from sagemaker_rl.errors import TrainingFault
from sagemaker_rl.job import clock, diagnosis


@contextlib.contextmanager
def deadline(what: str, seconds: float) -> Iterator[None]:
    ends_at = clock.awake_s() + seconds

    def expire(_signal: int, frame: FrameType | None) -> None:
        if (left_s := ends_at - clock.awake_s()) > 0:  # The process was frozen meanwhile.
            signal.setitimer(signal.ITIMER_REAL, max(left_s, 0.01))
            return
        stack = "".join(traceback.format_stack(frame, limit=15))
        location = diagnosis.user_location(stack)
        raise _Expired(
            f"{what} took more than {seconds:g} s{f' (at {location})' if location else ''}.\n\n"
            f"{stack}"
        )

    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGALRM, expire)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))
    try:
        yield
    except _Expired as expired:
        raise TrainingFault(str(expired)) from None
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


class _Expired(BaseException):
    """Not an `Exception`, so that an env's own retry loop cannot swallow it."""
