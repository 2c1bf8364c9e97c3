"""Prints a benchmark's figures beside their targets."""

from __future__ import annotations

import math
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMMAND = Path(sys.executable).with_name("sagemaker-rl")


class Report:
    def __init__(self) -> None:
        self._has_missed = False

    def add(
        self,
        name: str,
        value: float,
        detail: str,
        at_least: float = -math.inf,
        at_most: float = math.inf,
    ) -> None:
        is_met = at_least <= value <= at_most
        self._has_missed |= not is_met
        limits = [
            f"{word} {limit:g}"
            for word, limit in (("at least", at_least), ("at most", at_most))
            if math.isfinite(limit)
        ]
        verdict = (
            f" Target {' and '.join(limits)}: {'met' if is_met else 'MISSED'}." if limits else ""
        )
        print(f"{name}: {value:.3f} ({detail}).{verdict}", flush=True)

    def finish(self) -> None:
        sys.exit(1 if self._has_missed else 0)
