"""The costly operations of a layer. NumPy does the small ones, and torch the large ones.

A call of torch costs more, but its kernels use threads, and on some CPUs its product of 256 by 256
matrices is nearly four times as fast.
"""

from __future__ import annotations

import functools

import numpy as np
import torch

from sagemaker_rl.experience.batch import Array

_LARGE_PRODUCT = 2**21
"""In multiplications."""
_LARGE_ARRAY = 2**16
"""In numbers."""
_HAS_AVX512 = (
    torch.backends.cpu.get_cpu_capability() == "AVX512" and torch.backends.mkldnn.is_available()
)
"""Torch's plain product and tanh are MKL's, which leaves AVX-512 unused on AMD's CPUs. There
oneDNN's product is twice as fast, and NumPy's tanh ten times."""


def product(left: Array, right: Array, out: Array | None = None) -> Array:
    # oneDNN first copies a left side that is transposed.
    least = _LARGE_PRODUCT * (4 if _HAS_AVX512 and not left.flags.c_contiguous else 1)
    if left.size * right.shape[1] < least:
        return np.dot(left, right, out=out)
    if _HAS_AVX512:
        result = _onednn_product(left, right)
        if out is not None:
            np.copyto(out, result)
        return result
    target = None if out is None else torch.from_numpy(out)
    return torch.mm(_tensor(left), _tensor(right), out=target).numpy()


def linear(weight: Array, bias: Array, inputs: Array) -> Array:
    if weight.size * inputs.shape[1] >= _LARGE_PRODUCT and not _HAS_AVX512:
        return torch.addmm(_tensor(bias), _tensor(weight), _tensor(inputs)).numpy()
    outputs = product(weight, inputs)
    outputs += bias
    return outputs


def activated(activation: type, values: Array) -> Array:
    """Uses `values` up. The activation is `Tanh` or `ReLU`."""
    is_tanh = activation is torch.nn.Tanh
    if values.size >= _LARGE_ARRAY and not (is_tanh and _HAS_AVX512):
        return (torch.tanh_ if is_tanh else torch.relu_)(_tensor(values)).numpy()
    if is_tanh:
        return np.tanh(values, out=values)
    return np.maximum(values, _zeros(values.shape), out=values)


def slope_before(activation: type, outputs: Array, slope: Array) -> Array:
    """The slope by the activation's inputs, from that by its outputs. Uses both arrays up."""
    is_tanh = activation is torch.nn.Tanh
    if slope.size < _LARGE_ARRAY:
        if is_tanh:
            slope *= np.subtract(1, np.square(outputs, out=outputs), out=outputs)
        else:
            slope *= outputs > 0
        return slope
    operands = _tensor(slope), _tensor(outputs)
    if is_tanh:
        return np.asarray(torch.ops.aten.tanh_backward(*operands))
    return np.asarray(torch.ops.aten.threshold_backward(*operands, 0))


def _onednn_product(left: Array, right: Array) -> Array:
    linear = torch.ops.mkldnn._linear_pointwise.default
    result: Array = linear(_tensor(left), _tensor(right).T, None, "none", [], "").numpy()
    return result


def _tensor(array: Array) -> torch.Tensor:
    # A batch that came through Ray is read-only, which torch does not take.
    return torch.from_numpy(array.astype(np.float32, copy=not array.flags.writeable))


@functools.lru_cache(maxsize=16)
def _zeros(shape: tuple[int, ...]) -> Array:
    """NumPy compares with an array several times faster than with a number."""
    return np.zeros(shape, np.float32)
