"""Turns tables into rows, and checks each value against the job's spaces."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged import rows
from sagemaker_rl.experience.logged.layout import (
    ACTION,
    LOG_PROBABILITY,
    NEXT_OBSERVATION,
    OBSERVATION,
    PROBABILITIES,
    PROBABILITY,
    REWARD,
    key_of,
    part_of,
)
from sagemaker_rl.experience.logged.linking import Linker
from sagemaker_rl.experience.logged.table import Table
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array, Leaf, Space

DECLARE = (
    "For other actions, set `observation_space` and `action_space`, or name a column of amounts "
    "as `logged_columns.amount`."
)
_ROUNDING = 0.02
"""How far probabilities may be from adding up to 1."""


def read(
    tables: Iterable[Table], agent: AgentSpaces, first_episode: int, is_normalised: bool
) -> Iterator[Array]:
    """`is_normalised` says that real actions were logged from -1 to 1, and not in their bounds."""
    linker = Linker(first_episode)
    first: Table | None = None
    for table in tables:
        first = first or table
        order = _order_as_in(first, table)
        is_step = steps_in(table)
        chunk = np.zeros(len(table), rows.row_type(agent))
        chunk["is_step"] = is_step
        seen = flat_observations(table, OBSERVATION, agent.observation, order)
        _fill_observations(chunk, seen, table.place, agent.observation)
        _fill_steps(chunk, table, rows.action_leaf(agent), is_normalised)
        following = None
        if table.has(NEXT_OBSERVATION):
            following = flat_observations(table, NEXT_OBSERVATION, agent.observation, order)
        linker.link(table, chunk, seen, following)
        if following is None:
            yield chunk
        else:
            yield _with_closing_rows(chunk, following, table, agent.observation)


def steps_in(table: Table) -> Array:
    """A row with no action holds only the observation that ends its episode."""
    return np.asarray(~np.isnan(table.flat(ACTION)).all(axis=1))


def flat_observations(
    table: Table, role: str, space: Space, order: Sequence[int] | None = None
) -> Array:
    """With the numbers of each leaf of the space after those of the one before."""
    names = table.layout.columns[role]
    if order and len(order) == len(names):
        names = [names[index] for index in order]
    leaves = spaces.leaves(space)
    by_path = {part_of(name): name for name in names}
    paths = [".".join(map(str, path)) for path, _ in leaves]
    if by_path.keys() == set(paths):
        names = [by_path[path] for path in paths]
    elif not isinstance(space, Leaf) and all(own and not own.isdecimal() for own in by_path):
        raise _other_env(table, f"the observations {', '.join(names)}", space)
    parts = [table.numbers(name, is_needed=role == OBSERVATION) for name in names]
    values = np.hstack([part.reshape(len(table), -1) for part in parts])
    size = sum(leaf.size for _, leaf in leaves)
    if role != OBSERVATION and np.isnan(values).all():
        return np.full((len(table), size), np.nan)
    if values.shape[1] != size:
        raise _other_env(table, f"{values.shape[1]} number(s) for the {role}", space)
    return values


def parts_of(flat: Array, space: Space) -> list[Array]:
    return np.split(flat, np.cumsum([leaf.size for _, leaf in spaces.leaves(space)])[:-1], axis=1)


def _other_env(table: Table, found: str, space: Space) -> UserError:
    return UserError(
        f"{table.path} has {found}, but the job's observations are {spaces.summary(space)}. Give "
        "it one env's data."
    )


def _order_as_in(first: Table, table: Table) -> list[int] | None:
    """Files may have the same columns in another order."""
    wanted, own = (each.layout.columns[OBSERVATION] for each in (first, table))
    if wanted == own or len(wanted) == 1 or len(own) == 1:
        return None
    keys = list(map(key_of, own))
    if sorted(keys) != sorted(map(key_of, wanted)):
        raise UserError(
            f"{table.path} has the state columns {own}, and earlier files {wanted}. Make them "
            "the same."
        )
    return [keys.index(key_of(name)) for name in wanted]


def _fill_observations(
    chunk: Array, flat: Array, place: Callable[[int], str], space: Space
) -> None:
    views = rows.observations_of(chunk)
    for view, (_, leaf), part in zip(
        views, spaces.leaves(space), parts_of(flat, space), strict=True
    ):
        view[...] = rows.checked(leaf, part, "the state", place)


def _with_closing_rows(chunk: Array, following: Array, table: Table, space: Space) -> Array:
    """After each run of an episode's steps, a row with what followed."""
    is_known = ~np.isnan(following).any(axis=1)
    is_last = np.append(chunk["episode"][1:] != chunk["episode"][:-1], True)
    last = np.flatnonzero(is_last & is_known & chunk["is_step"])
    closing = chunk[last]
    closing["is_step"] = False
    if len(last):
        _fill_observations(closing, following[last], lambda at: table.place(last[at]), space)
    return np.insert(chunk, last + 1, closing)


