"""Confidence intervals, for evaluation in training and after it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence


def interval_of_mean(values: Sequence[float], distinct: int | None = None) -> list[float] | None:
    """Student's, at 95%. Values that come from only so many `distinct` episodes count as that many.

    One gives none.
    """
    count = len(values) if distinct is None else distinct
    if count < 2:
        return None
    from scipy.special import stdtrit

    standard_error = statistics.pstdev(values) / math.sqrt(count - 1)
    margin = float(stdtrit(count - 1, 0.975)) * standard_error
    return [statistics.fmean(values) - margin, statistics.fmean(values) + margin]
