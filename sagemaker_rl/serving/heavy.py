"""Makes a heavy request's answer away from the event loop, a piece at a time."""

from __future__ import annotations

import asyncio
import enum
import os
import signal
import socket
import struct
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import NamedTuple, NoReturn

import orjson

from sagemaker_rl.errors import InputError
from sagemaker_rl.job.exit_codes import STOP_SIGNALS, signal_when_parent_dies
from sagemaker_rl.serving import responses
from sagemaker_rl.serving.negotiation import Writer
from sagemaker_rl.serving.query import Query

_HEAD = struct.Struct("!BQ")


class Kind(enum.IntEnum):
    COUNTS = 0
    """The observations, and those out of bounds, as JSON."""
    MORE = 1
    LAST = 2
    REFUSAL = 3


class Piece(NamedTuple):
    kind: Kind
    content: bytes


class _Unwanted(Exception):
    pass


def pieces_of(
    read: Callable[[], Query], write: Writer, is_wanted: Callable[[], bool]
) -> Iterator[Piece]:
    """The first piece is the counts or a refusal, and all checks come before it.

    A refusal is text, since an exception would keep all that the body had grown into.
    """

    def check_is_wanted() -> None:
        if not is_wanted():
            raise _Unwanted

    try:
        query = read()
        query.before_each_piece = check_is_wanted
        if query.has_too_much_state:
            contents = responses.write_in_pieces(write, query)
        else:
            contents = iter([write(query, query.answer())])
        content = next(contents)
        counts = [len(query.columns[0]), query.count_out_of_bounds()]
    except InputError as error:
        refusal = str(error)
    else:
        yield Piece(Kind.COUNTS, orjson.dumps(counts))
        for later in contents:
            yield Piece(Kind.MORE, content)
            content = later
        yield Piece(Kind.LAST, content)
        return
    yield Piece(Kind.REFUSAL, refusal.encode(errors="replace"))


class InThread:
    def __init__(self, pieces: Iterator[Piece], thread: Executor) -> None:
        self._pieces = pieces
        self._thread = thread

    async def next(self) -> Piece:
        return await asyncio.wrap_future(self._thread.submit(self._pieces.__next__))

    def close(self) -> None:
        """The pieces end by themselves once they are not wanted."""


class InProcess:
    """For a large body. A thread could neither stop parsing it, nor give all the memory back."""

    def __init__(self, pieces: Iterator[Piece], thread: Executor) -> None:
        self._pieces = pieces
        self._thread = thread
        self._pid = 0
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def next(self) -> Piece:
        if self._streams is None:
            # A thread that was in the middle of the graph would leave its lock held in the fork.
            await asyncio.wrap_future(self._thread.submit(int))
            ours, theirs = socket.socketpair()
            with theirs:
                self._pid = os.fork()
                if not self._pid:
                    self._produce(theirs)
            self._streams = await asyncio.open_connection(sock=ours)
        reader = self._streams[0]
        kind, size = _HEAD.unpack(await reader.readexactly(_HEAD.size))
        return Piece(Kind(kind), await reader.readexactly(size))

    def close(self) -> None:
        if self._streams:
            self._streams[1].close()
        if self._pid:
            os.kill(self._pid, signal.SIGKILL)
            self._thread.submit(os.waitpid, self._pid, 0)

    def _produce(self, parent: socket.socket) -> NoReturn:
        try:
            signal_when_parent_dies(signal.SIGKILL)
            signal.set_wakeup_fd(-1)
            for number in STOP_SIGNALS:
                signal.signal(number, signal.SIG_IGN)
            # Or the server's connections would stay open for as long as we run.
            os.closerange(3, parent.fileno())
            os.closerange(parent.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
            for kind, content in self._pieces:
                parent.sendall(_HEAD.pack(kind, len(content)))
                parent.sendall(content)
        except Exception:
            traceback.print_exc()
        finally:
            os._exit(0)
