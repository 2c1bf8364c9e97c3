"""Writes an answer in each of the formats that a client can accept."""

from __future__ import annotations

import io
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import orjson
from starlette.exceptions import HTTPException
from starlette.responses import Response

from sagemaker_rl.errors import InputError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.graph import Prediction
from sagemaker_rl.model.spaces import Array, Leaf
from sagemaker_rl.serving.query import Query

_FLOAT32_MAX_LOG = 88.0


def json_response(
    document: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    content = orjson.dumps(document, option=orjson.OPT_NON_STR_KEYS)
    return Response(content, status, headers, "application/json")


def error_response(error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return json_response({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, InputError):
        return json_response({"error": f"{error} GET /metadata gives an example request."}, 400)
    return json_response({"error": "The server failed. Its log has the cause."}, 500)


def write_json(query: Query, answer: Prediction) -> bytes:
    if not query.is_columnar:
        return orjson.dumps({"predictions": _rows(query, answer)}, option=orjson.OPT_NON_STR_KEYS)
    numbered = {f"actions_{index}": part.tolist() for index, part in enumerate(answer.action_parts)}
    return orjson.dumps(
        {"outputs": _columns(query, answer) | numbered}, option=orjson.OPT_NON_STR_KEYS
    )


def write_json_lines(query: Query, answer: Prediction) -> bytes:
    options = orjson.OPT_NON_STR_KEYS | orjson.OPT_APPEND_NEWLINE
    return b"".join(orjson.dumps(row, option=options) for row in _rows(query, answer))


def write_csv(query: Query, answer: Prediction) -> bytes:
    """The action's parts, flattened, and then a sampled action's probability."""
    tables = [part.reshape(len(part), -1).astype(str) for part in answer.action_parts]
    if answer.log_probabilities is not None:
        tables.append(_probabilities(answer.log_probabilities)[:, np.newaxis].astype(str))
    return "".join(",".join(row) + "\n" for row in np.hstack(tables).tolist()).encode()


def write_npy(query: Query, answer: Prediction) -> bytes:
    """The actions alone. Those of several parts are flattened into one row each."""
    parts = answer.action_parts
    stream = io.BytesIO()
    if isinstance(query.graph.entry.action_space, Leaf):
        np.save(stream, parts[0])
    else:
        np.save(stream, np.hstack([part.reshape(len(part), -1) for part in parts]))
    return stream.getvalue()


def write_in_pieces(write: Callable[[Query, Prediction], bytes], query: Query) -> Iterator[bytes]:
    """For an answer with too much state. Any `InputError` comes before the first piece."""
    stateless = query.answer(with_state=False)
    if write in (write_csv, write_npy):
        yield write(query, stateless)
    elif write is write_json_lines:
        for answer in query.answer_in_pieces():
            yield write(query, answer)
    else:
        before = b'{"predictions":['
        for answer in query.answer_in_pieces():
            yield before + orjson.dumps(_rows(query, answer), option=orjson.OPT_NON_STR_KEYS)[1:-1]
            before = b","
        yield b"]}"


def _columns(query: Query, answer: Prediction) -> dict[str, list[Any]]:
    space = query.graph.entry.action_space
    if isinstance(space, Leaf):
        actions = answer.action_parts[0].tolist()
    else:
        parts = [part.tolist() for part in answer.action_parts]
        actions = [spaces.join(space, row) for row in zip(*parts, strict=True)]
    columns = {"actions": actions}
    if answer.log_probabilities is not None:
        columns["action_prob"] = _probabilities(answer.log_probabilities).tolist()
        columns["action_logp"] = answer.log_probabilities.tolist()
    if answer.state is not None:
        columns["state"] = answer.state.tolist()
    return columns


def _rows(query: Query, answer: Prediction) -> list[dict[str, Any]]:
    columns = _columns(query, answer)
    if len(columns) == 1:
        return [{"actions": action} for action in columns["actions"]]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _probabilities(log_probabilities: Array) -> Array:
    """A narrow Gaussian's density can overflow."""
    return np.exp(np.minimum(log_probabilities, _FLOAT32_MAX_LOG))
