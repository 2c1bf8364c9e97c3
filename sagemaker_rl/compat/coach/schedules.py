"""From Coach's schedules to our lists of [step, value]."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from sagemaker_rl.compat.coach.parameters import kind
from sagemaker_rl.errors import UserError

Points = list[list[float]]
_POINTS_ON_A_CURVE = 20
_NEARLY_ZERO = 1e-3


def points_of(schedule: Any, delay: int = 0, factor: float = 1.0) -> Points:
    """`delay` is the heat-up, in which Coach's schedules stand still."""
    points = [[int(step) + delay, value * factor] for step, value in _points(schedule)]
    rising = {0: points[0][1]} | {step: value for step, value in points if step > 0}
    if len(rising) == 1:
        rising[1] = rising[0]
    return [[step, value] for step, value in sorted(rising.items())]


def _points(schedule: Any) -> Points:
    name = kind(schedule)
    if name == "ConstantSchedule":
        return [[0, schedule.initial_value]]
    if name == "LinearSchedule":
        return [[0, schedule.initial_value], [schedule.decay_steps, schedule.final_value]]
    if name == "ExponentialSchedule":
        return _on_a_curve(schedule.initial_value, schedule.final_value, schedule.decay_coefficient)
    if name != "PieceWiseSchedule":
        raise UserError(f"The preset's schedule {schedule!r} must be one of Coach's own.")
    points: Points = []
    start = 0
    for piece, duration in schedule.schedules:
        own = _points(piece)
        points += [[start + step, value] for step, value in own if step < duration.num_steps]
        start += duration.num_steps
        points.append([start - 1, _value_at(own, duration.num_steps - 1)])
    return points


def _on_a_curve(initial: float, final: float, decay: float) -> Points:
    if not 0 < decay < 1 or final >= initial:
        return [[0, initial]]
    end = math.log(max(final / initial, _NEARLY_ZERO)) / math.log(decay)
    steps = [end * index / _POINTS_ON_A_CURVE for index in range(_POINTS_ON_A_CURVE + 1)]
    return [[step, initial * decay**step] for step in steps]


def _value_at(points: Points, step: float) -> float:
    steps, values = np.transpose(points)
    return float(np.interp(step, steps, values))
