"""The ASGI application: its routes, and its errors."""

from __future__ import annotations

import asyncio
import itertools
from collections.abc import Iterator, Mapping

import orjson
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from sagemaker_rl.errors import InputError
from sagemaker_rl.model.loading import Model
from sagemaker_rl.serving.description import describe
from sagemaker_rl.serving.negotiation import JSON, Terms, negotiate
from sagemaker_rl.serving.query import MEGABYTE, megabytes_that_fit
from sagemaker_rl.serving.responses import write_in_pieces

_MAX_BATCH_MEGABYTES = 100
"""SageMaker's limit on payload times concurrency."""
_INLINE_BYTES = 32 * 1024
"""A larger request runs in a thread, so that /ping still gets its answer."""


def make_app(model: Model, workers: int, max_body_mb: int) -> ASGIApp:
    payload_mb = min(
        max_body_mb, _MAX_BATCH_MEGABYTES, *map(megabytes_that_fit, model.graphs.values())
    )
    concurrency = max(1, min(workers, _MAX_BATCH_MEGABYTES // max_body_mb))
    # No BatchStrategy: SageMaker's guide and its SDK's local mode each spell the value in their own
    # way.
    batch = {
        "MaxConcurrentTransforms": concurrency,
        "MaxPayloadInMB": payload_mb,
    }
    documents = {
        "/ping": {"status": "healthy"},
        "/execution-parameters": batch,
        "/metadata": describe(model, max_body_mb * MEGABYTE),
    }
    invocations = Invocations(model, max_body_mb * MEGABYTE)
    routes = [Route("/invocations", invocations, methods=["POST"])]
    for path, document in documents.items():
        routes.append(Route(path, _json(document), methods=["GET"]))
    return Starlette(routes=routes, exception_handlers={HTTPException: _on_error})


class Invocations:
    """Speaks plain ASGI, because a request object costs about as much as a small policy does."""

    def __init__(self, model: Model, max_body_bytes: int) -> None:
        self._model = model
        self._max_body_bytes = max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._respond(scope, receive, send)
        except (HTTPException, InputError) as error:
            await _error(error)(scope, receive, send)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        terms = negotiate(
            headers.get(b"content-type", b""),
            headers.get(b"accept", b""),
            headers.get(b"x-amzn-sagemaker-custom-attributes", b""),
            scope["query_string"],
        )
        self._check_size(int(headers.get(b"content-length", 0)))
        body = await self._read_body(receive)
        if body is None:
            return
        if len(body) <= _INLINE_BYTES:
            content = self._invoke(body, terms)
        else:
            content = await run_in_threadpool(self._invoke, body, terms)
        if not isinstance(content, bytes):
            first = await run_in_threadpool(content.__next__)
            response = StreamingResponse(
                itertools.chain([first], content), headers={"content-type": terms.media_type}
            )
            await response(scope, receive, send)
            return
        # Lets the other waiting requests run while the weights are still in the cache, which
        # sending would flush.
        await asyncio.sleep(0)
        response_headers = [
            (b"content-type", terms.media_type.encode()),
            (b"content-length", b"%d" % len(content)),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": response_headers})
        await send({"type": "http.response.body", "body": content})

    async def _read_body(self, receive: Receive) -> bytes | None:
        """None if the client has gone."""
        chunks = []
        size = 0
        while True:
            message = await receive()
            if message["type"] == "http.disconnect":
                return None
            chunks.append(message.get("body", b""))
            size += len(chunks[-1])
            self._check_size(size)
            if not message.get("more_body", False):
                return b"".join(chunks)

    def _invoke(self, body: bytes, terms: Terms) -> bytes | Iterator[bytes]:
        query = terms.read(body, self._model, terms.options)
        if query.has_too_much_state:
            return write_in_pieces(terms.write, query)
        return terms.write(query, query.answer())

    def _check_size(self, size: int) -> None:
        if size > self._max_body_bytes:
            raise HTTPException(
                413,
                f"The body is over the limit of {self._max_body_bytes:,} bytes. Send it in parts.",
            )


def _json(
    document: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(orjson.dumps(document, option=orjson.OPT_NON_STR_KEYS), status, headers, JSON)


async def _on_error(_request: Request, error: Exception) -> Response:
    return _error(error)


def _error(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return _json({"error": error.detail}, error.status_code, error.headers)
    return _json({"error": f"{error} GET /metadata gives an example request."}, 400)
