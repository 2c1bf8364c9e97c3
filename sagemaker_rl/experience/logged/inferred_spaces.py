"""The spaces of a log that the job declares none for."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged.layout import (
    ACTION,
    AMOUNT,
    CHOICE,
    OBSERVATION,
    PROBABILITIES,
    part_of,
)
from sagemaker_rl.experience.logged.table import Table
from sagemaker_rl.experience.logged.table_reader import steps_in
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array, Leaf, Space

MAX_ACTIONS = 10_000
_MAX_UNASKED, _MAX_UNASKED_WITH_GAPS = 64, 20
"""The most choices that whole numbers are taken for, and the most if under half of them occur."""
_STRAY_FRACTIONS = 0.01
"""A smaller share of fractions among whole actions is taken for mistakes, and refused."""


def spaces_of(first: Table, others: Iterator[Table], has_real_actions: bool) -> AgentSpaces:
    return AgentSpaces(
        first.observation_space or _observation_space(first),
        first.action_space or _action_space(itertools.chain([first], others), has_real_actions),
    )


def _observation_space(table: Table) -> Space:
    names = table.layout.columns[OBSERVATION]
    paths = {part_of(name) or "": name for name in names}
    if all(path and not path.isdecimal() for path in paths):
        return _dictionary({path: _box(table.numbers(name)) for path, name in paths.items()})
    return _box(table.numbers(names[0]) if len(names) == 1 else table.flat(OBSERVATION))


def _dictionary(by_path: Mapping[str, Leaf]) -> Space:
    children: dict[str, Space] = {}
    for key in {path.partition(".")[0] for path in by_path}:
        inside = {
            path.removeprefix(f"{key}."): leaf
            for path, leaf in by_path.items()
            if path.startswith(f"{key}.")
        }
        children[key] = by_path[key] if key in by_path else _dictionary(inside)
    return spaces.dictionary(children)


def _box(values: Array) -> Leaf:
    shape = values.shape[1:] or (1,)
    if values.dtype == np.uint8 and len(shape) > 1:
        return Leaf("box", "uint8", np.zeros(shape), np.full(shape, 255.0))
    return Leaf("box", "float32", np.full(shape, -np.inf), np.full(shape, np.inf))


def _action_space(tables: Iterator[Table], is_real: bool) -> Leaf:
    """As many choices as the probabilities or the values need, or the range of real values."""
    extremes: list[Array] = []
    count = fractions = 0
    taken: dict[int, set[float]] = collections.defaultdict(set)
    for table in tables:
        is_step = steps_in(table)
        if table.has(PROBABILITIES) and not np.isnan(shares := table.flat(PROBABILITIES)).all():
            return Leaf("discrete", "int64", np.array(0.0), np.array(shares.shape[1] - 1.0))
        values = table.flat(ACTION, is_needed=is_step)[is_step].astype(np.float64)
        # Reading refuses a table whose actions have another size.
        if len(values) and (not extremes or values.shape[1] == len(extremes[0])):
            extremes += [values.min(axis=0), values.max(axis=0)]
            count += len(values)
            fractions += int((values % 1 != 0).any(axis=1).sum())
            for index, column in enumerate(values.T):
                if len(taken[index]) < _MAX_UNASKED:
                    taken[index].update(column.tolist())
    low = np.min(extremes or [np.zeros(1)], axis=0)
    high = np.max(extremes or [np.zeros(1)], axis=0)
    if is_real or fractions > _STRAY_FRACTIONS * count:
        margin = np.where(low == high, 1.0, 0.0)
        return Leaf("box", "float32", low - margin, high + margin)
    for index, own in taken.items():
        _refuse_what_may_be_amounts(table, low[index], high[index], len(own))
    low = np.ceil(low).clip(-MAX_ACTIONS, 0)
    high = np.floor(high).clip(low, low + MAX_ACTIONS - 1)
    if len(low) > 1:
        return Leaf("multi_discrete", "int64", low, high)
    return Leaf("discrete", "int64", np.array(low[0]), np.array(high[0]))


def _refuse_what_may_be_amounts(table: Table, low: float, high: float, taken: int) -> None:
    """Nothing in the numbers tells 300 products from up to 300 pieces of one."""
    count = high - min(low, 0) + 1
    limit = _MAX_UNASKED if taken >= count / 2 else _MAX_UNASKED_WITH_GAPS
    if count > limit and CHOICE not in table.layout.chosen:
        names = ",".join(table.layout.columns[ACTION])
        raise UserError(
            f"{table.path}: {names} holds whole numbers from {low:,.0f} to {high:,.0f}, which "
            f"could be amounts or {count:,.0f} separate choices. Say which in `logged_columns`, in "
            f"place of any `action`: {{'{AMOUNT}': {names!r}}} or {{'{CHOICE}': {names!r}}}."
        )
