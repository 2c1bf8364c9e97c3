"""Ends connections whose client has stalled. uvicorn itself times out only idle ones."""

from __future__ import annotations

import asyncio

import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

PATIENCE_S = 10
TIMED_OUT = "sagemaker_rl.timed_out"
"""Set in a request's scope, so that it is counted under the status that it got."""
_LEAST_BYTES_PER_S = 1000
_MAX_HEADER_BYTES = 2**19
"""More than one read brings, since the end of the headers may come with some of the body."""


class WatchedConnection(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._is_in_request = False
        self._cycle_before = None
        self._header_bytes = 0
        self._new_bytes = 0
        self._unsent_bytes = 0
        self._stalled_s = 0
        self._timer = self.loop.call_later(1, self._look)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._new_bytes += len(data)
        super().data_received(data)
        if self._is_in_request and self.cycle is self._cycle_before:
            self._header_bytes += len(data)
            if self._header_bytes > _MAX_HEADER_BYTES:
                self._end(b"431 Request Header Fields Too Large", "The headers are too large.")

    def on_message_begin(self) -> None:
        self._is_in_request = True
        self._cycle_before = self.cycle  # type: ignore[assignment]
        self._header_bytes = self._stalled_s = 0
        super().on_message_begin()

    def on_message_complete(self) -> None:
        self._is_in_request = False
        super().on_message_complete()

    def _look(self) -> None:
        self._timer = self.loop.call_later(1, self._look)
        unsent = self.transport.get_write_buffer_size()
        moved = self._new_bytes + abs(self._unsent_bytes - unsent)
        self._new_bytes = 0
        self._unsent_bytes = unsent
        is_silent = self.cycle is None and not self._is_in_request
        is_stalled = (unsent or is_silent or self._owes_bytes()) and moved < _LEAST_BYTES_PER_S
        self._stalled_s = self._stalled_s + 1 if is_stalled else 0
        if self._stalled_s < (self.timeout_keep_alive if is_silent else PATIENCE_S):
            return
        if unsent or is_silent:
            self.transport.abort()
        else:
            self.scope[TIMED_OUT] = True  # type: ignore[literal-required]
            self._end(b"408 Request Timeout", f"The request stalled for {PATIENCE_S} s.")

    def _owes_bytes(self) -> bool:
        """Not while it is we who keep the client waiting."""
        is_asking = self.cycle is not None and self.cycle.waiting_for_100_continue
        return self._is_in_request and not self.flow.read_paused and not is_asking

    def _end(self, status: bytes, message: str) -> None:
        if self.transport.is_closing():
            return
        if self.cycle is self._cycle_before or not self.cycle.response_started:
            body = orjson.dumps({"error": message})
            headers = b"content-type: application/json\r\nconnection: close\r\n"
            self.transport.write(
                b"HTTP/1.1 %s\r\n%scontent-length: %d\r\n\r\n%s"
                % (status, headers, len(body), body)
            )
        self.transport.close()
