"""Leads file descriptors 1 and 2 through `relay.py`, which hides secrets in all that is written.

The relay is a process of its own. A thread would lose the last words of a crash, and would never
read from native code that holds the interpreter's lock.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import json
import os
import select
import socket
import subprocess
import sys
import termios
import tty
from collections.abc import Iterable
from pathlib import Path

_DRAIN_TIMEOUT_S = 5
_relay: socket.socket | None = None


def lead_through_relay(secrets: Iterable[str]) -> None:
    global _relay
    if _relay or not (sys.__stdout__ and sys.__stderr__):
        return
    # With one destination they share a channel, which keeps the order of their lines.
    groups = [(1, 2)] if os.path.sameopenfile(1, 2) else [(1,), (2,)]
    readers, writers = zip(*(_channel_like(group[0]) for group in groups), strict=True)
    _relay, its_end = socket.socketpair()
    _relay.setblocking(True)
    with its_end:
        subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.relay", *map(str, readers)],
            env={**os.environ, "PYTHONPATH": str(Path(__file__).parents[3])},
            stdin=its_end.fileno(),
            pass_fds=readers,
            start_new_session=True,
        )
    tell(secrets)
    for group, reader, writer in zip(groups, readers, writers, strict=True):
        for descriptor in group:
            os.dup2(writer, descriptor)
        os.close(reader)
        os.close(writer)
    for stream in (sys.__stdout__, sys.__stderr__):
        # Python remembers that a file had a position, and asks for it when the encoding changes.
        if stream.buffer:  # A script may have detached it.
            vars(stream.buffer)["tell"] = lambda: 0
    atexit.register(drain)


def _channel_like(descriptor: int) -> tuple[int, int]:
    """A terminal stays one, for the sake of progress bars and colours."""
    if not os.isatty(descriptor):
        return os.pipe()
    reader, writer = os.openpty()
    tty.setraw(writer)
    termios.tcsetwinsize(writer, termios.tcgetwinsize(descriptor))
    return reader, writer


def tell(secrets: Iterable[str]) -> None:
    if _relay:
        with contextlib.suppress(OSError):
            _relay.sendall(f"{json.dumps(list(secrets))}\n".encode())


def drain() -> None:
    """Waits until all that was written has arrived. A container's end would cut the relay off."""
    if _relay:
        with contextlib.suppress(OSError, ValueError, AttributeError):
            sys.stdout.flush()
            sys.stderr.flush()
        ctypes.CDLL(None).fflush(None)
        with contextlib.suppress(OSError, ValueError):
            _relay.sendall(b"\n")
            if select.select([_relay], [], [], _DRAIN_TIMEOUT_S)[0]:
                _relay.recv(1)
