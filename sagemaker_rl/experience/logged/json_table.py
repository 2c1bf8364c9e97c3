"""Reads JSON logs as tables. A line holds one step, or a batch of them as RLlib writes it."""

from __future__ import annotations

import functools
import gzip
import itertools
import json
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged import packed, rows
from sagemaker_rl.experience.logged.cells import BadCell, numbers_in
from sagemaker_rl.experience.logged.layout import REWARD, Choices
from sagemaker_rl.experience.logged.table import (
    MAX_NESTING,
    Table,
    layout_at,
    place_of_step,
    unnested,
)

SUFFIXES = (".json", ".jsonl", ".ndjson")
MAX_RECORD_BYTES = 2**28
_SAMPLE_BYTES = 2**22
_DAMAGE = (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError)
_Record = tuple[str, Any]
"""Its place, and its value."""


def looks_like_a_log(path: Path, choices: Choices) -> bool:
    """A folder of logs often has JSON files with settings or results too."""
    names = ["rewards?", "SampleBatch", "MultiAgentBatch", *map(re.escape, choices.get(REWARD, ()))]
    telltale = re.compile(f'"({"|".join(names)})"'.encode(), re.IGNORECASE)
    try:
        samples = (file.read(_SAMPLE_BYTES) for _, file in _members(path))
        return any(map(telltale.search, samples))
    except _DAMAGE:
        return True


def tables(path: Path, choices: Choices) -> Iterator[Table]:
    try:
        for name, file in _members(path):
            for is_batch, records in itertools.groupby(_records(name, file), _is_batch):
                if is_batch:
                    yield from (_of_batch(path, record, choices) for record in records)
                else:
                    yield from _of_steps(path, records, choices)
    except RecursionError:
        raise UserError(
            f"{path} has values nested more than {MAX_NESTING} deep. Flatten them."
        ) from None
    except _DAMAGE as error:
        raise UserError(f"{path} cannot be read ({error}). Copy it again, or remove it.") from None


def _members(path: Path) -> Iterator[tuple[str, IO[bytes] | gzip.GzipFile]]:
    if path.suffix.lower() != ".zip":
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield str(path), file
        return
    with zipfile.ZipFile(path) as archive:
        for name in sorted(archive.namelist()):
            if name.lower().endswith(SUFFIXES) and not Path(name).name.startswith("."):
                with archive.open(name) as member:
                    yield f"{path}/{name}", member


def _records(name: str, file: IO[bytes] | gzip.GzipFile) -> Iterator[_Record]:
    for count, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES), b""), 1):
        text = line.decode("utf-8-sig", "replace").strip()
        if text.startswith("[") or text == "{":
            # One document, which may run over many lines.
            document = _parsed(line + file.read(MAX_RECORD_BYTES - len(line)), name)
            for index, record in enumerate(document if text != "{" else [document], 1):
                yield f"{name}, entry {index}", record
        elif text:
            place = f"{name}, line {count}"
            yield place, _parsed(line, place)


def _parsed(content: bytes, place: str) -> Any:
    if len(content) >= MAX_RECORD_BYTES:
        raise UserError(
            f"{place} is over the limit of {MAX_RECORD_BYTES:,} bytes. Write a line for each step."
        )
    try:
        return json.loads(content)
    except ValueError as error:
        raise UserError(
            f"{place} is no whole JSON value in UTF-8 ({error}). If its writer was cut off, "
            "remove the line."
        ) from None


def _check_is_object(place: str, value: object) -> None:
    if not isinstance(value, dict):
        raise UserError(f"{place} must be a JSON object with a step or a batch of steps.")


def _is_batch(record: _Record) -> bool:
    place, value = record
    _check_is_object(place, value)
    rewards = value.get("rewards", value.get("reward"))
    columns = [rewards] if rewards is not None else list(value.values()) or [None]
    is_long = all(isinstance(own, list | dict) and len(own) > 1 for own in columns)
    return is_long or value.get("type") in ("SampleBatch", "MultiAgentBatch")


def _of_steps(path: Path, records: Iterator[_Record], choices: Choices) -> Iterator[Table]:
    for first in records:
        count = rows.CHUNK_BYTES // len(repr(first))
        places, steps = zip(first, *itertools.islice(records, count), strict=True)
        columns = dict(unnested("", list(steps)))
        layout = layout_at(places[0], list(columns), choices)
        yield Table(path, layout, columns, places.__getitem__)


def _of_batch(path: Path, record: _Record, choices: Choices) -> Table:
    place, batch = record
    if isinstance(by_policy := batch.get("policy_batches"), dict):
        if len(by_policy) != 1:
            raise UserError(
                f"{place} has the steps of the policies {list(by_policy)}, and training takes "
                "those of one. Remove the others."
            )
        (batch,) = by_policy.values()
        _check_is_object(place, batch)
    if all(isinstance(own, dict) and "".join(own).isdecimal() for own in batch.values()):
        # By default, pandas writes each column as an object with the rows' numbers as keys.
        batch = {name: list(cells.values()) for name, cells in batch.items()}
    columns = dict(unnested("", batch))
    columns.pop("type", None)
    layout = layout_at(place, list(columns), choices)
    used = {name: _batch_column(place, name, columns[name]) for name in layout.used}
    count = len(used[layout.columns[REWARD][0]])
    for name, cells in used.items():
        # An id may stand once for the whole batch.
        if len(cells) == 1 and not isinstance(columns[name], list):
            used[name] = list(cells) * count
        elif len(cells) != count or not count:
            raise UserError(
                f"{place}: {name} has {len(cells)} value(s) for {count} reward(s). Give one for "
                "each step."
            )
    return Table(path, layout, used, functools.partial(place_of_step, place))


def _batch_column(place: str, name: str, cells: Any) -> Sequence[Any]:
    if isinstance(cells, str) and cells.startswith(packed.PREFIX):
        try:
            cells = numbers_in(cells)
        except BadCell as problem:
            raise UserError(f"{place}: {name} {problem}") from None
    is_column = isinstance(cells, list) or getattr(cells, "ndim", 0) > 0
    return cells if is_column else [cells]
