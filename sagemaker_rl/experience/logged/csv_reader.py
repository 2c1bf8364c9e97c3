"""Reads CSV files in Coach's columns. A row is a step, and an episode's last one terminates it."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged import csv_table, rows
from sagemaker_rl.experience.logged.csv_table import (
    ACTION,
    EPISODE,
    PROBABILITIES,
    REWARD,
    STEP,
    BadCell,
    Line,
    number,
    numbers,
)
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array, Leaf

MAX_INFERRED_ACTIONS = 10_000
_ROUNDING = 0.02
"""How far probabilities may be from adding up to 1."""
_CLOSED = math.inf
_DECLARE = "For other actions, set `observation_space` and `action_space`."


def spaces_of(paths: Sequence[Path]) -> AgentSpaces:
    """Real-valued features, and as many actions as the probabilities or the highest one need."""
    features = actions = 0
    for path, line in ((file, row) for file in paths for row in csv_table.lines(file)):
        features = features or len(line.features)
        try:
            if line.cells[ACTION] and line.cells.get(PROBABILITIES):
                actions = len(numbers(line.cells[PROBABILITIES], PROBABILITIES))
                break
            if line.cells[ACTION]:
                actions = max(actions, _choice(line.cells[ACTION], 0, MAX_INFERRED_ACTIONS - 1) + 1)
        except BadCell as problem:
            raise UserError(f"{csv_table.place(path, line.number)}: {problem}") from None
    if not features:
        raise UserError(f"{paths[0]} has a header and no rows. Give the job logged steps.")
    unbounded = np.full(features, np.inf)
    choice = Leaf("discrete", "int64", np.array(0.0), np.array(max(actions, 1) - 1.0))
    return AgentSpaces(Leaf("box", "float32", -unbounded, unbounded), choice)


def read(paths: Sequence[Path], agent: AgentSpaces, first_episode: int) -> Iterator[Array]:
    """An id names an episode only within its file."""
    numbering = itertools.count(first_episode)
    size = rows.rows_in_chunk(agent)
    columns: list[str] = []
    for path in paths:
        parser = _Parser(path, agent, numbering)
        lines = csv_table.lines(path)
        while chunk := list(itertools.islice(lines, size)):
            own = list(chunk[0].features)
            columns = columns or own
            if own != columns:
                raise UserError(
                    f"{path} has the state columns {own}, and earlier files {columns}. Make them "
                    "the same."
                )
            yield parser.parse(chunk)


class _Parser:
    def __init__(self, path: Path, agent: AgentSpaces, numbering: Iterator[int]) -> None:
        self._path = path
        self._agent = agent
        self._numbering = numbering
        self._action = rows.action_leaf(agent)
        self._episodes: dict[str, tuple[int, float]] = {}
        """By id, the episode's number and its latest `transition_number`."""

    def parse(self, lines: list[Line]) -> Array:
        def place(index: int) -> str:
            return csv_table.place(self._path, lines[index].number)

        leaves = [leaf for _, leaf in spaces.leaves(self._agent.observation)]
        ends = np.cumsum([leaf.size for leaf in leaves])
        if len(lines[0].features) != ends[-1]:
            raise UserError(
                f"{self._path} has {len(lines[0].features)} state column(s), but the job's "
                f"observations are {spaces.summary(self._agent.observation)}. Give it one env's "
                "data."
            )
        parsed: list[tuple[Any, ...]] = []
        try:
            for line in lines:
                features = [number(text, name) for name, text in line.features.items()]
                parsed.append((features, *self._step(line.cells), self._episode(line.cells)))
        except BadCell as problem:
            raise UserError(f"{place(len(parsed))}: {problem}") from None
        states, is_step, actions, rewards, log_probabilities, episodes = map(
            np.array, zip(*parsed, strict=True)
        )
        chunk = np.zeros(len(lines), rows.row_type(self._agent))
        chunk["episode"] = episodes
        chunk["is_step"] = is_step
        chunk["terminated"] = True
        chunk["action"] = rows.checked(self._action, actions, ACTION, place)
        chunk["reward"] = rows.checked(rows.REWARD, rewards, REWARD, place)
        chunk["log_probability"] = log_probabilities
        parts = np.split(states, ends[:-1], axis=1)
        for view, leaf, part in zip(rows.observations_of(chunk), leaves, parts, strict=True):
            view[...] = rows.checked(leaf, part, "the state", place)
        return chunk

    def _step(self, cells: dict[str, str]) -> tuple[bool, list[float], float, float]:
        """Whether the row is a step, its action, its reward, and the action's log-probability."""
        leaf = self._action
        if not cells[ACTION]:
            if cells[REWARD] and number(cells[REWARD], REWARD):
                raise BadCell(
                    f"{ACTION} is empty, but the row has a reward. Give the action that earned it."
                )
            return False, leaf.example().ravel().tolist(), 0.0, math.nan
        reward = number(cells[REWARD], REWARD)
        if leaf.kind != "discrete":
            action = numbers(cells[ACTION], ACTION)
            if not _is_inside(action, leaf):
                raise BadCell(
                    f"{ACTION} is {cells[ACTION][:40]!r}, which is not in `action_space`. Correct "
                    "either."
                )
            return True, action, reward, math.nan
        lowest = int(leaf.low)
        choice = _choice(cells[ACTION], lowest, int(leaf.high))
        text = cells.get(PROBABILITIES)
        if not text:
            return True, [choice], reward, math.nan
        return True, [choice], reward, _log_probability(text, choice - lowest, leaf.counts[0])

    def _episode(self, cells: dict[str, str]) -> int:
        name = cells[EPISODE]
        if not name:
            raise BadCell(f"{EPISODE} is empty. Give every row its episode's id.")
        if name not in self._episodes and not cells[ACTION]:
            raise BadCell(
                f"{ACTION} is empty in the first row of the episode {name[:40]!r}. Give it."
            )
        episode, latest = self._episodes.get(name) or (next(self._numbering), -math.inf)
        if latest == _CLOSED:
            raise BadCell(
                f"the episode {name[:40]!r} goes on after a row with no action. Only its last may "
                "have none."
            )
        step = number(cells[STEP], STEP) if STEP in cells else -math.inf
        if math.isfinite(latest) and step != latest + 1:
            raise BadCell(
                f"{STEP} is {step:g} after {latest:g} in the episode {name[:40]!r}. "
                "Sort each episode's rows, and leave none out."
            )
        self._episodes[name] = episode, step if cells[ACTION] else _CLOSED
        return episode


def _is_inside(action: list[float], leaf: Leaf) -> bool:
    if len(action) != leaf.size:
        return False
    return bool((action >= leaf.low.ravel()).all() and (action <= leaf.high.ravel()).all())


def _choice(text: str, lowest: int, highest: int) -> int:
    values = numbers(text, ACTION)
    if len(values) != 1 or not values[0].is_integer() or not lowest <= values[0] <= highest:
        raise BadCell(
            f"{ACTION} is {text[:40]!r}, and must be a whole number from {lowest} to {highest}. "
            f"{_DECLARE}"
        )
    return int(values[0])


def _log_probability(text: str, index: int, count: int) -> float:
    shares = numbers(text, PROBABILITIES)
    if len(shares) != count or min(shares) < 0 or abs(sum(shares) - 1) > _ROUNDING:
        raise BadCell(
            f"{PROBABILITIES} is {text[:60]!r}, and must be a list of {count} shares that add up "
            "to 1."
        )
    if not shares[index]:
        raise BadCell(
            f"{PROBABILITIES} gives the action that was taken no chance. Log it with more digits."
        )
    return math.log(shares[index])
