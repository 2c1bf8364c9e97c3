"""One step of a policy's network, with as few calls into torch as its layers allow."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from ray.rllib.core.models.torch.encoder import TorchLSTMEncoder

from sagemaker_rl.algorithms.engine.numpy_mlp.layers import Dense, Head, can_mirror
from sagemaker_rl.algorithms.networks.user_encoder import UserEncoder
from sagemaker_rl.experience.batch import Array

_CONVOLUTIONS = (torch.nn.Conv1d, torch.nn.Conv2d, torch.nn.Conv3d)


def can_act(encoders: Sequence[Any], head: Any) -> bool:
    return can_mirror(head) and all(map(_can_encode, encoders))


def _can_encode(encoder: Any) -> bool:
    if type(encoder) is TorchLSTMEncoder:
        return encoder.lstm.num_layers == 1 and encoder.lstm.bias and _can_encode(encoder.tokenizer)
    return type(encoder) is UserEncoder or can_mirror(encoder)


class ActingNetwork:
    def __init__(self, encoders: Sequence[Any], head: Any) -> None:
        """The first encoder feeds the head. A second is a critic's, whose memory must keep up."""
        self._head = Head(head)
        self._cells = [_LstmCell(own) for own in encoders if type(own) is TorchLSTMEncoder]
        if not self._cells:
            self._encode = _encoding_function(encoders[0])

    def forward(self, observations: Array, states: Array | None) -> tuple[Array, Array | None]:
        """Takes and gives a row for each lane. States are laid out as `Memory` does it."""
        if states is None:
            return self._head.forward(self._encode(observations)).T, None
        parts = states.T.reshape(len(self._cells), 2, -1, len(states))
        after = np.array(
            [cell.step(observations, *own) for cell, own in zip(self._cells, parts, strict=True)]
        )
        return self._head.forward(after[0, 1]).T, after.reshape(-1, len(states)).T


class _LstmCell:
    def __init__(self, encoder: TorchLSTMEncoder) -> None:
        self._encode = _encoding_function(encoder.tokenizer)
        self._weights = [weights.detach().numpy() for weights in encoder.lstm.all_weights[0]]

    def step(self, observations: Array, cell: Array, hidden: Array) -> tuple[Array, Array]:
        input_weights, hidden_weights, input_bias, hidden_bias = self._weights
        gates = np.dot(input_weights, self._encode(observations))
        gates += np.dot(hidden_weights, hidden)
        gates += (input_bias + hidden_bias)[:, None]
        gates = gates.reshape(4, *cell.shape)
        candidate = np.tanh(gates[2])
        # The sigmoid in a form that cannot overflow.
        input_gate, forget_gate, _, output_gate = 0.5 + 0.5 * np.tanh(0.5 * gates)
        cell = forget_gate * cell + input_gate * candidate
        return cell, output_gate * np.tanh(cell)


def _encoding_function(encoder: Any) -> Callable[[Array], Array]:
    """From a row for each observation to a column of features for each."""
    if type(encoder) is not UserEncoder:
        layers = Dense(encoder)
        return lambda observations: layers.forward(observations.T)

    # On a step's few rows, oneDNN's set-up for each call pays only for a convolution.
    convolves = any(isinstance(part, _CONVOLUTIONS) for part in encoder.modules())
    onednn: Any = torch.backends.mkldnn

    def in_torch(observations: Array) -> Array:
        was_enabled = onednn.enabled
        onednn.enabled = was_enabled and convolves
        try:
            with torch.inference_mode():
                features: Array = encoder.features(torch.from_numpy(observations)).numpy()
        finally:
            onednn.enabled = was_enabled
        return features.T

    return in_torch
