"""Tells how far a long evaluation has come."""

from __future__ import annotations

import datetime
import sys
import time

_EVERY_S = 5.0


class Progress:
    """On standard error, since standard output holds the result."""

    def __init__(self, episodes: int, has_baseline: bool = False) -> None:
        self._what = "episodes of the model and the baseline" if has_baseline else "episodes"
        self._total = episodes
        self._played = 0
        self._began_at = self._said_at = time.monotonic()

    def count_episode(self) -> None:
        self._played += 1
        now = time.monotonic()
        if now - self._said_at >= _EVERY_S and self._played < self._total:
            self._said_at = now
            left_s = (now - self._began_at) * (self._total / self._played - 1)
            left = datetime.timedelta(seconds=round(left_s))
            count = f"{self._played:,} of {self._total:,} {self._what}"
            print(f"Played {count}, with about {left} left.", file=sys.stderr, flush=True)
