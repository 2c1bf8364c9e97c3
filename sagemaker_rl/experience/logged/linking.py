"""Tells which rows of the tables make up each episode."""

from __future__ import annotations

import contextlib
import datetime
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged.layout import (
    ACTION,
    AGENT,
    DONE,
    EPISODE,
    FLAGS,
    NEXT_OBSERVATION,
    STEP,
    TERMINATED,
    TRUNCATED,
)
from sagemaker_rl.experience.logged.table import Table
from sagemaker_rl.model.spaces import Array


@dataclass(slots=True)
class _Episode:
    """With what its latest row said."""

    number: int
    first_step: int
    path: Path
    rows: int = 0
    step: float = math.nan
    terminated: bool = False
    truncated: bool = False
    is_closed: bool = False
    """By a row with no action."""
    next_observation: Array | None = None

    @property
    def has_ended(self) -> bool:
        return self.terminated or self.truncated


@dataclass(frozen=True)
class _Row:
    table: Table
    index: int
    name: str
    step: float
    is_flagged: bool

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.table.place(self.index)}: {problem}")

    @property
    def episode(self) -> str:
        return f"the episode {self.name[:40]!r}" if self.name else "an episode"


class Linker:
    """An id names an episode within its file, unless the next file plainly carries it on."""

    def __init__(self, first_episode: int) -> None:
        self._next_number = first_episode
        self._by_id: dict[str, _Episode] = {}
        self._latest: _Episode | None = None
        self._episodes_in_file: dict[Path, int] = {}
        self._files_with_sequences: set[Path] = set()

    def link(self, table: Table, chunk: Array, seen: Array, following: Array | None) -> None:
        """Fills in the episodes and their ends. The arrays are the flat observations."""
        terminated, truncated = _flags(table)
        steps = _steps(table)
        is_step = chunk["is_step"].tolist()
        is_known: Array = np.zeros(len(table), bool)
        carries_on = is_known
        if following is not None:
            is_known = np.asarray(~np.isnan(following).any(axis=1))
            carries_on = np.append(False, _are_equal(seen[1:], following[:-1]))
        linked = []
        for index, name in enumerate(_ids(table)):
            row = _Row(table, index, name, steps[index], terminated[index] or truncated[index])
            episode = self._by_id.get(name)
            if not is_step[index]:
                episode = self._closed(episode, row)
            else:
                follows = None
                if episode and episode.next_observation is not None:
                    is_adjacent = index > 0 and episode is self._latest
                    follows = bool(
                        carries_on[index]
                        if is_adjacent
                        else _are_equal(seen[index], episode.next_observation)
                    )
                episode = self._by_id[name] = self._episode_of(episode, row, follows)
            episode.rows += 1
            if episode.rows > 1:
                self._files_with_sequences.add(table.path)
            episode.path = table.path
            episode.step = row.step
            episode.terminated |= terminated[index]
            episode.truncated |= truncated[index]
            episode.next_observation = None
            if following is not None and is_known[index] and not episode.has_ended:
                episode.next_observation = following[index].copy()
            self._latest = episode
            linked.append(
                (episode.number, episode.first_step, episode.terminated, episode.truncated)
            )
        fields = ("episode", "first_step", "terminated", "truncated")
        for field, values in zip(fields, zip(*linked, strict=True), strict=True):
            chunk[field] = values
        if meaning := _meaning_of_an_unflagged_end(table):
            chunk[meaning] |= ~(chunk["terminated"] | chunk["truncated"])

    def _closed(self, episode: _Episode | None, row: _Row) -> _Episode:
        is_here = episode and (episode.path == row.table.path or episode is self._latest)
        if not episode or not is_here:
            raise row.error(
                f"{row.table.name(ACTION)} is empty in the first row of {row.episode}. Give it."
            )
        if episode.is_closed:
            raise _goes_on(row)
        episode.is_closed = True
        return episode

    def _episode_of(self, earlier: _Episode | None, row: _Row, follows: bool | None) -> _Episode:
        """`follows` says whether the row's observation is the one that `earlier` expects."""
        if earlier is None:
            return self._begin(row)
        is_same_file = earlier.path == row.table.path
        if earlier.has_ended or earlier.is_closed:
            if is_same_file and row.name:
                self._check_can_begin_again(earlier, row)
            return self._begin(row)
        if follows:
            return earlier
        if not is_same_file:
            goes_on = follows is None and self._goes_on_in_a_new_file(earlier, row)
            return earlier if goes_on else self._begin(row)
        if follows is None:
            _check_order(earlier, row)
            return earlier
        if _meaning_of_an_unflagged_end(row.table) == TERMINATED:
            raise row.error(
                f"the observation is not the {row.table.name(NEXT_OBSERVATION)} of the row before "
                f"it in {row.episode}. Sort each episode's rows, or add a column `terminated`."
            )
        return self._begin(row, is_after_gap=True)

    def _goes_on_in_a_new_file(self, earlier: _Episode, row: _Row) -> bool:
        if row.step == earlier.step + 1:
            return True
        if not row.name or row.step <= earlier.step:
            return False
        is_unfinished = _meaning_of_an_unflagged_end(row.table) is None
        is_split = earlier is self._latest and self._episodes_in_file.get(earlier.path, 0) > 1
        has_sequences = self._files_with_sequences & {earlier.path, row.table.path}
        if not (is_unfinished or is_split or has_sequences):
            raise row.error(
                f"{row.episode} is also in {earlier.path.name}, where each id has one row. If it "
                "goes on here, add a column `step` that counts on by 1. If each row is an episode, "
                "add a column `terminated` that is true."
            )
        return is_unfinished or is_split

    def _begin(self, row: _Row, is_after_gap: bool = False) -> _Episode:
        first_step = int(is_after_gap)
        if row.table.has(NEXT_OBSERVATION) and row.table.layout.is_rllibs and row.step > 1:
            first_step = int(min(row.step, 2**31))
        path = row.table.path
        self._episodes_in_file[path] = self._episodes_in_file.get(path, 0) + 1
        self._next_number += 1
        return _Episode(self._next_number - 1, first_step, path)

    def _check_can_begin_again(self, earlier: _Episode, row: _Row) -> None:
        if not earlier.has_ended:
            raise _goes_on(row)
        is_always_flagged = earlier.rows == 1 and row.is_flagged and earlier is self._latest
        if (
            is_always_flagged
            and not row.step <= earlier.step
            and not row.table.has(NEXT_OBSERVATION)
        ):
            flags = " or ".join(row.table.name(role) for role in FLAGS if row.table.has(role))
            raise row.error(
                f"{row.episode} goes on after its end. Set {flags} only in an episode's last row, "
                f"or set `logged_columns.{EPISODE}` to null if each such row is an episode."
            )


