"""Chooses a reader and a writer, and reads options, from a request's headers."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import parse_qsl

import mimeparse
from starlette.exceptions import HTTPException

from sagemaker_rl.errors import InputError, nearest_name, suggestion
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
_NEARLY_OURS = 0.9
# Custom attributes may be separated by commas or semicolons, and a plus is not a space.
_AS_QUERY_STRING = str.maketrans({",": "&", ";": "&", "+": "%2B"})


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
    options = _options(attributes, may_hold_others=True) | _options(query_string)
    return Terms(FORMATS[given][0], FORMATS[answered][1], answered, options)


def _accepted(accept: str, natural: str) -> str:
    entries = (accept.strip().lower() or "*/*").split(",")
    # mimeparse raises on an entry that is no media range, though another may be met.
    ranges = [entry for entry in entries if entry.partition(";")[0].count("/") == 1]
    # In a tie it takes the last of our types, and of a repeated range the first.
    offered = [*reversed(FORMATS), natural]
    best: str = mimeparse.best_match(offered, ",".join(reversed(ranges)))
    if not best:
        raise HTTPException(
            406, f"Accept {accept!r:.100} cannot be met; expected one of {list(FORMATS)}."
        )
    return best


def _options(text: bytes, may_hold_others: bool = False) -> dict[str, bool | int | str]:
    """Other attributes are the client's own, such as a trace id, unless they are nearly ours."""
    pairs = parse_qsl(text.decode("latin-1").translate(_AS_QUERY_STRING), keep_blank_values=True)
    given = {name.strip(): value.strip() for name, value in pairs}
    for name in given.keys() - {"", *OPTIONS}:
        word = re.split(r"[:\s]", name)[0]
        if word in OPTIONS:
            raise InputError(f"Unknown option {name!r:.50}. Write it as {word}=VALUE.")
        if not may_hold_others or nearest_name(word, OPTIONS, _NEARLY_OURS):
            raise InputError(f"Unknown option {name!r:.50}. {suggestion(word, OPTIONS)}")
    return {name: _typed(name, given[name]) for name in OPTIONS if name in given}


def _typed(name: str, text: str) -> bool | int | str:
    """Text that is neither a flag nor a number is left for the query to refuse."""
    if name == "policy":
        return text
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    try:
        return int(text)
    except ValueError:
        return text
