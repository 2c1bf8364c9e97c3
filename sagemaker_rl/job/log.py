"""Lines for the job's log."""

from __future__ import annotations

from typing import TextIO


def warn(message: str, file: TextIO | None = None) -> None:
    """Prints a warning at once, by default to standard output."""
    print(f"Warning: {message}", file=file, flush=True)
