"""Reads JSON Lines that a job may be in the middle of writing."""

from __future__ import annotations

import codecs
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

MAX_LINE_BYTES = 4 * 2**20


def objects_in(file: Path, warnings: list[str]) -> Iterator[dict[str, Any]]:
    """A torn last line is to be expected. Any other that cannot be read adds to `warnings`."""
    if not file.is_file():
        return
    skipped = []
    with file.open("rb") as lines:
        bounded_lines = iter(lambda: lines.readline(MAX_LINE_BYTES), b"")
        for number, line in enumerate(bounded_lines, 1):
            try:
                document = orjson.loads(line.removeprefix(codecs.BOM_UTF8))
                if isinstance(document, dict):
                    yield document
                    continue
            except orjson.JSONDecodeError:
                rest = line
                while len(rest) == MAX_LINE_BYTES and not rest.endswith(b"\n"):
                    rest = lines.readline(MAX_LINE_BYTES)
                    line = b"too long\n"
            if line.endswith(b"\n") and line.strip():
                skipped.append(number)
    if skipped:
        warnings.append(
            f"Skipped {len(skipped):,} unreadable line(s) of {file.name}, the first at line "
            f"{skipped[0]}."
        )


def number_in(document: dict[str, Any], key: str, default: Any = 0) -> Any:
    value = document.get(key)
    return value if type(value) in (int, float) and math.isfinite(value) else default  # type: ignore[arg-type]
