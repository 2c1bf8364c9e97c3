"""Answers the single observations that arrive together with one run of the graph.

Nothing waits for company: a batch is what one turn of the event loop has brought.
"""

from __future__ import annotations

import asyncio

import numpy as np

from sagemaker_rl.model.graph import Graph, Prediction
from sagemaker_rl.serving.metrics import Metrics
from sagemaker_rl.serving.query import Query

_MAX_ROWS = 64
_Waiting = list[tuple[Query, asyncio.Future[Prediction]]]


class Batcher:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._waiting: dict[Graph, _Waiting] = {}

    def answer(self, query: Query) -> asyncio.Future[Prediction]:
        """`query` has one observation, and wants its best action."""
        if not self._waiting:
            self._loop = asyncio.get_running_loop()  # This asks the kernel for the process's id.
            self._loop.call_soon(self._answer_all)
        future: asyncio.Future[Prediction] = self._loop.create_future()
        self._waiting.setdefault(query.graph, []).append((query, future))
        return future

    def _answer_all(self) -> None:
        by_graph, self._waiting = self._waiting, {}
        for waiting in by_graph.values():
            for start in range(0, len(waiting), _MAX_ROWS):
                self._answer(waiting[start : start + _MAX_ROWS])

    def _answer(self, waiting: _Waiting) -> None:
        whole = _joined([query for query, _ in waiting])
        try:
            answer = whole.answer()
        except Exception as error:
            if len(waiting) > 1:
                for one in waiting:  # So that only the request at fault fails.
                    self._answer([one])
            elif not waiting[0][1].done():
                waiting[0][1].set_exception(error)
            return
        self._metrics.count_observations(len(waiting), whole.count_out_of_bounds())
        for row, (_, future) in enumerate(waiting):
            if not future.done():
                parts = [part[row : row + 1] for part in answer.action_parts]
                state = None if answer.state is None else answer.state[row : row + 1]
                future.set_result(Prediction(parts, None, state, None))


def _joined(queries: list[Query]) -> Query:
    if len(queries) == 1:
        return queries[0]
    graph = queries[0].graph
    by_leaf = zip(*(query.columns for query in queries), strict=True)
    states = None
    if graph.entry.state_size:
        states = [query.states[0] if query.states else None for query in queries]
    return Query(graph, [np.concatenate(rows) for rows in by_leaf], states, {})
