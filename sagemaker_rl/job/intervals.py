"""Confidence intervals, for evaluation in training and after it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Sequence


def interval_of_mean(values: Sequence[float]) -> list[float] | None:
    """Student's, at 95%. One value gives none."""
    if len(values) < 2:
        return None
    from scipy.special import stdtrit

    standard_error = statistics.stdev(values) / math.sqrt(len(values))
    margin = float(stdtrit(len(values) - 1, 0.975)) * standard_error
    return [statistics.fmean(values) - margin, statistics.fmean(values) + margin]
