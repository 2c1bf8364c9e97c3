"""ONNX operators (opset 17) in plain TensorFlow ops.

Each takes `tf`, the node's attributes, and its inputs.

`tf` is an argument so that the table can be read without importing TensorFlow. Constants are NumPy
arrays.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

Attributes = dict[str, Any]


def _direct(name: str) -> Callable[..., Any]:
    return lambda tf, _, *inputs: operator.attrgetter(name)(tf)(*inputs)


def _folded(name: str) -> Callable[..., Any]:
    return lambda tf, _, *inputs: functools.reduce(getattr(tf, name), inputs)


def _reduction(name: str) -> Callable[..., Any]:
    def reduce(tf: Any, attrs: Attributes, x: Any, axes: Any = None) -> Any:
        function = operator.attrgetter(name)(tf)
        return function(x, attrs.get("axes", axes), keepdims=bool(attrs.get("keepdims", 1)))

    return reduce


def _static_value(tf: Any, value: Any) -> Any:
    constant = tf.get_static_value(tf.convert_to_tensor(value))
    if constant is None:
        raise ValueError("an axis or a size depends on the input")
    return constant.tolist()


def _arg_extreme(name: str) -> Callable[..., Any]:
    def find(tf: Any, attrs: Attributes, x: Any) -> Any:
        index = getattr(tf, name)(x, attrs.get("axis", 0))
        return tf.expand_dims(index, attrs.get("axis", 0)) if attrs.get("keepdims", 1) else index

    return find


def _gemm(tf: Any, attrs: Attributes, left: Any, right: Any, bias: Any = 0.0) -> Any:
    product = tf.matmul(
        left, right, transpose_a=bool(attrs.get("transA")), transpose_b=bool(attrs.get("transB"))
    )
    return attrs.get("alpha", 1.0) * product + attrs.get("beta", 1.0) * bias


def _matmul(tf: Any, _: Attributes, left: Any, right: Any) -> Any:
    return tf.linalg.matvec(left, right) if len(right.shape) == 1 else tf.matmul(left, right)


def _divide(tf: Any, _: Attributes, left: Any, right: Any) -> Any:
    if tf.as_dtype(left.dtype).is_integer:
        return tf.truncatediv(left, right)
    return tf.divide(left, right)


def _clip(tf: Any, _: Attributes, x: Any, low: Any = None, high: Any = None) -> Any:
    x = x if low is None else tf.maximum(x, low)
    return x if high is None else tf.minimum(x, high)


def _reshape(tf: Any, _: Attributes, x: Any, shape: Any) -> Any:
    if isinstance(shape, np.ndarray) and (shape == 0).any():
        shape = [
            tf.shape(x, tf.int64)[axis] if size == 0 else size for axis, size in enumerate(shape)
        ]
    return tf.reshape(x, shape)


def _flatten(tf: Any, attrs: Attributes, x: Any) -> Any:
    axis = attrs.get("axis", 1)
    inner = x.shape[axis:]
    is_known = None not in list(inner)
    width = int(np.prod(inner)) if is_known else tf.reduce_prod(tf.shape(x)[axis:])
    return tf.reshape(x, [-1, width])


def _unsqueeze(tf: Any, _: Attributes, x: Any, axes: Any) -> Any:
    rank = len(x.shape) + len(axes)
    return functools.reduce(
        tf.expand_dims, sorted(axis % rank for axis in _static_value(tf, axes)), x
    )


def _gather(tf: Any, attrs: Attributes, x: Any, indices: Any) -> Any:
    axis = attrs.get("axis", 0)
    if not isinstance(indices, np.ndarray) or (indices < 0).any():
        indices = tf.cast(indices, tf.int64) % tf.shape(x, tf.int64)[axis]
    return tf.gather(x, indices, axis=axis)


def _slice(
    tf: Any, _: Attributes, x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None
) -> Any:
    def as_int32(bound: Any) -> Any:
        # ONNX writes "to the end" as the largest int64.
        return tf.cast(tf.clip_by_value(tf.cast(bound, tf.int64), -(2**30), 2**30), tf.int32)

    index = [slice(None)] * len(x.shape)
    axes = range(starts.shape[0]) if axes is None else _static_value(tf, axes)
    for i, axis in enumerate(axes):
        step = 1 if steps is None else steps[i]
        index[axis] = slice(as_int32(starts[i]), as_int32(ends[i]), as_int32(step))
    return tf.convert_to_tensor(x)[tuple(index)]


def _top_k(tf: Any, attrs: Attributes, x: Any, count: Any) -> Any:
    swapped = list(range(len(x.shape)))
    sign = 1 if attrs.get("largest", 1) else -1
    axis = attrs.get("axis", -1)
    swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
    values, indices = tf.math.top_k(sign * tf.transpose(x, swapped), tf.cast(count[0], tf.int32))
    return [tf.transpose(part, swapped) for part in (sign * values, tf.cast(indices, tf.int64))]


def _pad(tf: Any, attrs: Attributes, x: Any, pads: Any, value: Any = None) -> Any:
    if attrs.get("mode", b"constant") == b"edge":
        raise ValueError("Pad with mode 'edge'")
    mode = attrs.get("mode", b"constant").decode().upper()
    return tf.pad(x, tf.transpose(tf.reshape(pads, [2, -1])), mode, 0 if value is None else value)


def _channels_last(
    tf: Any, attrs: Attributes, x: Any, fill: float, apply: Callable[[Any], Any]
) -> Any:
    """TensorFlow's CPU kernels take only this layout."""
    spatial = len(x.shape) - 2
    pads = attrs.get("pads", [0] * 2 * spatial)
    x = tf.transpose(x, [0, *range(2, spatial + 2), 1])
    x = tf.pad(
        x, [[0, 0], *zip(pads[:spatial], pads[spatial:], strict=True), [0, 0]], constant_values=fill
    )
    return tf.transpose(apply(x), [0, spatial + 1, *range(1, spatial + 1)])


