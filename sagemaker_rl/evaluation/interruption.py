"""An evaluation that is stopped keeps its recording, and the episodes that it has finished."""

from __future__ import annotations

import signal
import sys
from collections.abc import Callable

from sagemaker_rl.evaluation.results import Evaluation
from sagemaker_rl.job.exit_codes import exit_code, stop_signals_to_hear


class Interrupted(KeyboardInterrupt):
    def __init__(self, evaluation: Evaluation | None) -> None:
        super().__init__()
        self.evaluation = evaluation
        """Of the episodes that the model had finished, if any."""


def until_stopped(evaluate: Callable[[], Evaluation]) -> tuple[Evaluation, int]:
    """For a process of our own, in which any stop signal is as Ctrl-C. Also gives the exit code."""
    received = [signal.SIGINT.value]

    def interrupt(number: int, _frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt

    previous = {number: signal.signal(number, interrupt) for number in stop_signals_to_hear()}
    try:
        return evaluate(), 0
    except KeyboardInterrupt as stop:
        if isinstance(stop, Interrupted) and stop.evaluation:
            return stop.evaluation, exit_code(received[-1])
        print("Interrupted before the model had finished an episode.", file=sys.stderr)
        raise SystemExit(exit_code(received[-1])) from None
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
