"""What a request asks for, whatever its format, and the answer to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from sagemaker_rl.errors import InputError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.graph import Graph, Prediction
from sagemaker_rl.model.loading import Model
from sagemaker_rl.model.spaces import Array, Leaf

OPTIONS = ("policy", "deterministic", "seed", "column_order")
MEGABYTE = 2**20
MAX_OBSERVATIONS = 1_000_000
MAX_STATE_NUMBERS = 4_000_000
_STATE_NUMBERS_AT_ONCE = 500_000
"""An answer with more is sent in pieces, unless it is in columns."""
_ROWS_AT_ONCE = 1024


@dataclass(slots=True)
class Query:
    graph: Graph
    columns: list[Array]
    """A checked batch for each leaf of the observation space."""
    states: Sequence[Array | None] | None
    """None stands for the state at an episode's start, of one observation or of all."""
    options: Mapping[str, Any]
    is_columnar: bool = False
    before_each_piece: Callable[[], None] | None = None
    """It may raise, to drop the work."""

    def __post_init__(self) -> None:
        self.graph.check_mask(self.columns)

    def wants_best_actions(self) -> bool:
        return not self.options or bool(_option(self.options, "deterministic", bool, True))

    def count_out_of_bounds(self) -> int:
        """Such observations are answered, since envs often leave their own bounds."""
        is_outside = None
        leaves = spaces.leaves(self.graph.entry.observation_space)
        for (_, leaf), column in zip(leaves, self.columns, strict=True):
            if bounds := leaf.bounds_to_watch:
                own: Any = (column < bounds[0]) | (column > bounds[1])
                if own.any():
                    own = own.reshape(len(column), -1).any(axis=1)
                    is_outside = own if is_outside is None else is_outside | own
        return 0 if is_outside is None else int(is_outside.sum())

    @property
    def has_too_much_state(self) -> bool:
        """Whether the next states are too many to hold at once."""
        numbers = len(self.columns[0]) * self.graph.entry.state_size
        return numbers > _STATE_NUMBERS_AT_ONCE and not self.is_columnar

    def answer(self, with_state: bool = True) -> Prediction:
        if len(self.columns[0]) <= _ROWS_AT_ONCE and not self.has_too_much_state:
            return self._run(self.columns, self.states, self._random())
        answers = [
            answer if with_state else replace(answer, state=None)
            for answer in self.answer_in_pieces()
        ]
        pieces_by_part = zip(*(answer.action_parts for answer in answers), strict=True)
        parts = [np.concatenate(pieces) for pieces in pieces_by_part]
        state = _joined([answer.state for answer in answers])
        log_probabilities = _joined([answer.log_probabilities for answer in answers])
        return Prediction(parts, None, state, log_probabilities)

    def answer_in_pieces(self) -> Iterator[Prediction]:
        """onnxruntime never gives back the memory that a large batch took."""
        random = self._random()
        at_once = _STATE_NUMBERS_AT_ONCE // max(1, self.graph.entry.state_size)
        at_once = max(1, min(at_once, _ROWS_AT_ONCE))
        for start in range(0, len(self.columns[0]), at_once):
            if self.before_each_piece:
                self.before_each_piece()
            rows = slice(start, start + at_once)
            states = None if self.states is None else self.states[rows]
            yield self._run([column[rows] for column in self.columns], states, random)

    def _random(self) -> np.random.Generator | None:
        if self.wants_best_actions():
            return None
        return np.random.default_rng(_option(self.options, "seed", int, None))

    def _run(
        self,
        columns: list[Array],
        states: Sequence[Array | None] | None,
        random: np.random.Generator | None,
    ) -> Prediction:
        batch = self.graph.initial_states(len(columns[0]))
        if batch is not None:
            for row, state in enumerate(states or ()):
                if state is not None:
                    batch[row] = state
        return self.graph.run(columns, batch, random)


def graph_named_in_headers(model: Model, options: Mapping[str, Any]) -> Graph:
    try:
        return model.graph(options.get("policy"))
    except InputError as error:
        raise InputError(
            f"{error} Give policy=NAME in the query string or in "
            "X-Amzn-SageMaker-Custom-Attributes."
        ) from None


def first_bad_row(leaf: Leaf, rows: list[Any] | Array) -> int:
    """By halving, since reading a million rows one by one would take seconds."""
    start, stop = 0, len(rows)
    while stop - start > 1:
        middle = (start + stop) // 2
        try:
            leaf.read(rows[start:middle], "", batch=middle - start)
            start = middle
        except InputError:
            stop = middle
    return start


def row_width(graph: Graph) -> int:
    return sum(leaf.size for _, leaf in spaces.leaves(graph.entry.observation_space))


def megabytes_that_fit(graph: Graph) -> int:
    """No text of this size has too many observations. It is at least 1."""
    return (_max_count(graph) - 1) * _shortest_line(graph) // MEGABYTE


def check_count(count: int, graph: Graph, is_columnar: bool = False) -> None:
    """An answer in columns cannot be sent in pieces."""
    if count == 1:
        return
    limit = _max_count_at_once(graph) if is_columnar else _max_count(graph)
    if not 0 < count <= limit:
        raise InputError(f"The request has {count:,} observations; expected from 1 to {limit:,}.")


def _max_count(graph: Graph) -> int:
    # Batch transform cannot be told to send less than a megabyte.
    return max(_max_count_at_once(graph), MEGABYTE // _shortest_line(graph) + 2)


def _max_count_at_once(graph: Graph) -> int:
    return min(MAX_OBSERVATIONS, MAX_STATE_NUMBERS // max(1, graph.entry.state_size))


def _shortest_line(graph: Graph) -> int:
    """A digit and a separator for each number."""
    return 2 * row_width(graph)


def _option(options: Mapping[str, Any], name: str, kind: type, default: Any) -> Any:
    value = options.get(name)
    if value is None:
        return default
    if type(value) is not kind or value < 0:  # type: ignore[operator]
        expected = "true or false" if kind is bool else "a whole number of 0 or more"
        raise InputError(f"'{name}' must be {expected}, not {value!r:.50}.")
    return value


def _joined(arrays: list[Any]) -> Array | None:
    return None if arrays[0] is None else np.concatenate(arrays)
