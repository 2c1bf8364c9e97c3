"""Reads the files that `recording` writes."""

from __future__ import annotations

import contextlib
import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged.recording import (
    ACTIONS,
    FORMAT_VERSION,
    METADATA_KEY,
    NEXT_OBSERVATIONS,
    OBSERVATIONS,
)
from sagemaker_rl.experience.logged.rows import (
    REWARD,
    action_leaf,
    checked,
    observations_of,
    row_type,
    rows_in_chunk,
)
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array, Leaf

_PLAIN_COLUMNS = (
    "episode_id",
    "step",
    "reward",
    "terminated",
    "truncated",
    "action_log_probability",
    ACTIONS,
)
_DAMAGE = (
    *(pa.ArrowException, OSError, zlib.error, RecursionError),
    *(ValueError, LookupError, TypeError, AttributeError),
)


def is_recorded(path: Path) -> bool:
    with opened(path) as file:
        return METADATA_KEY in (file.schema_arrow.metadata or {})


def spaces_of(path: Path) -> AgentSpaces:
    with opened(path) as file:
        return _spaces_in(file, path)


def read(paths: Sequence[Path], agent: AgentSpaces, first_episode: int) -> Iterator[Array]:
    """An episode may go on in the next file.

    After a gap, such as a lost file, the rest counts as another one.
    """
    position = _Position(first_episode - 1)
    names = [
        spaces.tensor_names(agent.observation, stem) for stem in (OBSERVATIONS, NEXT_OBSERVATIONS)
    ]
    columns = [*_PLAIN_COLUMNS, *names[0], *names[1]]
    for path in paths:
        with opened(path) as file:
            if (own := _spaces_in(file, path).summary()) != agent.summary():
                raise UserError(
                    f"{path} has {own}, but the job has {agent.summary()}. Give it one env's data."
                )
            if missing := [name for name in columns if name not in file.schema_arrow.names]:
                raise UserError(f"{path} has no column '{missing[0]}'. Record it again.")
            done = 0
            for batch in file.iter_batches(
                rows_in_chunk(agent), columns=columns, use_threads=False
            ):
                if len(batch):
                    yield _rows(_Chunk(batch, path, done), agent, position)
                done += len(batch)


@dataclass
class _Position:
    """Where the previous chunk ended."""

    episode: int
    first_step: int = 0
    expected: tuple[Any, int] | None = None
    """The id and the step that would carry its episode on."""


@dataclass
class _Chunk:
    batch: Any
    path: Path
    rows_before: int

    def place(self, index: int) -> str:
        return f"{self.path}, row {self.rows_before + index + 1}"

    def column(self, name: str) -> Any:
        column = self.batch[name]
        if column.null_count:
            index = int(column.is_null().to_numpy(zero_copy_only=False).argmax())
            raise UserError(f"{self.place(index)}: {name} is empty. Remove that episode.")
        return column

    def plain(self, name: str) -> Array:
        values: Array = self.column(name).to_numpy(zero_copy_only=False)
        return values

    def values(self, name: str, leaf: Leaf) -> Array:
        column = self.column(name)
        flat = (column.flatten() if leaf.shape else column).to_numpy(zero_copy_only=False)
        if flat.size != len(column) * leaf.size:
            raise UserError(
                f"{self.path}: {name} must have {leaf.size} number(s) in each row. Record it again."
            )
        return checked(leaf, flat, name, self.place)


def _rows(chunk: _Chunk, agent: AgentSpaces, position: _Position) -> Array:
    """Each run of consecutive steps, and after it a row with what followed."""
    ids, steps, terminated, truncated = map(
        chunk.plain, ("episode_id", "step", "terminated", "truncated")
    )
    ended = terminated | truncated
    goes_on = (ids[1:] == ids[:-1]) & (steps[1:] == steps[:-1] + 1) & ~ended[:-1]
    begins = np.append((ids[0], steps[0]) != position.expected, ~goes_on)
    runs = np.cumsum(begins)
    own = np.zeros(len(ids), row_type(agent))
    own["episode"] = position.episode + runs
    own["first_step"] = np.append(position.first_step, steps[begins])[runs]
    own["terminated"] = terminated
    own["truncated"] = truncated
    own["is_step"] = True
    own["reward"] = chunk.values("reward", REWARD)
    own["action"] = chunk.values(ACTIONS, action_leaf(agent))
    own["log_probability"] = chunk.batch["action_log_probability"].to_numpy(zero_copy_only=False)
    if np.isinf(own["log_probability"]).any():
        place = chunk.place(int(np.isinf(own["log_probability"]).argmax()))
        raise UserError(
            f"{place}: action_log_probability is infinite. Leave it empty if it is not known."
        )
    last = np.flatnonzero(np.append(~goes_on, True))
    closing = own[last]
    closing["is_step"] = False
    for rows, stem, which in ((own, OBSERVATIONS, slice(None)), (closing, NEXT_OBSERVATIONS, last)):
        names = spaces.tensor_names(agent.observation, stem)
        leaves = spaces.leaves(agent.observation)
        for view, name, (_, leaf) in zip(observations_of(rows), names, leaves, strict=True):
            view[...] = chunk.values(name, leaf)[which]
    position.episode = int(own["episode"][-1])
    position.first_step = int(own["first_step"][-1])
    position.expected = None if ended[-1] else (ids[-1], int(steps[-1]) + 1)
    return np.insert(own, last + 1, closing)


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Any]:
    try:
        with parquet.ParquetFile(path, page_checksum_verification=True) as file:
            yield file
    except _DAMAGE as error:
        raise UserError(
            f"{path} is damaged ({type(error).__name__}: {error}). Copy it again, or remove it."
        ) from None


def _spaces_in(file: Any, path: Path) -> AgentSpaces:
    description = json.loads(file.schema_arrow.metadata[METADATA_KEY])
    if description["format_version"] > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {description['format_version']}, and this sagemaker_rl "
            f"reads up to {FORMAT_VERSION}. Upgrade sagemaker_rl."
        )
    return AgentSpaces(
        *(spaces.space_from_json(description[key]) for key in ("observation_space", "action_space"))
    )
