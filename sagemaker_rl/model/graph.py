"""Runs a policy's ONNX graph on batches."""

from __future__ import annotations

import functools
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime

from sagemaker_rl.errors import InputError, ModelError
from sagemaker_rl.model import mask_guard, masks, sampling, spaces
from sagemaker_rl.model.actions import MASKED_OUT, action_parts
from sagemaker_rl.model.manifest import STATE_IN, STATE_OUT, PolicyEntry
from sagemaker_rl.model.spaces import Array, Leaf, is_moderate, join


@dataclass(slots=True)
class Prediction:
    """The outputs for a batch. Every array has the batch first."""

    action_parts: list[Array]
    parameters: Array | None
    state: Array | None
    log_probabilities: Array | None

    def row(self, index: int) -> Prediction:
        def row_of(array: Array | None) -> Array | None:
            return None if array is None else array[index]

        return Prediction(
            action_parts=[part[index] for part in self.action_parts],
            parameters=row_of(self.parameters),
            state=row_of(self.state),
            log_probabilities=row_of(self.log_probabilities),
        )


def open_session(content: bytes, name: str) -> Any:
    options = onnxruntime.SessionOptions()
    # Policies are small, so threads cost more than they give. Servers and workers scale with
    # processes.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    try:
        return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise ModelError(f"{name} is not a graph that onnxruntime can load: {error}") from None


class Graph:
    def __init__(self, entry: PolicyEntry, content: bytes) -> None:
        self._session = open_session(content, f"'{entry.file}'")
        self.entry = entry
        self.content = content
        self._map = entry.action_map
        chosen = self._map.network_space if self._map else entry.action_space
        self.network_parts = action_parts(chosen, entry.normalize_actions, entry.clip_actions)
        """Those that the parameters describe. `parts` are the env's."""
        self.parts = [self._map.raw_part(entry.action_space)] if self._map else self.network_parts
        self._choice_counts = masks.counts_of(entry.action_space)
        self._inputs = entry.observation_inputs
        others = (entry.parameters_output, STATE_OUT if entry.state_size else None)
        self._outputs = [*entry.action_outputs, *filter(None, others)]
        self._state_leaf = Leaf(
            "box", "float32", np.zeros(entry.state_size), np.zeros(entry.state_size)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets a graph be handed to the process that converts it."""
        return Graph, (self.entry, self.content)

    @functools.cached_property
    def mask_index(self) -> int | None:
        """Which leaf of the observation masks the actions. The manifest does not say, so we try."""
        space = self.entry.observation_space
        path = masks.find(space, self.entry.action_space)
        if path is None or self.entry.distribution is None or not self.entry.parameters_output:
            return None
        index = [own for own, _ in spaces.leaves(space)].index(path)
        columns = self._example_columns()
        columns[index] = np.zeros_like(columns[index])
        columns[index].flat[0] = 1
        scores = self._results(columns, self.initial_states(1))[len(self.parts)].ravel()
        is_choice = mask_guard.choice_columns(self.parts)
        if not len(scores) == len(is_choice) >= columns[index].size > 1:
            return None
        return index if (scores[is_choice][1:] <= MASKED_OUT / 2).all() else None

    def check_mask(self, columns: Sequence[Array]) -> None:
        """For a client's observations. An env's own mask is taken as training took it."""
        if self.mask_index is not None:
            _, leaf = spaces.leaves(self.entry.observation_space)[self.mask_index]
            rows = columns[self.mask_index].reshape(len(columns[0]), -1)
            masks.check(rows, leaf)
            masks.check_allows(rows, self._choice_counts)

    def time_one_row(self) -> float:
        """In seconds."""
        columns = self._example_columns()
        times = []
        for _ in range(3):
            began = time.perf_counter()
            self._results(columns, self.initial_states(1))
            times.append(time.perf_counter() - began)
        return min(times)

    def example(self) -> list[Array]:
        """The leaves of an observation that a client may send."""
        parts = [column[0] for column in self._example_columns()]
        if self.mask_index is not None:
            parts[self.mask_index] = np.ones_like(parts[self.mask_index])
        return parts

    def _example_columns(self) -> list[Array]:
        leaves = spaces.leaves(self.entry.observation_space)
        return [leaf.example()[np.newaxis] for _, leaf in leaves]

    def _results(self, columns: Sequence[Array], state: Array | None) -> list[Array]:
        feed = dict(zip(self._inputs, columns, strict=True))
        if state is not None:
            feed[STATE_IN] = state
        results: list[Array] = self._session.run(self._outputs, feed)
        return results

    def initial_states(self, count: int) -> Array | None:
        if not self.entry.state_size:
            return None
        return np.zeros((count, self.entry.state_size), np.float32)

    def read_states(self, states: Sequence[Any]) -> Array | None:
        """None stands for the state at an episode's start."""
        given = [self.read_state(state) for state in states]
        if not self.entry.state_size:
            return None
        return np.stack([self._state_leaf.example() if own is None else own for own in given])

    def read_state(self, state: Any) -> Array | None:
        if state is None:
            return None
        if not self.entry.state_size:
            raise InputError("This policy is not recurrent, so it takes no state.")
        return self._state_leaf.read(state, "The state")

    def env_action(self, action_parts: Sequence[Array]) -> Any:
        """One row of a prediction's actions, as `env.step` takes it."""
        pairs = zip(self.parts, action_parts, strict=True)
        return join(self.entry.action_space, [part.leaf.to_python(value) for part, value in pairs])

    def run(
        self, columns: Sequence[Array], state: Array | None, random: np.random.Generator | None
    ) -> Prediction:
        """Takes a checked array for each leaf of the observation space.

        Samples the actions if given `random`.
        """
        results = self._results(columns, state)
        for array in results:
            if not is_moderate(array) and not np.isfinite(array).all():
                raise InputError(
                    "The policy's output is not finite: the observation is far from those it "
                    "trained on."
                )
        actions = results[: len(self.parts)]
        log_probabilities = None
        parameters = results[len(self.parts)] if self.entry.parameters_output else None
        if parameters is not None and self.mask_index is not None:
            mask = columns[self.mask_index]
            actions, parameters = mask_guard.guarded(self.parts, mask, actions, parameters)
        if random is not None:
            if parameters is None or self.entry.distribution is None:
                raise InputError(
                    "This policy has a custom action distribution, so only its best action is "
                    "known."
                )
            squashed = self.entry.distribution == "squashed"
            actions, log_probabilities = sampling.sample(
                self.network_parts, parameters, squashed, random
            )
            if self._map:
                actions = [self.parts[0].to_env(self._map.apply(actions[0]), (len(parameters),))]
        next_state = None if state is None else results[-1]
        return Prediction(actions, parameters, next_state, log_probabilities)
