"""Gives an env that changes the working folder its own, while the process keeps the one it had."""

from __future__ import annotations

import os


class WorkingFolder:
    """A context manager, for each call of the env."""

    def __init__(self) -> None:
        self.path: str | None = None
        """None unless the env has moved."""
        self._outside = ""
        self._depth = 0

    def __enter__(self) -> None:
        self._depth += 1
        if self._depth == 1:
            self._outside = os.getcwd()
            if self.path:
                os.chdir(self.path)

    def __exit__(self, *_: object) -> None:
        self._depth -= 1
        if self._depth:
            return
        try:
            inside = os.getcwd()
        except FileNotFoundError:  # The env has removed its scratch folder.
            inside = None
        self.path = None if inside == self._outside else inside
        if inside != self._outside:
            os.chdir(self._outside)
