"""The program that copies a process's output to descriptors 1 and 2, with the secrets hidden.

Its arguments are the descriptors to read. Its standard input is a socket, on which a line is either
a JSON list of secrets, or empty and asks for an answer once all earlier output is written.
"""

from __future__ import annotations

import contextlib
import json
import os
import select
import signal
import sys
import termios
import time
from dataclasses import dataclass

from sagemaker_rl.job.secrecy import redaction

_CONTROL = 0
_HOLD_S = 0.05
"""How long the start of a line waits for its end. C++ writes a line in pieces."""
_CHUNK_BYTES = 2**16


@dataclass
class _Channel:
    source: int
    target: int
    held: bytes = b""
    due_at: float | None = None
    is_open: bool = True

    def read(self) -> None:
        with contextlib.suppress(termios.error):  # The window may have a new size.
            termios.tcsetwinsize(self.source, termios.tcgetwinsize(self.target))
        room = len(self.held) + _CHUNK_BYTES
        while self.is_open and len(self.held) < room and _is_ready(self.source):
            chunk = _read(self.source)
            self.is_open = bool(chunk)
            self.held += chunk
            self.due_at = self.due_at or time.monotonic() + _HOLD_S

    def write(self, everything: bool) -> None:
        is_due = self.due_at and time.monotonic() >= self.due_at
        if everything or not self.is_open:
            end = len(self.held)
        elif is_due:
            # A program's buffer may have filled up in the middle of a secret.
            end = len(os.fsencode(redaction.before_unfinished_secret(os.fsdecode(self.held))))
        elif not (end := self.held.rfind(b"\n") + 1):
            return
        content = os.fsencode(redaction.scrub(os.fsdecode(self.held[:end])))
        self.held = self.held[end:]
        # With nobody to read it, the output is dropped, so that the job goes on and saves.
        with contextlib.suppress(OSError):
            while content:
                select.select([], [self.target], [])
                content = content[os.write(self.target, content) :]
        self.due_at = time.monotonic() + _HOLD_S if self.held and not is_due else None


def _is_ready(descriptor: int) -> bool:
    return bool(select.select([descriptor], [], [], 0)[0])


def _read(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, _CHUNK_BYTES)
    except OSError:  # This is how a terminal ends.
        return b""


def _main(sources: list[int]) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)  # A job still prints while it saves.
    channels = [_Channel(source, target) for target, source in enumerate(sources, 1)]
    control = [_CONTROL]
    unread = b""
    requests = 0
    while channels := [channel for channel in channels if channel.is_open]:
        timeout_s = _HOLD_S if any(channel.due_at for channel in channels) else None
        watched = [*control, *(channel.source for channel in channels)]
        select.select(watched, [], [], 0 if requests else timeout_s)
        # Output comes before a request to drain it, and a secret before the output that holds it.
        answers, requests = requests, 0
        for channel in channels:
            channel.read()
        while control and _is_ready(_CONTROL):
            if not (chunk := _read(_CONTROL)):
                control = []
            *lines, unread = (unread + chunk).split(b"\n")
            requests += lines.count(b"")
            for line in filter(None, lines):
                with contextlib.suppress(ValueError):  # Its writer was killed halfway.
                    redaction.hide(json.loads(line))
        for channel in channels:
            channel.write(everything=bool(answers))
        with contextlib.suppress(OSError):
            os.write(_CONTROL, b"\n" * answers)


if __name__ == "__main__":
    _main(list(map(int, sys.argv[1:])))
