"""Requests in CSV and NumPy's `.npy`.

A row holds one observation's leaves, each flattened, in order.
"""

from __future__ import annotations

import contextlib
import io
import itertools
import math
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from sagemaker_rl.errors import InputError
from sagemaker_rl.job.csv_rows import DELIMITERS, BadRow, read_rows
from sagemaker_rl.model import spaces
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.loading import Model
from sagemaker_rl.model.spaces import Array, Leaf
from sagemaker_rl.serving import columns
from sagemaker_rl.serving.query import (
    Query,
    check_count,
    first_bad_row,
    graph_named_in_headers,
    row_width,
)
from sagemaker_rl.serving.text import numbered_lines

_WORDS = {"true": 1.0, "false": 0.0}
_EMPTY_ROW = re.compile(r'[\s,;|"]*')
_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_POINT_OF_THOUSANDS = re.compile(r"(?<!\d)[1-9]\d{0,2}\.\d{3}(?!\d)")
_NPY_HEADERS = {
    (1, 0): np.lib.format.read_array_header_1_0,
    (2, 0): np.lib.format.read_array_header_2_0,
}


def read_csv(body: bytes, model: Model, options: Mapping[str, Any]) -> Query:
    graph = _stateless_graph(model, options)
    width = row_width(graph)
    lines = _data_lines(body, width)
    order: list[int] | slice = slice(None)
    if lines and (header := _header_in(*lines[0])):
        order = columns.order_in(header, graph, lines.pop(0)[0])
    else:
        columns.check_order_is_known(graph, options)
    check_count(len(lines), graph)
    delimiter = _delimiter(lines[0][1])
    if delimiter != "," and any("," in line for _, line in lines):
        _refuse_points_between_thousands(lines)
    table = np.empty((len(lines), width)) if len(lines) * width <= len(body) else None
    for index, (number, line) in enumerate(lines):
        cells = _cells(line, delimiter, number)
        if len(cells) != width:
            raise InputError(f"Line {number} has {len(cells)} values; expected {width}.")
        row = [_number(cell, number, column, delimiter) for column, cell in enumerate(cells, 1)]
        if table is not None:
            table[index] = row
    assert table is not None, "a body that is too short for the table has a short line"
    return _query(table[:, order], lambda index: f"Line {lines[index][0]}", graph, options)


def _stateless_graph(model: Model, options: Mapping[str, Any]) -> Graph:
    graph = graph_named_in_headers(model, options)
    if graph.entry.state_size:
        raise InputError(
            "This policy remembers earlier steps, and a row of CSV or .npy has no place for that "
            'memory. Send JSON or JSON Lines, as {"observations": ..., "state": ...} with the '
            "state from the episode's last prediction. Leave the state out at an episode's start."
        )
    return graph


def _data_lines(body: bytes, width: int) -> list[tuple[int, str]]:
    """A row with no values stays, to be refused, or the later answers would move up a line."""
    lines = numbered_lines(body)
    while lines and _EMPTY_ROW.fullmatch(lines[-1][1]):  # Spreadsheets leave these at the end.
        lines.pop()
    if lines and re.fullmatch(r"sep=.", lines[0][1].strip()):  # Excel's hint.
        del lines[0]
    if width == 1:
        # With one column, a blank line is such a row, unless the whole file is double-spaced.
        gaps = {later - earlier: later for (earlier, _), (later, _) in itertools.pairwise(lines)}
        if len(gaps) > 1:
            raise InputError(f"Line {gaps[max(gaps)] - 1} has 0 values; expected 1.")
    return lines


def _refuse_points_between_thousands(lines: list[tuple[int, str]]) -> None:
    for number, line in lines:
        if found := _POINT_OF_THOUSANDS.search(line):
            raise InputError(
                f"Line {number} has {found[0]}, and other numbers have a decimal comma. Use one "
                "decimal mark, and no separator of thousands."
            )


