"""Lines for the job's log."""

from __future__ import annotations

from typing import TextIO

PROGRESS_LINE_VARIABLE = "SAGEMAKER_RL_PROGRESS_LINE"
"""Asks for progress as lines that begin with a carriage return, which a notebook shows as one."""


def warn(message: str, file: TextIO | None = None) -> None:
    """Prints a warning at once, by default to standard output."""
    print(f"Warning: {message}", file=file, flush=True)