def _conv(tf: Any, attrs: Attributes, x: Any, weights: Any, bias: Any = 0.0) -> Any:
    kernel = tf.transpose(weights, [*range(2, len(weights.shape)), 1, 0])

    def convolve(image: Any) -> Any:
        strides = attrs.get("strides")
        dilations = attrs.get("dilations")
        return tf.nn.convolution(image, kernel, strides, "VALID", dilations=dilations) + bias

    return _channels_last(tf, attrs, x, 0.0, convolve)


def _pool(name: str, fill: float) -> Callable[..., Any]:
    def pool(tf: Any, attrs: Attributes, x: Any) -> Any:
        window = functools.partial(
            getattr(tf.nn, name), ksize=attrs["kernel_shape"], strides=attrs.get("strides", 1)
        )
        return _channels_last(tf, attrs, x, fill, functools.partial(window, padding="VALID"))

    return pool


def _layer_norm(tf: Any, attrs: Attributes, x: Any, scale: Any, bias: Any = 0.0) -> Any:
    rank = len(x.shape)
    axes = list(range(attrs.get("axis", -1) % rank, rank))
    mean, variance = tf.nn.moments(x, axes, keepdims=True)
    return (x - mean) * tf.math.rsqrt(variance + attrs.get("epsilon", 1e-5)) * scale + bias


def _batch_norm(tf: Any, attrs: Attributes, x: Any, *statistics: Any) -> Any:
    per_channel = [-1] + [1] * (len(x.shape) - 2)
    scale, bias, mean, variance = (tf.reshape(part, per_channel) for part in statistics)
    return (x - mean) * tf.math.rsqrt(variance + attrs.get("epsilon", 1e-5)) * scale + bias


def _instance_norm(tf: Any, attrs: Attributes, x: Any, scale: Any, bias: Any) -> Any:
    mean, variance = tf.nn.moments(x, list(range(2, len(x.shape))), keepdims=True)
    scale, bias = (tf.reshape(part, [-1] + [1] * (len(x.shape) - 2)) for part in (scale, bias))
    return (x - mean) * tf.math.rsqrt(variance + attrs.get("epsilon", 1e-5)) * scale + bias


def _gate_inputs(
    tf: Any, x: Any, weights: Any, recurrence: Any, bias: Any, hidden: Any
) -> tuple[Any, Any]:
    """A policy takes one step a call, in one direction."""
    input_bias, hidden_bias = (0.0, 0.0) if bias is None else tf.split(bias[0], 2)
    from_input = tf.matmul(x[0], weights[0], transpose_b=True) + input_bias
    return from_input, tf.matmul(hidden[0], recurrence[0], transpose_b=True) + hidden_bias


def _lstm(
    tf: Any,
    _: Attributes,
    x: Any,
    weights: Any,
    recurrence: Any,
    bias: Any,
    _lengths: Any,
    hidden: Any,
    cell: Any,
) -> Any:
    gates = tf.add(*_gate_inputs(tf, x, weights, recurrence, bias, hidden))
    input_gate, output_gate, forget_gate, candidate = tf.split(gates, 4, axis=1)
    cell = tf.sigmoid(forget_gate) * cell[0] + tf.sigmoid(input_gate) * tf.tanh(candidate)
    hidden = tf.sigmoid(output_gate) * tf.tanh(cell)
    return [hidden[None, None], hidden[None], cell[None]]


def _gru(
    tf: Any,
    _: Attributes,
    x: Any,
    weights: Any,
    recurrence: Any,
    bias: Any,
    _lengths: Any,
    hidden: Any,
) -> Any:
    from_input, from_hidden = (
        tf.split(part, 3, axis=1) for part in _gate_inputs(tf, x, weights, recurrence, bias, hidden)
    )
    update, reset = (tf.sigmoid(from_input[gate] + from_hidden[gate]) for gate in (0, 1))
    hidden = update * hidden[0] + (1 - update) * tf.tanh(from_input[2] + reset * from_hidden[2])
    return [hidden[None, None], hidden[None]]


