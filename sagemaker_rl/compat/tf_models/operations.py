"""TensorFlow's operations in torch. Each takes the node's attributes, and then its inputs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Attributes = Mapping[str, Any]


def _plain(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda _, *inputs: function(*inputs)


def _matmul(attributes: Attributes, left: Tensor, right: Tensor) -> Tensor:
    left = left.mT if attributes.get("transpose_a") or attributes.get("adj_x") else left
    return left @ (right.mT if attributes.get("transpose_b") or attributes.get("adj_y") else right)


def _reduction(
    function: Callable[..., Tensor], attributes: Attributes, x: Tensor, axes: Any
) -> Any:
    return function(x, dim=axes, keepdim=attributes["keep_dims"])


def _padded(attributes: Attributes, images: Tensor, kernel: Any, value: float) -> Tensor:
    """Also puts the channels first."""
    images = images.permute(0, 3, 1, 2)
    if attributes["padding"] != b"SAME":
        return images
    amounts: list[int] = []
    for axis in (1, 0):
        side = int(images.shape[2 + axis])
        stride = attributes["strides"][1 + axis]
        total = max(0, kernel[axis] - (side % stride or stride))
        amounts += [total // 2, total - total // 2]
    return functional.pad(images, amounts, value=value)


def _conv2d(attributes: Attributes, images: Tensor, kernel: Tensor) -> Tensor:
    padded = _padded(attributes, images, [int(side) for side in kernel.shape[:2]], 0.0)
    outputs = functional.conv2d(
        padded, kernel.permute(3, 2, 0, 1), None, attributes["strides"][1:3]
    )
    return outputs.permute(0, 2, 3, 1)


def _max_pool(attributes: Attributes, images: Tensor) -> Tensor:
    kernel = attributes["ksize"][1:3]
    padded = _padded(attributes, images, kernel, torch.finfo(images.dtype).min)
    return functional.max_pool2d(padded, kernel, attributes["strides"][1:3]).permute(0, 2, 3, 1)


def _squeeze(attributes: Attributes, x: Tensor) -> Tensor:
    # Without axes, TensorFlow would also squeeze a batch of one.
    axes = attributes["squeeze_dims"] or [a for a in range(1, x.dim()) if int(x.shape[a]) == 1]
    for axis in sorted((own % x.dim() for own in axes), reverse=True):
        x = x.squeeze(axis)
    return x


def _strided_slice(attributes: Attributes, x: Tensor, begin: Any, end: Any, strides: Any) -> Tensor:
    index: list[Any] = []
    for axis, (start, stop, step) in enumerate(zip(begin, end, strides, strict=True)):
        marks = {name for name in attributes if "mask" in name and attributes[name] >> axis & 1}
        if "ellipsis_mask" in marks:
            index.append(...)
        elif "new_axis_mask" in marks:
            index.append(None)
        elif "shrink_axis_mask" in marks:
            index.append(start)
        else:
            start = None if "begin_mask" in marks else start
            index.append(slice(start, None if "end_mask" in marks else stop, step))
    return x[tuple(index)]


def _cast(attributes: Attributes, x: Tensor) -> Tensor:
    return x.to(getattr(torch, attributes["DstT"]))


def _log(x: Tensor) -> Tensor:
    """The log of a mask's 0 is minus infinity, and must not make the gradient NaN."""
    is_zero = x == 0
    return torch.log(x.masked_fill(is_zero, 1)).masked_fill(is_zero, -torch.inf)


_ELEMENTWISE: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(("Add", "AddV2", "BiasAdd"), torch.add),
    **dict.fromkeys(("Identity", "ReadVariableOp", "PlaceholderWithDefault"), lambda x: x),
    **dict.fromkeys(("Select", "SelectV2"), torch.where),
    "Sub": torch.sub,
    "Mul": torch.mul,
    "RealDiv": torch.div,
    "Pow": torch.pow,
    "Maximum": torch.maximum,
    "Minimum": torch.minimum,
    "Greater": torch.gt,
    "GreaterEqual": torch.ge,
    "Less": torch.lt,
    "LessEqual": torch.le,
    "Equal": torch.eq,
    "Neg": torch.neg,
    "Abs": torch.abs,
    "Exp": torch.exp,
    "Log": _log,
    "Sqrt": torch.sqrt,
    "Rsqrt": torch.rsqrt,
    "Square": torch.square,
    "SquaredDifference": lambda x, y: (x - y).square(),
    "Relu": torch.relu,
    "Relu6": functional.relu6,
    "Elu": functional.elu,
    "Selu": functional.selu,
    "Tanh": torch.tanh,
    "Sigmoid": torch.sigmoid,
    "Softplus": functional.softplus,
    "Softmax": lambda x: x.softmax(-1),
    "LogSoftmax": lambda x: x.log_softmax(-1),
    "StopGradient": Tensor.detach,
    "Reshape": torch.reshape,
    "ExpandDims": torch.unsqueeze,
    "Transpose": torch.permute,
}
OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **{name: _plain(function) for name, function in _ELEMENTWISE.items()},
    **dict.fromkeys(("MatMul", "BatchMatMulV2"), _matmul),
    "Sum": functools.partial(_reduction, torch.sum),
    "Mean": functools.partial(_reduction, torch.mean),
    "Max": functools.partial(_reduction, torch.amax),
    "LeakyRelu": lambda attributes, x: functional.leaky_relu(x, attributes["alpha"]),
    "ConcatV2": lambda _, *inputs: torch.cat(inputs[:-1], inputs[-1]),
    "Pack": lambda attributes, *inputs: torch.stack(inputs, attributes["axis"]),
    "Conv2D": _conv2d,
    "MaxPool": _max_pool,
    "Squeeze": _squeeze,
    "StridedSlice": _strided_slice,
    "Cast": _cast,
}
PYTHON_INPUTS: dict[str, slice] = {
    **dict.fromkeys(("Reshape", "ExpandDims", "Transpose", "StridedSlice"), slice(1, None)),
    **dict.fromkeys(("Sum", "Mean", "Max"), slice(1, None)),
    "ConcatV2": slice(-1, None),
}
"""The inputs that are shapes or axes, which torch takes as plain numbers."""
