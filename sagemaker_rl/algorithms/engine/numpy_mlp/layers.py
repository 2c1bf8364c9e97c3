"""Fully connected layers in NumPy, on the memory of torch's own.

In a small network, torch's calls cost the most.

Arrays here have a column for each sample, since NumPy sums along short rows slowly.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from ray.rllib.core.models.torch.encoder import TorchMLPEncoder
from ray.rllib.core.models.torch.heads import TorchMLPHead

from sagemaker_rl.algorithms.engine.flat_adam import FlatAdam
from sagemaker_rl.algorithms.engine.numpy_mlp import kernels
from sagemaker_rl.algorithms.networks.modules import FreeLogStdHead, JointEncoder
from sagemaker_rl.experience.batch import Array
from sagemaker_rl.model.actions import LOWEST_ALLOWED, MASKED_OUT


@dataclass
class _Layer:
    weight: Array
    bias: Array
    activation: type | None = None
    weight_gradient: Any = None
    bias_gradient: Any = None


def mask_out(scores: Array, observations: Array, mask_size: int) -> Array:
    """Both have a row for each sample. The mask is the end of the observation."""
    if not mask_size:
        return scores
    allowed = np.maximum(scores, np.float32(LOWEST_ALLOWED))
    return np.where(observations[:, -mask_size:] < 0.5, np.float32(MASKED_OUT), allowed)


def can_mirror(*parts: Any) -> bool:
    """Whether these encoders and heads hold only what `Dense` can do."""
    return all(
        type(part) in (TorchMLPEncoder, JointEncoder, TorchMLPHead, FreeLogStdHead)
        and all(
            type(layer) in (torch.nn.Tanh, torch.nn.ReLU)
            or (type(layer) is torch.nn.Linear and layer.bias is not None and layer.weight.is_cpu)
            for layer in part.net.mlp
        )
        for part in parts
    )


class Dense:
    def __init__(self, *parts: Any, optimizer: FlatAdam | None = None) -> None:
        """`backward` writes into the gradient of `optimizer`."""
        self._layers: list[_Layer] = []
        self._values: list[Array] = []
        for layer in (layer for part in parts for layer in part.net.mlp):
            if type(layer) is not torch.nn.Linear:
                self._layers[-1].activation = type(layer)
                continue
            own = _Layer(layer.weight.detach().numpy(), layer.bias.detach().numpy()[:, None])
            if optimizer:
                own.weight_gradient, own.bias_gradient = (
                    gradient_of(optimizer, p) for p in (layer.weight, layer.bias)
                )
            self._layers.append(own)

    def forward(self, value: Array) -> Array:
        self._values = [value]
        for layer in self._layers:
            value = kernels.linear(layer.weight, layer.bias, value)
            if layer.activation:
                value = kernels.activated(layer.activation, value)
            self._values.append(value)
        return value

    def backward(self, slope: Array, to_input: bool = False) -> Array:
        """Takes the loss's slope by the latest output, and uses both up.

        Gives that by the input if asked.
        """
        ones = np.ones(slope.shape[1], np.float32)
        for index, layer in reversed(list(enumerate(self._layers))):
            if layer.activation:
                slope = kernels.slope_before(layer.activation, self._values[index + 1], slope)
            if layer.weight_gradient is not None:
                kernels.product(slope, self._values[index].T, out=layer.weight_gradient)
                np.dot(slope, ones, out=layer.bias_gradient)
            if index or to_input:
                slope = kernels.product(layer.weight.T, slope)
        return slope


class Head(Dense):
    """Layers that end in one of RLlib's heads, which may bound a log standard deviation, or hold
    one as a weight.
    """

    def __init__(self, *parts: Any, optimizer: FlatAdam | None = None) -> None:
        super().__init__(*parts, optimizer=optimizer)
        head = parts[-1]
        self._limit = float(head.log_std_clip_param_const) if head.clip_log_std else None
        self._log_std = (
            head.log_std.detach().numpy()[:, None] if type(head) is FreeLogStdHead else None
        )
        if optimizer and self._log_std is not None:
            self._log_std_gradient = gradient_of(optimizer, head.log_std)

    def forward(self, value: Array) -> Array:
        output = super().forward(value)
        if self._log_std is not None:
            output = np.concatenate([output, np.broadcast_to(self._log_std, output.shape)])
        if self._limit is not None:
            log_std = output[len(output) // 2 :]
            self._is_inside = np.abs(log_std) <= self._limit
            np.maximum(np.minimum(log_std, self._limit, out=log_std), -self._limit, out=log_std)
        return output

    def backward(self, slope: Array, to_input: bool = False) -> Array:
        half = len(slope) // 2
        if self._limit is not None:
            slope[half:] *= self._is_inside
        if self._log_std is not None:
            slope[half:].sum(axis=1, out=self._log_std_gradient)
            slope = slope[:half]
        return super().backward(slope, to_input)


def huber(error: Array) -> tuple[Array, Array]:
    """The losses and their slopes."""
    slope = np.minimum(np.maximum(error, -1), 1)
    return slope * (error - 0.5 * slope), slope


def gradient_of(optimizer: FlatAdam, parameter: torch.Tensor) -> Array:
    return next(
        view
        for own, view in zip(optimizer.parameters, optimizer.gradients, strict=True)
        if own is parameter
    ).numpy()
