"""Splits CSV text into rows of cells, for requests and for logged data."""

from __future__ import annotations

import csv
from collections.abc import Iterable, Iterator

DELIMITERS = ",;\t|"


class BadRow(Exception):
    def __init__(self, line: int, reason: str) -> None:
        super().__init__(reason)
        self.line = line


def read_rows(
    lines: Iterable[str], delimiter: str, first_line: int, strict: bool
) -> Iterator[tuple[int, list[str]]]:
    """Gives each row with the line on which it starts. `strict` refuses a misplaced quote."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            yield line, cells
            line = first_line + reader.line_num
    except csv.Error as error:
        raise BadRow(line, str(error)) from None
