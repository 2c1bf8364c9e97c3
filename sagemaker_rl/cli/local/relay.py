"""Passes a child's output on, and drops it once nobody reads it.

Run as a program, this file is that relay.

Docker's client dies when its output is closed, which would end the container before it has saved.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator
from typing import IO


@contextlib.contextmanager
def to(descriptor: int) -> Iterator[IO[bytes] | None]:
    """Gives a pipe for children to write to.

    The relay is a process, so that it also outlives this one.
    """
    command = [sys.executable, "-I", "-S", __file__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=descriptor, start_new_session=True
    ) as relay:
        yield relay.stdin


if __name__ == "__main__":
    while chunk := os.read(0, 2**16):
        with contextlib.suppress(OSError):
            while chunk:
                chunk = chunk[os.write(1, chunk) :]