def _header_in(number: int, line: str) -> list[str] | None:
    delimiter = _delimiter(line)
    cells = _cells(line, delimiter, number)
    for column, cell in enumerate(cells):
        with contextlib.suppress(InputError):
            _number(cell, number, column, delimiter)
            return None
    return cells


def _delimiter(line: str) -> str:
    """Any other wins over the comma, which may be a decimal mark."""
    for mark in DELIMITERS:
        if mark != "," and mark in line.strip():
            return mark
    return ","


def _cells(line: str, delimiter: str, number: int) -> list[str]:
    """Each line is read alone, since it gets a line of the answer whatever its quotes are."""
    try:
        [(_, cells)] = read_rows([line], delimiter, number, strict=False)
    except BadRow as error:
        raise InputError(f"Line {number} is not valid CSV: {error}.") from None
    while cells and not cells[-1].strip():
        cells.pop()
    return cells


def _number(cell: str, line: int, column: int, delimiter: str) -> float:
    try:
        return float(cell)
    except ValueError:
        text = cell.strip().replace("\u2212", "-")
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    # Beside semicolons a comma is a decimal mark. Elsewhere 1,234 could mean either.
    is_ambiguous = delimiter != ";" and _MAYBE_THOUSANDS.fullmatch(text)
    if _DECIMAL_COMMA.fullmatch(text) and not is_ambiguous:
        text = text.replace(",", ".")
    try:
        return float(text)
    except ValueError:
        problem = f"Line {line}, column {column} is {cell!r:.50}"
        raise InputError(f"{problem}; expected a plain number such as 1234.5.") from None


def read_npy(body: bytes, model: Model, options: Mapping[str, Any]) -> Query:
    graph = _stateless_graph(model, options)
    columns.check_order_is_known(graph, options)
    array = _parse_npy(body)
    space = graph.entry.observation_space
    width = row_width(graph)
    shapes = [(width,), space.shape] if isinstance(space, Leaf) else [(width,)]
    if array.shape not in shapes and array.shape[1:] not in shapes:
        raise InputError(
            f"The array has shape {array.shape}; expected {shapes[-1]}, or a batch of those."
        )
    check_count(array.size // width, graph)
    return _query(array.reshape(-1, width), "Row {}".format, graph, options)


def _parse_npy(body: bytes) -> Array:
    """Not `np.load`, which allocates whatever size the header claims."""
    stream = io.BytesIO(body)
    try:
        shape, is_fortran, dtype = _NPY_HEADERS[np.lib.format.read_magic(stream)](stream)
    except Exception:
        raise InputError(
            "The body is not a .npy array; expected what `numpy.save` writes."
        ) from None
    if dtype.kind not in "fiub":
        raise InputError(
            f"The array holds {dtype}; expected numbers. Pickled objects are never read."
        )
    start = stream.tell()
    is_whole = math.prod(shape) * dtype.itemsize == len(body) - start
    if min(shape, default=1) < 1 or len(shape) > 32 or not is_whole:
        raise InputError(
            f"The .npy data is empty or cut off; expected all of an array of shape {shape}."
        )
    order: Literal["F", "C"] = "F" if is_fortran else "C"
    return np.frombuffer(body, dtype, offset=start).reshape(shape, order=order)


def _query(
    table: Array, name: Callable[[int], str], graph: Graph, options: Mapping[str, Any]
) -> Query:
    by_leaf = []
    start = 0
    for path, leaf in spaces.leaves(graph.entry.observation_space):
        own = table[:, start : start + leaf.size].reshape(-1, *leaf.shape)
        try:
            by_leaf.append(leaf.read(own, "", batch=len(table)))
        except InputError:
            first = first_bad_row(leaf, own)
            field = f" ({'.'.join(map(str, path))})" if path else ""
            leaf.read(own[first], name(first) + field)
            raise
        start += leaf.size
    return Query(graph, by_leaf, None, options)
