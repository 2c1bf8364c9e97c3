"""Reads a body as text and as JSON, as people and their tools really write them."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import orjson

from sagemaker_rl.errors import InputError
from sagemaker_rl.job.text import decode_text

MAX_DEPTH = 32
_LINE_END = re.compile(r"\r\n|\r|\n")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?', re.DOTALL)
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")] = 1
_DEPTH_CHANGE[list(b"]}")] = -1


def as_text(body: bytes) -> str:
    try:
        return decode_text(body)
    except UnicodeDecodeError as error:
        raise InputError(f"The body is not UTF-8 text: see byte {error.start}.") from None


def numbered_lines(body: bytes) -> list[tuple[int, str]]:
    """Blank lines hold no record, so they are left out."""
    lines = enumerate(_LINE_END.split(as_text(body)), 1)
    return [(number, line) for number, line in lines if line.strip()]


def parse_json(content: bytes, what: str = "The body") -> Any:
    try:
        document = orjson.loads(content)
    except orjson.JSONDecodeError as error:
        plain = as_text(content).encode()
        if plain != content:
            return parse_json(plain, what)
        _check_depth(content, what)
        hint = ""
        if re.search(rb"NaN|Inf", content):
            hint = " Numbers must be finite: NaN and Infinity are not allowed."
        raise InputError(f"{what} is not valid JSON: {error}.{hint}") from None
    if len(content) > 2 * MAX_DEPTH:
        _check_depth(content, what)
    return document


def _check_depth(content: bytes, what: str) -> None:
    if content.count(b"[") + content.count(b"{") <= MAX_DEPTH:
        return
    changes = _DEPTH_CHANGE[np.frombuffer(_STRING.sub(b"", content), np.uint8)]
    if np.cumsum(changes[changes != 0], dtype=np.int32).max(initial=0) > MAX_DEPTH:
        raise InputError(f"{what} is nested more than {MAX_DEPTH} levels deep.")
