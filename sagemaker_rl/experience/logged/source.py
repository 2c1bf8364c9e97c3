"""Finds the files of a data set, and reads each in its format."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged import (
    csv_table,
    inferred_spaces,
    json_table,
    minari_table,
    parquet_reader,
    parquet_table,
    table_reader,
)
from sagemaker_rl.experience.logged.layout import AMOUNT, CHOICE, OBSERVATION, Choices
from sagemaker_rl.experience.logged.table import Table
from sagemaker_rl.job.files import TRANSIENT_SUFFIXES
from sagemaker_rl.model.spaces import Array

_PARQUET = (".parquet", ".pq")
_CSV = (".csv", ".tsv", ".csv.gz", ".tsv.gz")
_JSON = (*json_table.SUFFIXES, *(f"{suffix}.gz" for suffix in json_table.SUFFIXES))
_MARKS_OF_TABLES = {
    "Delta Lake": "_delta_log/[0-9]*",
    "Iceberg": "metadata/[v0-9]*.metadata.json*",
    "Hudi": ".hoodie/*",
}
_SAMPLE_ROWS, _SAMPLE_NUMBERS = 2000, 2**20


@dataclass(frozen=True)
class Files:
    recorded: list[Path]
    """By `--record`."""
    logs: list[Path]
    """By others. A Minari data set is a folder."""
    others: list[Path]
    choices: Choices

    @classmethod
    def at(cls, locations: Sequence[Path], choices: Choices) -> Files:
        found = [file for location in locations for file in sorted(_files_in(location))]
        found = list(dict.fromkeys(map(_as_its_owner_knows_it, found)))
        _refuse_versioned_tables(_ending(found, _PARQUET))
        recorded = [file for file in _ending(found, _PARQUET) if parquet_reader.is_recorded(file)]
        logs = {
            *(set(_ending(found, _PARQUET + _CSV)) - set(recorded)),
            *(folder for folder in found if folder.is_dir()),
            *(file for file in _ending(found, _JSON) if json_table.looks_like_a_log(file, choices)),
        }
        # An archive often lies beside what was unpacked from it.
        if not recorded and not logs:
            archives = _ending(found, (".zip",))
            logs = {file for file in archives if json_table.looks_like_a_log(file, choices)}
            logs = logs or set(_ending(found, _JSON))
        others = sorted(set(found) - {*recorded, *logs})
        if not recorded and not logs:
            held = f" It holds {others[0].name}, which is of another format." if others else ""
            held += " Unpack it." if _ending(others[:1], (".zip", ".tar", ".tar.gz")) else ""
            raise UserError(
                f"{locations[0].resolve()} has no logged data: no file ends in .parquet, .csv, "
                f".tsv, .json or .jsonl, and it is no Minari data set.{held}"
            )
        return cls(recorded, sorted(logs, key=_by_numbers), others, choices)

    def __len__(self) -> int:
        return len(self.recorded) + len(self.logs)

    def tables(self) -> Iterator[Table]:
        for path in self.logs:
            if path.is_dir():
                yield from minari_table.tables(path, self.choices)
            elif _ending([path], _PARQUET):
                yield from parquet_table.tables(path, self.choices)
            elif _ending([path], _CSV):
                yield from csv_table.tables(path, self.choices)
            else:
                yield from json_table.tables(path, self.choices)

    def spaces(self, has_real_actions: bool = False) -> tuple[AgentSpaces, bool]:
        """And whether the files state the action space. If not, it is inferred from the values."""
        if self.recorded:
            return parquet_reader.spaces_of(self.recorded[0]), True
        tables = self.tables()
        if (first := next(tables, None)) is None:
            raise UserError(f"{self.logs[0]} has no rows. Give the job logged steps.")
        is_real = AMOUNT in self.choices or (has_real_actions and CHOICE not in self.choices)
        agent = inferred_spaces.spaces_of(first, tables, is_real)
        return agent, first.action_space is not None


@dataclass(frozen=True)
class Source:
    files: Files
    agent: AgentSpaces
    has_stated_actions: bool = True
    has_normalised_actions: bool = False

    @classmethod
    def at(
        cls,
        location: Path | Sequence[Path],
        agent: AgentSpaces | None = None,
        choices: Choices | None = None,
    ) -> Source:
        """The spaces come from the data, unless `agent` gives them."""
        files = Files.at([location] if isinstance(location, Path) else location, choices or {})
        return cls(files, agent) if agent else cls(files, *files.spaces())

    def chunks(self, on_table: Callable[[Table], Table] = lambda table: table) -> Iterator[Array]:
        episodes = 0
        for chunk in parquet_reader.read(self.files.recorded, self.agent, 0):
            episodes = int(chunk["episode"].max()) + 1
            yield chunk
        tables = map(on_table, self.files.tables())
        yield from table_reader.read(tables, self.agent, episodes, self.has_normalised_actions)

    def first_observations(self) -> list[list[Array]]:
        """The leaves of some, before they are cast. Recorded files have been cast already."""
        space = self.agent.observation
        found: list[list[Array]] = []
        for table in self.files.tables():
            flat = table_reader.flat_observations(table, OBSERVATION, space)
            room = min(_SAMPLE_ROWS, 2 + _SAMPLE_NUMBERS // flat.shape[1]) - len(found)
            found += map(list, zip(*table_reader.parts_of(flat[:room], space), strict=True))
            if len(table) >= room:
                break
        return found


def _refuse_versioned_tables(files: Sequence[Path]) -> None:
    """A pattern or a partition may be named, so any folder above a file can be the table."""
    for folder in sorted({folder for file in files for folder in file.absolute().parents}):
        for kind, mark in _MARKS_OF_TABLES.items():
            if any(folder.glob(mark)):
                raise UserError(
                    f"{folder} is a table of {kind}, whose files also hold the rows that were "
                    "deleted or replaced. Export its current rows, sorted by episode and step, to "
                    "another folder as Parquet or CSV, and give the job that folder."
                )


def _by_numbers(path: Path) -> tuple[list[str | int], Path]:
    """So that day9 comes before day10."""
    parts = re.split(r"(\d+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], path


def _ending(files: Sequence[Path], suffixes: tuple[str, ...]) -> list[Path]:
    return [file for file in files if file.name.lower().endswith(suffixes)]


def _files_in(location: Path) -> Iterator[Path]:
    """Leaves out what is hidden, marks such as `_SUCCESS`, and files that are being written."""
    if not location.is_dir():
        is_minaris = location.suffix == ".hdf5" and minari_table.is_data_set(location.parent)
        yield location.parent if is_minaris else location
    for parent, folders, names in os.walk(location):
        if minari_table.is_data_set(Path(parent)):
            folders.clear()
            yield Path(parent)
            continue
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        for name in names:
            if not name.startswith((".", "_")) and not name.endswith(TRANSIENT_SUFFIXES):
                yield Path(parent, name)


def _as_its_owner_knows_it(file: Path) -> Path:
    """A channel is a link, and an error must name the file where it really is."""
    real = file.resolve()
    return real if real.name == file.name else file
