"""What a request asks for, whatever its format, and the answer to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from sagemaker_rl.errors import InputError
from sagemaker_rl.model.graph import Graph, Prediction
from sagemaker_rl.model.loading import Model
from sagemaker_rl.model.spaces import Array

OPTIONS = ("policy", "deterministic", "seed")
MAX_OBSERVATIONS = 1_000_000
MAX_STATE_NUMBERS = 4_000_000
_ROWS_AT_ONCE = 1024


@dataclass(slots=True)
class Query:
    graph: Graph
    columns: list[Array]
    """A checked batch for each leaf of the observation space."""
    state: Array | None
    options: Mapping[str, Any]
    is_columnar: bool = False

    def answer(self) -> Prediction:
        random = None
        count = len(self.columns[0])
        if self.options and not _option(self.options, "deterministic", bool, True):
            random = np.random.default_rng(_option(self.options, "seed", int, None))
        if count <= _ROWS_AT_ONCE:
            return self.graph.run(self.columns, self.state, random)
        # In pieces, because onnxruntime never gives back the memory that a large batch took.
        answers = []
        for start in range(0, count, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            columns = [column[rows] for column in self.columns]
            state = None if self.state is None else self.state[rows]
            answers.append(self.graph.run(columns, state, random))
        pieces_by_part = zip(*(answer.action_parts for answer in answers), strict=True)
        parts = [np.concatenate(pieces) for pieces in pieces_by_part]
        state = _joined([answer.state for answer in answers])
        log_probabilities = _joined([answer.log_probabilities for answer in answers])
        return Prediction(parts, None, state, log_probabilities)


def graph_named_in_headers(model: Model, options: Mapping[str, Any]) -> Graph:
    try:
        return model.graph(options.get("policy"))
    except InputError as error:
        raise InputError(
            f"{error} Give policy=NAME in the query string or in "
            "X-Amzn-SageMaker-Custom-Attributes."
        ) from None


def check_count(count: int, graph: Graph) -> None:
    limit = min(MAX_OBSERVATIONS, MAX_STATE_NUMBERS // max(1, graph.entry.state_size))
    if not 0 < count <= limit:
        raise InputError(f"The request has {count:,} observations; expected from 1 to {limit:,}.")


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
