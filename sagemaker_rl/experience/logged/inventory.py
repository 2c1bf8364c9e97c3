"""Finds the files of a data set, and reads them once to check them and to learn what they hold."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged import csv_reader, parquet_reader
from sagemaker_rl.experience.logged.rows import observations_of
from sagemaker_rl.job.files import TRANSIENT_SUFFIXES
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array

_PARQUET = (".parquet",)
_CSV = (".csv", ".tsv", ".csv.gz")
_SAMPLE_SIZE = 100


@dataclass(frozen=True)
class Source:
    parquet_files: list[Path]
    csv_files: list[Path]
    other_files: list[Path]
    agent: AgentSpaces

    @classmethod
    def at(cls, location: Path, agent: AgentSpaces | None = None) -> Source:
        """The spaces come from the data, unless `agent` gives them."""
        found = sorted(_files_in(location)) if location.is_dir() else [location]
        found = [_as_its_owner_knows_it(file) for file in found]
        recorded = [file for file in found if file.name.lower().endswith(_PARQUET)]
        tables = [file for file in found if file.name.lower().endswith(_CSV)]
        others = sorted(set(found) - {*recorded, *tables})
        if not recorded and not tables:
            held = f" It holds {others[0].name}, which is of another format." if others else ""
            raise UserError(
                f"{location} has no logged data: no file ends in "
                f"{', '.join(_PARQUET + _CSV)}.{held}"
            )
        if agent is None:
            agent = (
                parquet_reader.spaces_of(recorded[0]) if recorded else csv_reader.spaces_of(tables)
            )
        return cls(recorded, tables, others, agent)

    def chunks(self) -> Iterator[Array]:
        episodes = 0
        for reader, paths in (
            (parquet_reader.read, self.parquet_files),
            (csv_reader.read, self.csv_files),
        ):
            for chunk in reader(paths, self.agent, episodes):
                episodes = max(episodes, int(chunk["episode"].max()) + 1)
                yield chunk


@dataclass(frozen=True)
class Inventory:
    source: Source
    steps: int
    episodes: int
    steps_with_probability: int
    steps_by_chance: int
    """Those whose action had a probability below 1."""
    observations: list[Any]
    """A few real ones."""

    @classmethod
    def of(cls, source: Source) -> Inventory:
        steps = episodes = with_probability = by_chance = 0
        observations: list[Any] = []
        for chunk in source.chunks():
            logged = chunk["log_probability"][chunk["is_step"]]
            steps += len(logged)
            episodes = max(episodes, int(chunk["episode"].max()) + 1)
            with_probability += int(np.isfinite(logged).sum())
            by_chance += int((logged < 0).sum())
            sample = observations_of(chunk[: _SAMPLE_SIZE - len(observations)])
            for parts in zip(*sample, strict=True):
                copies = [np.array(part) for part in parts]
                observations.append(spaces.join(source.agent.observation, copies))
        if not steps:
            raise UserError(
                f"{[*source.parquet_files, *source.csv_files][0]} has no rows. Give the job "
                "logged steps."
            )
        return cls(source, steps, episodes, with_probability, by_chance, observations)

    @property
    def has_probabilities(self) -> bool:
        return self.steps_with_probability == self.steps


def _files_in(folder: Path) -> Iterator[Path]:
    """Leaves out what is hidden, marks such as `_SUCCESS`, and files that are being written."""
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith((".", "_"))]
        for name in names:
            if not name.startswith((".", "_")) and not name.endswith(TRANSIENT_SUFFIXES):
                yield Path(parent, name)


def _as_its_owner_knows_it(file: Path) -> Path:
    """A channel is a link, and an error must name the file where it really is."""
    real = file.resolve()
    return real if real.name == file.name else file
