"""The text of a CSV file in Coach's columns: its header, its cells and their numbers."""

from __future__ import annotations

import gzip
import itertools
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from sagemaker_rl.errors import UserError, nearest_name
from sagemaker_rl.job.csv_rows import DELIMITERS, BadRow, read_rows
from sagemaker_rl.job.text import encoding_of

EPISODE = "episode_id"
ACTION = "action"
REWARD = "reward"
FEATURE = "state_feature"
PROBABILITIES = "all_action_probabilities"
STEP = "transition_number"
MAX_LINE_CHARACTERS = 2**22
_HEADER_WITHIN_LINES = 20
_SAMPLE_BYTES = 4096
_NUMPY_SCALAR = re.compile(r"(?:np|numpy)\.\w+\(([^()]*)\)")


class BadCell(Exception):
    """Says what is wrong with a row. Whoever catches it says where."""


@dataclass(frozen=True)
class Line:
    number: int
    cells: dict[str, str]
    """By column, without the state's."""
    features: dict[str, str]
    """In the order of the observation."""


def place(path: Path, line: int) -> str:
    return f"{path}, line {line}"


def lines(path: Path) -> Iterator[Line]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rb") as binary:
            encoding = encoding_of(binary.read(_SAMPLE_BYTES))
        # Other encodings differ from UTF-8 only in text that is no number.
        with opener(path, "rt", encoding=encoding, errors="surrogateescape", newline="") as file:
            yield from _lines(path, _text_lines(path, file))
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise UserError(f"{path} cannot be read ({error}). Copy it again, or remove it.") from None


def number(text: str, column: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value) or "_" in text:
        shown = repr(text[:40]) if text else "empty"
        fix = "Correct the row."
        if "," in text:
            fix = "Write it with a decimal point and no separator of thousands."
        raise BadCell(f"{column} is {shown}, and must be a finite number. {fix}")
    return value


def numbers(text: str, column: str) -> list[float]:
    """One number, or a list as Python, JSON or NumPy prints it."""
    text = _NUMPY_SCALAR.sub(r"\1", text) if "(" in text else text
    if text[:1] + text[-1:] not in ("[]", "()"):
        if text.startswith(("[", "(")):
            raise BadCell(
                f"{column} is {text[:40]!r}, a list that does not end. Put the list in double "
                "quotes."
            )
        return [number(text, column)]
    inside = text[1:-1].strip().removesuffix(",")
    parts = inside.split("," if "," in inside else None)
    return [number(part.strip(), f"an entry of {column}") for part in parts]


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


def _lines(path: Path, text: Iterator[str]) -> Iterator[Line]:
    header_line, delimiter, names = _header(path, text)
    features = [(name, names.index(name)) for name in _feature_names(names)]
    others = [
        (name, names.index(name))
        for name in (EPISODE, ACTION, REWARD, PROBABILITIES, STEP)
        if name in names
    ]
    width = max(index for index, name in enumerate(names) if name) + 1
    episode_column = names.index(EPISODE)
    try:
        for line, raw in read_rows(text, delimiter, header_line + 1, strict=True):
            cells = [cell.strip() for cell in raw]
            if not any(cells):
                continue
            if len(cells) < width or any(cells[len(names) :]):
                raise UserError(
                    f"{place(path, line)}: the row has {len(cells)} cell(s), and the header "
                    f"{len(names)}. Complete or remove it, and put any list in double quotes."
                )
            if _name(cells[episode_column]) == EPISODE and list(map(_name, cells)) == names:
                raise UserError(
                    f"{place(path, line)}: the header comes again. Keep joined files apart, since "
                    "their episode ids may be the same: a channel takes any number of files."
                )
            yield Line(
                line,
                cells={name: cells[index] for name, index in others},
                features={name: cells[index] for name, index in features},
            )
    except BadRow as error:
        raise UserError(f"{place(path, error.line)}: {error}. Check the row's quotes.") from None


def _header(path: Path, text: Iterator[str]) -> tuple[int, str, list[str]]:
    """Its line, the delimiter and the columns. A title may come before it."""
    for count, line in enumerate(itertools.islice(text, _HEADER_WITHIN_LINES), 1):
        delimiter = max(DELIMITERS, key=line.count)
        names = [_name(cell) for cell in line.split(delimiter)]
        if not any(name.startswith(FEATURE) for name in names) or len(names) == 1:
            continue
        for wanted in (EPISODE, ACTION, REWARD):
            if wanted not in names:
                near = nearest_name(wanted, set(names) - {PROBABILITIES})
                fix = f"Rename '{near}', if that is it." if near else "Add it."
                raise UserError(f"{place(path, count)}: the header has no column '{wanted}'. {fix}")
        seen: set[str] = set()
        for name in filter(None, names):
            if name in seen:
                raise UserError(
                    f"{place(path, count)}: the header has '{name}' twice. Rename or remove one."
                )
            seen.add(name)
        return count, delimiter, names
    raise UserError(
        f"{path} has no header in its first {_HEADER_WITHIN_LINES} lines. "
        f"It needs the columns {EPISODE}, {FEATURE}_0 and so on, {ACTION} and {REWARD}."
    )


def _name(cell: str) -> str:
    return "_".join(cell.strip().strip('"').lower().replace("-", " ").split())


def _feature_names(names: list[str]) -> list[str]:
    """By their numbers if all have one, so that a sorted header does not put 10 before 2."""
    features = [name for name in names if name.startswith(FEATURE)]
    suffixes = {name: name.removeprefix(FEATURE).lstrip("_") for name in features}
    if all(suffix.isdecimal() for suffix in suffixes.values()):
        return sorted(features, key=lambda name: float(suffixes[name]))
    return features
