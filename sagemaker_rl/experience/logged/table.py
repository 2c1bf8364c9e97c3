"""Some rows of a log, by column. Each format is read into these."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged.cells import BadCell, not_a_number, numbers_in, shown
from sagemaker_rl.experience.logged.layout import OBSERVATION, BadHeader, Choices, Layout
from sagemaker_rl.model.spaces import Array, Space

Cells = Sequence[Any] | Array
MAX_NESTING = 20


@dataclass(frozen=True)
class Table:
    path: Path
    layout: Layout
    columns: Mapping[str, Cells]
    """At least those that the layout uses."""
    place: Callable[[int], str]
    """Says where the row with that index is."""
    observation_space: Space | None = None
    """This and the next are set if the file states them."""
    action_space: Space | None = None

    def __len__(self) -> int:
        return len(self.columns[self.layout.used[0]])

    def has(self, role: str) -> bool:
        return role in self.layout.columns

    def name(self, role: str) -> str:
        return self.layout.columns[role][0]

    def shown(self, role: str, index: int) -> str:
        return ", ".join(shown(self.columns[name][index]) for name in self.layout.columns[role])

    def refuse(self, is_wrong: Array, problem: Callable[[int], str]) -> None:
        """Names the first row that is wrong, if there is one."""
        if is_wrong.any():
            index = int(is_wrong.reshape(len(is_wrong), -1).any(axis=1).argmax())
            raise UserError(f"{self.place(index)}: {problem(index)}")

    def numbers(self, name: str, is_needed: Array | bool = False) -> Array:
        """An entry for each row. Where it is not needed it may be empty, which gives NaN."""
        cells = self.columns[name]
        values = _all_at_once(cells)
        if values is None:
            values = self._one_by_one(name)
        flat = values.reshape(len(values), -1)
        may_be_empty = np.isnan(flat).all(axis=1) & ~np.asarray(is_needed)
        is_wrong = ~np.isfinite(flat).all(axis=1) & ~may_be_empty
        self.refuse(is_wrong, lambda index: f"{name} {not_a_number(cells[index])}")
        return values

    def flat(self, role: str, is_needed: Array | bool = False) -> Array:
        """The role's columns side by side, with a row of numbers for each row."""
        parts = [self.numbers(name, is_needed) for name in self.layout.columns[role]]
        return np.hstack([part.reshape(len(part), -1) for part in parts])

    def single(self, role: str, is_needed: Array | bool = False) -> Array:
        values = self.flat(role, is_needed)
        if values.shape[1] != 1:
            raise UserError(
                f"{self.place(0)}: {self.name(role)} holds {values.shape[1]} numbers. Give one "
                f"for each step, or name another column as `logged_columns.{role}`."
            )
        return values[:, 0].astype(np.float64)

    def _one_by_one(self, name: str) -> Array:
        parsed: list[Array] = []
        try:
            for cell in self.columns[name]:
                parsed.append(numbers_in(cell))
        except BadCell as problem:
            raise UserError(f"{self.place(len(parsed))}: {name} {problem}") from None
        is_empty = [not own.size or (not own.ndim and math.isnan(own)) for own in parsed]
        first = np.zeros(()) if all(is_empty) else parsed[is_empty.index(False)]
        is_uneven = np.array([own.size != first.size for own in parsed]) & ~np.array(is_empty)
        self.refuse(
            is_uneven,
            lambda index: (
                f"{name} has {parsed[index].size} number(s), and other rows {first.size}. Give "
                "every row as many."
            ),
        )
        nothing = np.full(first.shape, np.nan)
        pairs = zip(parsed, is_empty, strict=True)
        return np.array([nothing if empty else own.reshape(first.shape) for own, empty in pairs])


def layout_at(place: str, names: Sequence[str], choices: Choices) -> Layout:
    try:
        return Layout.of(names, choices)
    except BadHeader as problem:
        raise UserError(f"{place}: {problem}") from None


def episode_table(
    path: Path,
    place: str,
    observations: Mapping[str, Cells],
    columns: Mapping[str, Cells],
    choices: Choices,
    stated: tuple[Space | None, Space | None],
) -> Table:
    """An episode has one observation more than it has steps."""
    every = dict(columns)
    for name, cells in observations.items():
        every |= {name: cells[:-1], f"next_{name}": cells[1:]}
    layout = layout_at(place, list(every), choices)
    if len({len(every[name]) for name in layout.used}) > 1:
        raise UserError(f"{place}: the episode's parts differ in length. Record it again.")
    observation_space = None if OBSERVATION in choices else stated[0]
    where = functools.partial(place_of_step, place)
    return Table(path, layout, every, where, observation_space, stated[1])


def place_of_step(place: str, index: int) -> str:
    return f"{place}, step {index + 1}"


def unnested(name: str, cells: Any, depth: int = 0) -> Iterator[tuple[str, Any]]:
    """A column for each part of a dictionary or a tuple, such as `obs.position`."""
    if depth > MAX_NESTING:
        raise RecursionError
    if isinstance(cells, list) and any(isinstance(cell, dict) for cell in cells):
        rows = [cell if isinstance(cell, dict) else {} for cell in cells]
        keys = dict.fromkeys(key for row in rows for key in row)
        cells = {key: [row.get(key) for row in rows] for key in keys}
    if isinstance(cells, tuple):
        cells = dict(enumerate(cells))
    if not isinstance(cells, dict):
        yield name, cells
        return
    for key, part in cells.items():
        yield from unnested(f"{name}.{key}" if name else str(key), part, depth + 1)


def _all_at_once(cells: Cells) -> Array | None:
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub":
        return cells if cells.size else None
    if isinstance(cells[0], np.ndarray) or any(type(c) is str and "_" in c for c in cells):
        return None
    with contextlib.suppress(ValueError, TypeError, OverflowError):
        values = np.array(cells, np.float64)
        return values if values.size else None
    return None
