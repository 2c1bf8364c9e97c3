"""The numbers in one cell of a log."""

from __future__ import annotations

import math
import re
import reprlib
from typing import Any

import numpy as np

from sagemaker_rl.experience.logged import packed
from sagemaker_rl.model.spaces import Array

_WORDS = {
    **dict.fromkeys(["true", "t", "yes", "y", "wahr", "vrai", "verdadero", "np.true_"], 1.0),
    **dict.fromkeys(["false", "f", "no", "n", "falsch", "faux", "falso", "np.false_"], 0.0),
    **dict.fromkeys(("", "na", "n/a", "#n/a", "null", "none", "<na>", "\\n"), math.nan),
}
_NUMPY_SCALAR = re.compile(r"(?:np|numpy)\.(?:float|u?int)\d+\(([^()]*)\)")
_PRINTED_ARRAY = re.compile(r"(?:array|tensor)\((.*?)(?:,\s*dtype=[\w.]+)?\)", re.DOTALL)


class BadCell(Exception):
    """Says what is wrong with a value, after its column's name. Whoever catches it says where."""


def shown(cell: Any) -> str:
    if isinstance(cell, str):
        return repr(cell[:40]) if cell else "empty"
    return "empty" if cell is None else reprlib.repr(np.asarray(cell, object).tolist())


def not_a_number(cell: Any) -> BadCell:
    fix = "Correct the row."
    if isinstance(cell, str) and "," in cell and cell[0] not in "[(":
        fix = "Write it with a decimal point and no separator of thousands."
    elif (
        isinstance(cell, str) and cell.isalpha() and cell.casefold() not in (*_WORDS, "nan", "inf")
    ):
        fix = "Correct the row, or give each of the column's words a number."
    return BadCell(f"is {shown(cell)}, and must be a finite number. {fix}")


def numbers_in(cell: Any) -> Array:
    """One number or an array of them. An empty cell gives NaN."""
    if isinstance(cell, str):
        return _from_text(cell.strip())
    try:
        values = np.asarray(math.nan if cell is None else cell)
        return values if values.dtype.kind in "fiub" else values.astype(np.float64)
    except (ValueError, TypeError, OverflowError):
        raise not_a_number(cell) from None


def _from_text(text: str) -> Array:
    """A number, a packed array, or a list as Python, JSON, NumPy or a database prints it."""
    if text.startswith(packed.PREFIX):
        try:
            return packed.unpacked(text)
        except ValueError:
            raise BadCell(
                f"is packed, but is no plain array of numbers under {packed.MAX_BYTES:,} bytes. "
                "Have RLlib write it with `output_compress_columns` set to []."
            ) from None
    if "(" in text:
        text = _PRINTED_ARRAY.sub(r"\1", _NUMPY_SCALAR.sub(r"\1", text))
    if not text.startswith(("[", "(", "{")):
        return np.array(_number(text))
    if not text.endswith(("]", ")", "}")):
        raise BadCell(f"is {shown(text)}, a list that does not end. Put the list in double quotes.")
    if "..." in text:
        raise BadCell(f"is {shown(text)}, of which NumPy left a part out. Log its `tolist()`.")
    inside = re.sub(r"[][(){}]", " ", text).strip().removesuffix(",")
    parts = inside.split("," if "," in inside else None)
    return np.array([_number(part.strip()) for part in parts])


def _number(text: str) -> float:
    if text.casefold() in _WORDS:
        return _WORDS[text.casefold()]
    try:
        # Python would take 1_0 for 10.
        return float(text.replace("_", " "))
    except ValueError:
        raise not_a_number(text) from None
