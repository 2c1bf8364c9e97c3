"""The layers of `tf.contrib.slim` and RLlib's helpers, as far as 2019 models use them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from sagemaker_rl.compat.tf_models.modules import tensorflow

_RELU = "relu"


def normc_initializer(std: float = 1.0) -> Callable[..., Any]:
    """Each unit's incoming weights have this length."""

    def initialise(shape: Any, dtype: Any = None, **_: Any) -> Any:
        tf = tensorflow()
        weights = tf.random.normal(shape)
        return std * weights / tf.norm(weights, axis=0, keepdims=True)

    return initialise


def get_activation_fn(name: Any = None, framework: str = "tf") -> Any:
    if framework == "torch":
        from ray.rllib.models.utils import get_activation_fn as of_rllib

        return of_rllib(name, framework)
    if name is None or callable(name) or name == "linear":
        return name if callable(name) else None
    return getattr(tensorflow().nn, name)


def weights(shape: list[int], initializer: Any = None) -> Any:
    v1 = tensorflow().compat.v1
    initializer = initializer or v1.glorot_uniform_initializer()
    return v1.Variable(initializer(shape), use_resource=True)


def fully_connected(
    inputs: Any,
    num_outputs: int,
    activation_fn: Any = _RELU,
    *,
    weights_initializer: Any = None,
    biases_initializer: Any = None,
    scope: str | None = None,
) -> Any:
    kernel = weights([int(inputs.shape[-1]), int(num_outputs)], weights_initializer)
    return _finished(tensorflow().matmul(inputs, kernel), biases_initializer, activation_fn)


def conv2d(
    inputs: Any,
    num_outputs: int,
    kernel_size: Any,
    stride: Any = 1,
    padding: str = "SAME",
    *,
    activation_fn: Any = _RELU,
    weights_initializer: Any = None,
    biases_initializer: Any = None,
    scope: str | None = None,
) -> Any:
    sides = np.broadcast_to(kernel_size, 2).tolist()
    kernel = weights([*sides, int(inputs.shape[-1]), int(num_outputs)], weights_initializer)
    outputs = tensorflow().nn.conv2d(inputs, kernel, stride, padding.upper())
    return _finished(outputs, biases_initializer, activation_fn)


def max_pool2d(
    inputs: Any, kernel_size: Any, stride: Any = 2, padding: str = "VALID", scope: str | None = None
) -> Any:
    return tensorflow().nn.max_pool2d(inputs, kernel_size, stride, padding.upper())


def flatten(inputs: Any, scope: str | None = None) -> Any:
    return tensorflow().reshape(inputs, [-1, math.prod(inputs.shape[1:])])


def _finished(outputs: Any, biases_initializer: Any, activation: Any) -> Any:
    tf = tensorflow()
    biases = weights([int(outputs.shape[-1])], biases_initializer or tf.zeros_initializer())
    function = get_activation_fn(activation)
    outputs = tf.nn.bias_add(outputs, biases)
    return function(outputs) if function else outputs
