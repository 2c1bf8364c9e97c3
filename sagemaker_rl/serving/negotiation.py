"""Chooses a reader and a writer, and reads options, from a request's headers."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from starlette.exceptions import HTTPException

from sagemaker_rl.model.graph import Prediction
from sagemaker_rl.model.loading import Model
from sagemaker_rl.serving import json_requests, responses, table_requests
from sagemaker_rl.serving.query import OPTIONS, Query

JSON = "application/json"
NPY = "application/x-npy"
Reader = Callable[[bytes, Model, Mapping[str, Any]], Query]
Writer = Callable[[Query, Prediction], bytes]
_JSON_LINES = (
    "application/jsonlines",
    "application/jsons",
    "application/jsonl",
    "application/x-ndjson",
)
FORMATS: dict[str, tuple[Reader, Writer]] = {
    JSON: (json_requests.read_json, responses.write_json),
    **dict.fromkeys(_JSON_LINES, (json_requests.read_json_lines, responses.write_json_lines)),
    "text/csv": (table_requests.read_csv, responses.write_csv),
    NPY: (table_requests.read_npy, responses.write_npy),
}


@dataclass(frozen=True)
class Terms:
    read: Reader
    write: Writer
    media_type: str
    options: Mapping[str, Any]


@functools.lru_cache(maxsize=64)
def negotiate(content_type: bytes, accept: bytes, attributes: bytes, query_string: bytes) -> Terms:
    given = content_type.decode("latin-1").partition(";")[0].strip().lower() or JSON
    if given not in FORMATS:
        raise HTTPException(
            415, f"Content-Type {given!r:.100} is not supported; expected one of {list(FORMATS)}."
        )
    answered = _accepted(accept.decode("latin-1"), JSON if given == NPY else given)
    options = _options(f"{attributes.decode('latin-1')},{query_string.decode('latin-1')}")
    return Terms(FORMATS[given][0], FORMATS[answered][1], answered, options)


def _accepted(accept: str, natural: str) -> str:
    qualities = {}
    for entry in (accept.strip().lower() or "*/*").split(","):
        quality = re.search(r";\s*q=(\d(\.\d*)?)", entry)
        qualities[entry.partition(";")[0].strip()] = float(quality[1]) if quality else 1.0

    def preference(media_type: str) -> tuple[float, int]:
        patterns = (media_type, media_type.partition("/")[0] + "/*", "*/*")
        return next(
            ((qualities[name], -rank) for rank, name in enumerate(patterns) if name in qualities),
            (0, 0),
        )

    best = max([natural, *FORMATS], key=preference)
    if not preference(best)[0]:
        raise HTTPException(
            406, f"Accept {accept!r:.100} cannot be met; expected one of {list(FORMATS)}."
        )
    return best


def _options(text: str) -> dict[str, Any]:
    """Other attributes are the client's own, such as a trace id."""
    options: dict[str, Any] = {}
    for entry in re.split("[,;&]", text):
        name, _, value = (unquote(part).strip() for part in entry.partition("="))
        if name in OPTIONS:
            options[name] = value
            if name != "policy":
                with contextlib.suppress(ValueError):
                    options[name] = (
                        value.lower() == "true"
                        if value.lower() in ("true", "false")
                        else int(value)
                    )
    return options