def _goes_on(row: _Row) -> UserError:
    return row.error(
        f"{row.episode} goes on after a row with no action. Only its last may have none."
    )


def _check_order(earlier: _Episode, row: _Row) -> None:
    is_strict = row.table.layout.counts_every_step and not math.isnan(earlier.step)
    if row.step < earlier.step or (is_strict and row.step != earlier.step + 1):
        raise row.error(
            f"{row.table.name(STEP)} is {row.table.shown(STEP, row.index)} in {row.episode}, and "
            "does not follow on from its row before. Sort each episode's rows, and leave none out."
        )


def _meaning_of_an_unflagged_end(table: Table) -> str | None:
    """Where the ids say that an episode is over, the flag that the log lacks must be the reason."""
    if not table.has(EPISODE) or table.has(DONE):
        return None
    if not table.has(TERMINATED):
        return TERMINATED
    return None if table.has(TRUNCATED) else TRUNCATED


def _are_equal(first: Array, second: Array) -> Array:
    """But for the rounding of numbers that were written as text."""
    return np.asarray(np.isclose(first, second, rtol=1e-6, atol=1e-6).all(axis=-1))


def _ids(table: Table) -> list[str]:
    if not table.has(EPISODE):
        return [""] * len(table)
    name = table.name(EPISODE)
    is_empty = np.array([cell in (None, "") for cell in _listed(table, name)])
    table.refuse(is_empty, lambda _: f"{name} is empty. Give every row its episode's id.")
    names = [own for role in (EPISODE, AGENT) for own in table.layout.columns.get(role, ())]
    rows = zip(*(_listed(table, own) for own in names), strict=True)
    return ["/".join(str(cell) for cell in row if cell is not None) for row in rows]


def _listed(table: Table, name: str) -> list[object]:
    cells = table.columns[name]
    return list(cells.tolist() if isinstance(cells, np.ndarray) else cells)


def _steps(table: Table) -> list[float]:
    """Numbers or dates. A column that merely has a usual name may hold anything else."""
    if not table.has(STEP):
        return [math.nan] * len(table)
    try:
        return list(table.single(STEP).tolist())
    except UserError as error:
        with contextlib.suppress(ValueError, OverflowError):
            return [_seconds(cell) for cell in _listed(table, table.name(STEP))]
        if table.layout.counts_every_step or STEP in table.layout.chosen:
            raise UserError(f"{error} A date must be written as 2024-12-31.") from None
    return [math.nan] * len(table)


def _seconds(date: object) -> float:
    if date in (None, ""):
        return math.nan
    moment = datetime.datetime.fromisoformat(str(date))
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _flags(table: Table) -> tuple[list[bool], list[bool]]:
    terminated, truncated, done = (_flag(table, role) for role in FLAGS)
    if not table.has(TERMINATED):
        terminated = done & ~truncated
    return terminated.tolist(), (truncated | (done & ~terminated)).tolist()


def _flag(table: Table, role: str) -> Array:
    if not table.has(role):
        return np.zeros(len(table), bool)
    fix = f"If the column means something else, set `logged_columns.{role}` to null."
    try:
        values = np.nan_to_num(table.single(role))
    except UserError as error:
        problem = str(error).partition(", and must be")[0]
        raise UserError(f"{problem}, and must be true or false. {fix}") from None
    table.refuse(
        (values != 0) & (values != 1),
        lambda index: (
            f"{table.name(role)} is {table.shown(role, index)}, and must be true or false. {fix}"
        ),
    )
    is_set: Array = values == 1
    return is_set
