"""POST /invocations. It speaks plain ASGI, since a request object costs as much as a policy."""

from __future__ import annotations

import asyncio
import contextlib
import datetime
import functools
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass

import orjson
from starlette.exceptions import HTTPException
from starlette.types import Message, Receive, Scope, Send

from sagemaker_rl.errors import InputError
from sagemaker_rl.model.loading import Model
from sagemaker_rl.serving import admission, heavy, responses
from sagemaker_rl.serving.batching import Batcher
from sagemaker_rl.serving.connection import TIMED_OUT
from sagemaker_rl.serving.metrics import CLIENT_GONE, Metrics
from sagemaker_rl.serving.negotiation import Terms, negotiate
from sagemaker_rl.serving.query import MEGABYTE, Query

_INLINE_BYTES = 32 * 1024
_INLINE_S = 0.005
"""A request that is larger, or that would take longer, is heavy."""
_STATE_NUMBER_S = 1e-7
_IN_THREAD_BYTES = MEGABYTE


class _ClientGone(Exception):
    pass


@dataclass(slots=True)
class _Exchange:
    receive: Receive
    send: Send
    observations: int = 0
    has_begun_answer: bool = False


class Invocations:
    def __init__(self, model: Model, max_body_bytes: int, metrics: Metrics, logs: bool) -> None:
        self._model = model
        self._max_body_bytes = max_body_bytes
        self._metrics = metrics
        self._logs = logs
        self._batcher = Batcher(metrics)
        self._admission = admission.Admission(max_body_bytes)
        self._row_seconds = {
            graph: graph.time_one_row() + _STATE_NUMBER_S * graph.entry.state_size
            for graph in model.graphs.values()
        }

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        exchange = _Exchange(receive, send)
        status = 200
        try:
            await self._respond(scope, exchange)
        except _ClientGone:
            status = 408 if scope.get(TIMED_OUT) else CLIENT_GONE
        except Exception as error:
            if not isinstance(error, HTTPException | InputError):
                traceback.print_exc()
            response = responses.error_response(error)
            status = response.status_code
            # The frames hold the body, and the error refers to itself through them.
            traceback.clear_frames(error.__traceback__)
            if not exchange.has_begun_answer:
                await response(scope, receive, send)
        seconds = time.perf_counter() - began
        self._metrics.count_request(status, seconds)
        if self._logs:
            _log(status, seconds, exchange.observations)

    async def _respond(self, scope: Scope, exchange: _Exchange) -> None:
        headers = dict(scope["headers"])
        terms = negotiate(
            headers.get(b"content-type", b""),
            headers.get(b"accept", b""),
            headers.get(b"x-amzn-sagemaker-custom-attributes", b""),
            scope["query_string"],
        )
        size = int(headers.get(b"content-length", 0))
        self._check_size(size)
        if b"transfer-encoding" in headers:
            size = self._max_body_bytes
        if size > _INLINE_BYTES:
            async with self._admission.room_for(size, deadline := _deadline()):
                body = await self._read_body(await exchange.receive(), exchange.receive)
                read = functools.partial(terms.read, body, self._model, terms.options)
                await self._answer_heavy(read, len(body), terms, exchange, deadline)
            return
        message = await exchange.receive()
        body = message.get("body", b"")
        if message.get("more_body", True):
            body = await self._read_body(message, exchange.receive)
        query = terms.read(body, self._model, terms.options)
        count = len(query.columns[0])
        if count * self._row_seconds[query.graph] > _INLINE_S:
            async with self._admission.room_for(MEGABYTE, deadline := _deadline()):
                await self._answer_heavy(lambda: query, size, terms, exchange, deadline)
            return
        if count == 1 and query.wants_best_actions():
            answer = await self._batcher.answer(query)
        else:
            answer = query.answer()
            self._metrics.count_observations(count, query.count_out_of_bounds())
        content = terms.write(query, answer)
        exchange.observations = count
        await exchange.send(_start(terms, len(content)))
        await exchange.send({"type": "http.response.body", "body": content})

    async def _answer_heavy(
        self,
        read: Callable[[], Query],
        size: int,
        terms: Terms,
        exchange: _Exchange,
        deadline: float,
    ) -> None:
        # The body has been read, so only the client's leaving can come next.
        leaving = asyncio.ensure_future(exchange.receive())
        pieces = heavy.pieces_of(read, terms.write, is_wanted=lambda: not leaving.done())
        place = heavy.InProcess if size > _IN_THREAD_BYTES else heavy.InThread
        with contextlib.closing(place(pieces, self._admission.thread)) as work:
            sending = asyncio.ensure_future(self._send_pieces(work, terms, exchange, deadline))
            try:
                await asyncio.wait([sending, leaving], return_when=asyncio.FIRST_COMPLETED)
                if not sending.done():
                    raise _ClientGone
                sending.result()
            finally:
                leaving.cancel()
                sending.cancel()

    async def _send_pieces(
        self,
        work: heavy.InThread | heavy.InProcess,
        terms: Terms,
        exchange: _Exchange,
        deadline: float,
    ) -> None:
        async with self._admission.turn(deadline):
            kind, content = await work.next()
            if kind is heavy.Kind.REFUSAL:
                raise InputError(content.decode())
            exchange.observations, out_of_bounds = orjson.loads(content)
            kind, content = await work.next()
        self._metrics.count_observations(exchange.observations, out_of_bounds)
        await exchange.send(_start(terms, len(content) if kind is heavy.Kind.LAST else None))
        exchange.has_begun_answer = True
        while kind is heavy.Kind.MORE:
            await exchange.send({"type": "http.response.body", "body": content, "more_body": True})
            async with self._admission.turn(None):
                kind, content = await work.next()
        await exchange.send({"type": "http.response.body", "body": content})

    async def _read_body(self, message: Message, receive: Receive) -> bytes:
        """From its first message on."""
        chunks = [message.get("body", b"")]
        size = len(chunks[0])
        while message.get("more_body") and size <= self._max_body_bytes:
            message = await receive()
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
        self._check_size(size)
        if message["type"] == "http.disconnect":
            raise _ClientGone
        return b"".join(chunks)

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise HTTPException(
                413,
                f"The body is over the limit of {self._max_body_bytes:,} bytes. Send it in parts.",
            )


def _deadline() -> float:
    return asyncio.get_running_loop().time() + admission.LONGEST_WAIT_S


def _start(terms: Terms, length: int | None) -> dict[str, object]:
    headers = [(b"content-type", terms.media_type.encode())]
    if length is not None:
        headers.append((b"content-length", b"%d" % length))
    return {"type": "http.response.start", "status": 200, "headers": headers}


def _log(status: int, seconds: float, observations: int) -> None:
    """With nothing that the client sent, which may be private."""
    entry = {
        "time": datetime.datetime.now(datetime.UTC),
        "status": status,
        "milliseconds": round(1000 * seconds, 2),
        "observations": observations,
    }
    with contextlib.suppress(OSError):
        sys.stdout.write(orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE).decode())
        sys.stdout.flush()