_DIRECT = {
    **{
        name: name.lower()
        for name in ("Abs", "Add", "Cos", "Equal", "Exp", "Floor", "Greater", "Identity", "Less")
    },
    **{
        name: name.lower()
        for name in ("Range", "Round", "Sigmoid", "Sign", "Sin", "Sqrt", "Tanh", "Tile", "Where")
    },
    **{name: f"math.{name.lower()}" for name in ("Ceil", "Erf", "Log", "Reciprocal", "Softplus")},
    **{name: f"nn.{name.lower()}" for name in ("Relu", "Selu", "Softsign")},
    **{name: f"logical_{name.lower()}" for name in ("And", "Or", "Not")},
    "Sub": "subtract",
    "Mul": "multiply",
    "Neg": "negative",
    "Mod": "math.floormod",
    "GreaterOrEqual": "greater_equal",
    "LessOrEqual": "less_equal",
    "IsNaN": "math.is_nan",
}

OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: _direct(function) for name, function in _DIRECT.items()},
    **{
        f"Reduce{name}": _reduction(f"reduce_{name.lower()}")
        for name in ("Sum", "Mean", "Max", "Min", "Prod")
    },
    "ReduceLogSumExp": _reduction("reduce_logsumexp"),
    "ReduceL2": _reduction("math.reduce_euclidean_norm"),
    "ArgMax": _arg_extreme("argmax"),
    "ArgMin": _arg_extreme("argmin"),
    "AveragePool": _pool("avg_pool", 0.0),
    "BatchNormalization": _batch_norm,
    "Cast": lambda tf, attrs, x: tf.cast(x, onnx.helper.tensor_dtype_to_np_dtype(attrs["to"])),
    "Clip": _clip,
    "Concat": lambda tf, attrs, *inputs: tf.concat(inputs, attrs["axis"]),
    "Constant": lambda _, attrs: attrs["value"],
    "ConstantOfShape": lambda tf, attrs, shape: tf.fill(
        shape, attrs.get("value", np.zeros(1, np.float32))[0]
    ),
    "Conv": _conv,
    "Div": _divide,
    "Elu": lambda tf, attrs, x: tf.where(x > 0, x, attrs.get("alpha", 1.0) * tf.nn.elu(x)),
    "Expand": lambda tf, _, x, shape: tf.broadcast_to(
        x, tf.broadcast_dynamic_shape(tf.shape(x, tf.int64), shape)
    ),
    "Flatten": _flatten,
    "Gather": _gather,
    "Gemm": _gemm,
    "GlobalAveragePool": lambda tf, _, x: tf.reduce_mean(
        x, list(range(2, len(x.shape))), keepdims=True
    ),
    "GRU": _gru,
    "HardSigmoid": lambda tf, attrs, x: tf.clip_by_value(
        attrs.get("alpha", 0.2) * x + attrs.get("beta", 0.5), 0, 1
    ),
    "HardSwish": lambda tf, _, x: x * tf.nn.relu6(x + 3) / 6,
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "LeakyRelu": lambda tf, attrs, x: tf.nn.leaky_relu(x, attrs.get("alpha", 0.01)),
    "LogSoftmax": lambda tf, attrs, x: tf.nn.log_softmax(x, attrs.get("axis", -1)),
    "LSTM": _lstm,
    "MatMul": _matmul,
    "Max": _folded("maximum"),
    "MaxPool": _pool("max_pool", float(np.finfo(np.float32).min)),
    "Min": _folded("minimum"),
    "Pad": _pad,
    "Pow": lambda tf, _, x, exponent: tf.pow(x, tf.cast(exponent, x.dtype)),
    "PRelu": lambda tf, _, x, slope: tf.where(x > 0, x, slope * x),
    "Reshape": _reshape,
    "Shape": lambda tf, attrs, x: tf.shape(x, tf.int64)[attrs.get("start", 0) : attrs.get("end")],
    "Slice": _slice,
    "Softmax": lambda tf, attrs, x: tf.nn.softmax(x, attrs.get("axis", -1)),
    "Split": lambda tf, attrs, x, sizes=None: tf.split(
        x, attrs["outputs"] if sizes is None else sizes, attrs.get("axis", 0)
    ),
    "Squeeze": lambda tf, _, x, axes=None: tf.squeeze(
        x, None if axes is None else _static_value(tf, axes)
    ),
    "TopK": _top_k,
    "Transpose": lambda tf, attrs, x: tf.transpose(x, attrs.get("perm")),
    "Unsqueeze": _unsqueeze,
}
