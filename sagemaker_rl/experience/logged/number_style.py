"""Rewrites the numbers of a CSV file that a spreadsheet has formatted, such as 1.234,50 €."""

from __future__ import annotations

import re
from collections.abc import Mapping

_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", **dict.fromkeys("$€£¥\xa0\u202f")})
_FORMATTED = re.compile("[(%,$€£¥\xa0\u202f\N{MINUS SIGN}]")
_EITHER = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
"""The mark in 1,234 may stand before decimals or between thousands."""
_NUMBER = r"[-+]?(?:\d*|[1-9]\d{{0,2}}(?:[{0} ']\d{{3}})+)(?:[{1}]\d*)?(?:[eE][-+]?\d+)?"
_WITH_MARK = {".": re.compile(_NUMBER.format(",", ".")), ",": re.compile(_NUMBER.format(".", ","))}
_DIGITS = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


class AmbiguousNumber(Exception):
    def __init__(self, name: str, index: int) -> None:
        self.name, self.index = name, index


class NumberStyle:
    """A file has one decimal mark. A number that does not fit it is left to be refused."""

    def __init__(self, delimiter: str) -> None:
        self._delimiter = delimiter
        self._mark: str | None = None

    def plain(self, columns: Mapping[str, list[str]]) -> dict[str, list[str]]:
        self._mark = self._mark or self._mark_in(columns)
        return {name: self._plain(cells) for name, cells in columns.items()}

    def _mark_in(self, columns: Mapping[str, list[str]]) -> str | None:
        texts = [
            cell.translate(_SIGNS).strip("()% ") for cells in columns.values() for cell in cells
        ]
        for mark, other in ((".", ","), (",", ".")):
            telling = (text for text in texts if mark in text or text.count(other) > 1)
            if any(_WITH_MARK[mark].fullmatch(t) and not _EITHER.fullmatch(t) for t in telling):
                return mark
        for mark in ".," if self._delimiter == ";" else ".":
            if any(mark in text and _EITHER.fullmatch(text) for text in texts):
                return self._likely(mark, columns)
        return None

    def _likely(self, mark: str, columns: Mapping[str, list[str]]) -> str:
        """Where every number with a mark looks like 1.234."""
        # Semicolons come mostly from countries that put a point between thousands.
        hints = [self._delimiter == ";", self._has_thousands(columns)]
        if mark == "," or all(hints):
            return ","
        for name, cells in columns.items() if any(hints) else ():
            for index, cell in enumerate(cells):
                if "." in cell and _EITHER.fullmatch(cell.translate(_SIGNS).strip("()% ")):
                    raise AmbiguousNumber(name, index)
        return mark

    def _has_thousands(self, columns: Mapping[str, list[str]]) -> bool:
        """No program that writes one and a half as 1.500 writes two as 2."""
        for cells in columns.values() if self._delimiter != "," else ():
            texts = [cell.translate(_SIGNS).strip().lstrip("-") for cell in cells]
            is_padded = any(
                "." in text and text.endswith("0") and _EITHER.fullmatch(text) for text in texts
            )
            if is_padded and any(text.isdecimal() for text in texts):
                return True
        return False

    def _plain(self, cells: list[str]) -> list[str]:
        if self._mark != "," and not _FORMATTED.search("".join(cells)):
            return cells
        return [cell if cell[:1] in "[{" else self._number(cell) for cell in cells]

    def _number(self, cell: str) -> str:
        text = cell.translate(_SIGNS).strip()
        if text.endswith("%"):
            text = f"{text[:-1].strip()}e-2"
        # Accounts put a loss in brackets.
        signed = f"-{text[1:-1].strip()}" if text[:1] + text[-1:] == "()" else text
        is_plain = self._mark is None and "," not in text
        if (self._mark or is_plain) and _WITH_MARK[self._mark or "."].fullmatch(signed):
            return signed.translate(_DIGITS[self._mark or "."])
        return text