def _fill_steps(chunk: Array, table: Table, leaf: Leaf, is_normalised: bool) -> None:
    is_step = chunk["is_step"]
    rewards = np.nan_to_num(table.single(REWARD, is_needed=is_step))
    table.refuse(
        ~is_step & (rewards != 0),
        lambda _: (
            f"{table.name(ACTION)} is empty, but the row has a reward. Give the action that "
            "earned it."
        ),
    )
    chunk["reward"] = rows.checked(rows.REWARD, rewards, table.name(REWARD), table.place)
    chunk["action"] = leaf.example()
    chunk["log_probability"] = np.nan
    if not is_step.any():
        return
    actions = _actions(table, leaf, is_step, is_normalised)
    chunk["action"] = rows.checked(leaf, actions, table.name(ACTION), table.place)
    if leaf.kind == "discrete":
        choices = chunk["action"] - int(leaf.low)
        logged = _log_probabilities(table, choices, leaf.counts[0], is_step)
        chunk["log_probability"] = np.where(is_step, logged, np.nan)


def _actions(table: Table, leaf: Leaf, is_step: Array, is_normalised: bool) -> Array:
    def problem(index: int) -> str:
        start = f"{table.name(ACTION)} is {table.shown(ACTION, index)}"
        if leaf.kind == "discrete":
            bounds = f"from {leaf.low:.0f} to {leaf.high:.0f}"
            return f"{start}, and must be a whole number {bounds}. {DECLARE}"
        return (
            f"{start}, which is not in `action_space`. Correct either. If the log has a "
            "network's actions before they were scaled, as RLlib's do, set "
            "`actions_in_input_normalized`."
        )

    values = table.flat(ACTION, is_needed=is_step).astype(np.float64)
    if values.shape[1] != leaf.size:
        table.refuse(is_step, problem)
    low, high = leaf.low.ravel(), leaf.high.ravel()
    if is_normalised and leaf.is_float:
        values = low + (values.clip(-1, 1) + 1) / 2 * (high - low)
    values = np.where(is_step[:, None], values, leaf.example().ravel())
    # A bound in float32 is not quite the number that was written for it.
    is_wrong = ~np.isclose(values, values.clip(low, high), rtol=1e-6 * leaf.is_float, atol=0)
    table.refuse(is_wrong | (values % 1 != 0) & (not leaf.is_float), problem)
    inside: Array = values.clip(low, high)
    return inside


def _log_probabilities(table: Table, choices: Array, count: int, is_step: Array) -> Array:
    """NaN where the log gives none."""
    logged = np.full(len(table), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        if table.has(PROBABILITY):
            logged = np.log(table.single(PROBABILITY))
        if table.has(LOG_PROBABILITY):
            own = table.single(LOG_PROBABILITY)
            logged = np.where(np.isnan(own), logged, own)
        logged = np.where(np.isfinite(logged) & (logged < _ROUNDING), logged.clip(max=0), np.nan)
        if table.has(PROBABILITIES):
            own = np.log(_shares_of(table, choices, count, is_step))
            logged = np.where(np.isnan(own), logged, own)
    return logged


def _shares_of(table: Table, choices: Array, count: int, is_step: Array) -> Array:
    name = table.name(PROBABILITIES)
    shares = table.flat(PROBABILITIES).astype(np.float64)
    is_given = is_step & ~np.isnan(shares).all(axis=1)
    if not is_given.any():
        return np.full(len(table), np.nan)
    adds_up = (shares.min(axis=1) >= 0) & (np.abs(shares.sum(axis=1) - 1) <= _ROUNDING)
    table.refuse(
        is_given & ~(adds_up & (shares.shape[1] == count)),
        lambda index: (
            f"{name} is {table.shown(PROBABILITIES, index)}, and must be a list of {count} shares "
            "that add up to 1."
        ),
    )
    taken: Array = shares[np.arange(len(table)), choices]
    table.refuse(
        is_given & (taken == 0),
        lambda _: f"{name} gives the action that was taken no chance. Log it with more digits.",
    )
    return taken
