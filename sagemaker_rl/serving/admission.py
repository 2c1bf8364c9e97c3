"""Bounds the work that one process has in flight.

Heavy requests take turns. The server has a worker for each CPU, so more at once would only hold
more memory, and keep /ping waiting.
"""

from __future__ import annotations

import asyncio
import collections
import contextlib
import ctypes
import platform
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor

from starlette.exceptions import HTTPException

from sagemaker_rl.serving.query import MEGABYTE

LONGEST_WAIT_S = 20.0
"""SageMaker gives a request 60 s, and one that waits has yet to be read and answered."""
_BODY_BYTES = 32 * MEGABYTE
_MAX_WAITING = 128


def busy() -> HTTPException:
    return HTTPException(
        503, "The server has too much work. Try again shortly.", {"Retry-After": "5"}
    )


class Admission:
    def __init__(self, max_body_bytes: int) -> None:
        self.thread = ThreadPoolExecutor(1, thread_name_prefix="heavy")
        self._free_bytes = max(_BODY_BYTES, max_body_bytes)
        self._waiting: collections.deque[tuple[int, asyncio.Future[None]]] = collections.deque()
        self._turn = asyncio.Lock()
        is_glibc = platform.libc_ver()[0] == "glibc"
        self._trim = ctypes.CDLL(None).malloc_trim if is_glibc else None

    @contextlib.asynccontextmanager
    async def room_for(self, size: int, deadline: float) -> AsyncIterator[None]:
        """Bodies that have no room yet stay unread, in the network's buffers."""
        if len(self._waiting) >= _MAX_WAITING:
            raise busy()
        entry = (size, asyncio.get_running_loop().create_future())
        self._waiting.append(entry)
        self._admit()
        try:
            if not entry[1].done():
                await asyncio.wait([entry[1]], timeout=deadline - entry[1].get_loop().time())
            if not entry[1].done():
                raise busy()
            yield
        finally:
            if entry[1].done():
                self._free_bytes += size
            else:
                self._waiting.remove(entry)
            self._admit()
            if size > MEGABYTE and self._trim:
                # Or glibc would keep the freed memory of a large request.
                self.thread.submit(self._trim, 0)

    @contextlib.asynccontextmanager
    async def turn(self, deadline: float | None) -> AsyncIterator[None]:
        """One request at a time holds what its body has grown into."""
        try:
            async with asyncio.timeout_at(deadline):
                await self._turn.acquire()
        except TimeoutError:
            raise busy() from None
        try:
            yield
        finally:
            self._turn.release()

    def _admit(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._free_bytes:
            size, admitted = self._waiting.popleft()
            self._free_bytes -= size
            admitted.set_result(None)
