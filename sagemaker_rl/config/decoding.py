"""Recovers a value from the text that a SageMaker client, a shell or a tuner made of it."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

from sagemaker_rl.errors import UserError

UNDOTTED_SEPARATOR = "__"
"""May stand for each dot in a hyperparameter's name, since SDK version 3 cannot pass dots."""
MAX_DEPTH = 32
MAX_ITEMS = 200_000
MAX_TEXT_BYTES = 2**20
_MAX_ENCODINGS = 3
_WORDS = {"true": True, "false": False, "null": None, "none": None}
_NUMBER = re.compile(r"[-+]?(\d+\.\d*|\.\d+|0|[1-9]\d*)([eE][-+]?\d+)?", re.ASCII)


def decode(value: Any) -> Any:
    """Undoes JSON and Python `str()` encodings, even stacked ones. Other text stays text."""
    for _ in range(_MAX_ENCODINGS):
        if not isinstance(value, str):
            break
        value = decode_once(value)
    return value


def unquote(text: str) -> str:
    """Undoes only the quoting, for settings whose value is text even if it looks like a number."""
    for _ in range(_MAX_ENCODINGS):
        inner = decode_once(text)
        if not isinstance(inner, str):
            break
        text = inner
    return text


def decode_once(text: str) -> Any:
    if len(text) > MAX_TEXT_BYTES:
        raise UserError(
            f"A value of {len(text):,} characters is over the limit of {MAX_TEXT_BYTES:,}."
        )
    bare = text.strip()
    if bare.lower() in _WORDS:
        return _WORDS[bare.lower()]
    if len(bare) < 100 and _NUMBER.fullmatch(bare):
        return int(bare) if bare.lstrip("+-").isdigit() else float(bare)
    if not bare.startswith(("[", "{", "(", '"', "'")):
        return text
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = parse(bare)
        except RecursionError:
            raise UserError(f"A value is nested more than {MAX_DEPTH} levels deep.") from None
        except (ValueError, SyntaxError, TypeError, OverflowError, MemoryError):
            continue
        check_size(value, "A value")
        return value
    return text


def check_size(document: Any, origin: str) -> None:
    """Refuses deep, huge or circular data, such as YAML aliases can build from a small file."""
    pending = [(document, 0)]
    seen = 0
    while pending:
        value, depth = pending.pop()
        seen += 1
        if depth > MAX_DEPTH:
            raise UserError(f"{origin} is nested more than {MAX_DEPTH} levels deep.")
        if seen > MAX_ITEMS:
            raise UserError(f"{origin} holds more than {MAX_ITEMS:,} values.")
        if isinstance(value, Mapping):
            pending += [(item, depth + 1) for item in value.values()]
        elif isinstance(value, list | tuple):
            pending += [(item, depth + 1) for item in value]
