"""Runs a policy's ONNX graph on batches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnxruntime

from sagemaker_rl.errors import InputError, ModelError
from sagemaker_rl.model import sampling
from sagemaker_rl.model.actions import action_parts
from sagemaker_rl.model.manifest import STATE_IN, STATE_OUT, PolicyEntry
from sagemaker_rl.model.spaces import Array, Leaf


@dataclass(frozen=True)
class Prediction:
    """The outputs for a batch. Every array has the batch first."""

    action_parts: list[Array]
    parameters: Array | None
    state: Array | None
    log_probabilities: Array | None

    def row(self, index: int) -> Prediction:
        others = (None if a is None else a[index] for a in (self.parameters, self.state, self.log_probabilities))
        return Prediction([part[index] for part in self.action_parts], *others)


class Graph:
    def __init__(self, entry: PolicyEntry, content: bytes) -> None:
        options = onnxruntime.SessionOptions()
        # Policies are small, so threads cost more than they give. A server scales with processes.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        options.log_severity_level = 3
        try:
            self._session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
        except Exception as error:
            raise ModelError(f"'{entry.file}' is not a graph that onnxruntime can load: {error}") from None
        self.entry, self.content = entry, content
        self.parts = action_parts(entry.action_space, entry.normalize_actions, entry.clip_actions)
        self._inputs, self._action_outputs = entry.observation_inputs, entry.action_outputs
        self._outputs = [output.name for output in self._session.get_outputs()]
        self._state_leaf = Leaf("box", "float32", np.zeros(entry.state_size), np.zeros(entry.state_size))

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets a graph be handed to the process that converts it."""
        return Graph, (self.entry, self.content)

    def read_states(self, states: Sequence[Any]) -> Array | None:
        """None stands for the state at an episode's start."""
        if self.entry.state_size:
            initial = self._state_leaf.example()
            return np.stack([initial if s is None else self._state_leaf.read(s, "The state") for s in states])
        if any(state is not None for state in states):
            raise InputError("This policy is not recurrent, so it takes no state.")
        return None

    def run(self, columns: Sequence[Array], state: Array | None, random: np.random.Generator | None) -> Prediction:
        """Takes a checked array for each leaf of the observation space. Samples the actions if given `random`."""
        feed = dict(zip(self._inputs, columns, strict=True))
        results = self._session.run(None, feed if state is None else {**feed, STATE_IN: state})
        if not all(np.isfinite(array).all() for array in results if array.dtype.kind == "f"):
            raise InputError("The policy's output is not finite: the observation is far from those it trained on.")
        outputs = dict(zip(self._outputs, results, strict=True))
        parameters = outputs.get(self.entry.parameters_output)
        actions, log_probabilities = [outputs[name] for name in self._action_outputs], None
        if random is not None:
            if parameters is None or self.entry.distribution is None:
                raise InputError("This policy has a custom action distribution, so only its best action is known.")
            squashed = self.entry.distribution == "squashed"
            actions, log_probabilities = sampling.sample(self.parts, parameters, squashed, random)
        return Prediction(actions, parameters, outputs.get(STATE_OUT), log_probabilities)
