"""Reads CSV files as tables."""

from __future__ import annotations

import contextlib
import functools
import gzip
import itertools
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged import rows
from sagemaker_rl.experience.logged.layout import AGENT, EPISODE, Choices, Layout, key_of, roles_in
from sagemaker_rl.experience.logged.number_style import AmbiguousNumber, NumberStyle
from sagemaker_rl.experience.logged.table import Table, layout_at
from sagemaker_rl.job.csv_rows import DELIMITERS, BadRow, read_rows
from sagemaker_rl.job.text import encoding_of

MAX_LINE_CHARACTERS = 2**22
_HEADER_WITHIN_LINES = 20
_SAMPLE_BYTES = 4096
_TOTALS = ("total", "totals", "grandtotal", "sum", "summe", "gesamt")
_Row = tuple[int, list[str]]
"""Its line, and its cells."""


def tables(path: Path, choices: Choices) -> Iterator[Table]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as binary:
            encoding = encoding_of(binary.read(_SAMPLE_BYTES))
        # Other encodings differ from UTF-8 only in text that is no number.
        with opener(path, "rt", encoding=encoding, errors="surrogateescape", newline="") as file:
            yield from _tables(path, _text_lines(path, file), choices)
    except BadRow as error:
        raise UserError(f"{place(path, error.line)}: {error}. Check the row's quotes.") from None
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise UserError(f"{path} cannot be read ({error}). Copy it again, or remove it.") from None


def place(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def _text_lines(path: Path, file: IO[str]) -> Iterator[str]:
    for count, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS), ""), 1):
        if "\0" in line:
            raise UserError(
                f"{place(path, count)}: this is not UTF-8 text. Save the file as 'CSV UTF-8'."
            )
        if len(line) == MAX_LINE_CHARACTERS:
            raise UserError(
                f"{place(path, count)}: the line is over the limit of {MAX_LINE_CHARACTERS:,} "
                "characters."
            )
        yield line


def _tables(path: Path, text: Iterator[str], choices: Choices) -> Iterator[Table]:
    head = list(itertools.islice(text, _HEADER_WITHIN_LINES))
    line, delimiter, names = _header(path, head, choices)
    layout = layout_at(place(path, line), names, choices)
    body = read_rows(itertools.chain(head[line:], text), delimiter, line + 1, strict=True)
    style = NumberStyle(delimiter)
    labels = {name for role in (EPISODE, AGENT) for name in layout.columns.get(role, ())}
    indices = {name: names.index(name) for name in layout.used}
    for block in _blocks(_without_total(_filled(path, body, layout))):
        columns = {name: [row[at].strip() for _, row in block] for name, at in indices.items()}
        try:
            columns |= style.plain({name: columns[name] for name in columns if name not in labels})
        except AmbiguousNumber as at:
            raise UserError(
                f"{_place_in(path, block, at.index)}: {at.name} is {columns[at.name][at.index]!r}, "
                "and no number shows whether the point stands before decimals or between "
                "thousands. Save the file with no separator of thousands, or if it is a decimal "
                "point, with commas between the cells."
            ) from None
        yield Table(path, layout, columns, functools.partial(_place_in, path, block))


def _place_in(path: Path, block: Sequence[_Row], index: int) -> str:
    return place(path, block[index][0])


def _header(path: Path, head: Sequence[str], choices: Choices) -> tuple[int, str, list[str]]:
    """Its line, the delimiter and the columns. A title may come before it."""
    candidates = []
    for line, text in enumerate(head, 1):
        delimiter = max(DELIMITERS, key=text.count)
        with contextlib.suppress(BadRow):
            for _, cells in read_rows([text], delimiter, line, strict=False):
                names = [cell.strip() for cell in cells]
                if len(names) > 2 and any(name[:1].isalpha() for name in names):
                    candidates.append((line, delimiter, names))
    if not candidates:
        raise UserError(
            f"{path} has no header in its first {_HEADER_WITHIN_LINES} lines. It needs columns "
            "such as episode_id, state_feature_0 and so on, action and reward."
        )
    return max(candidates, key=lambda own: roles_in(own[2], choices))


def _filled(path: Path, body: Iterator[_Row], layout: Layout) -> Iterator[_Row]:
    names = layout.names
    width = max(index for index, name in enumerate(names) if name) + 1
    telltale = names.index(layout.used[0])
    for line, cells in body:
        if not "".join(cells).strip().strip("\x1a"):
            continue
        if len(cells) < width or "".join(cells[len(names) :]).strip():
            raise UserError(
                f"{place(path, line)}: the row has {len(cells)} cell(s), and the header "
                f"{len(names)}. Complete or remove it, and put any list in double quotes."
            )
        is_like_header = cells[telltale].strip().lower().endswith(names[telltale].lower())
        if is_like_header and list(map(key_of, cells)) == list(map(key_of, names)):
            raise UserError(
                f"{place(path, line)}: the header comes again. Keep joined files apart, since "
                "their episode ids may be the same: a channel takes any number of files."
            )
        yield line, cells


def _without_total(body: Iterator[_Row]) -> Iterator[_Row]:
    """A spreadsheet may end with a row of sums."""
    last = None
    for row in body:
        if last:
            yield last
        last = row
    if last and key_of(next(filter(str.strip, last[1]))) not in _TOTALS:
        yield last


def _blocks(body: Iterator[_Row]) -> Iterator[list[_Row]]:
    for first in body:
        count = rows.CHUNK_BYTES // (sum(map(len, first[1])) + 64 * len(first[1]))
        yield [first, *itertools.islice(body, count)]
