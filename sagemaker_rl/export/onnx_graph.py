"""Exports each policy of a reference runner as an ONNX graph."""

from __future__ import annotations

import functools
import io
import warnings
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any
from urllib.parse import quote

import numpy as np
import onnx
import torch

from sagemaker_rl.algorithms.networks.modules import correct_heads
from sagemaker_rl.export.reference_runner import ReferenceRunner
from sagemaker_rl.export.traceable_policy import (
    DISTRIBUTION_INPUTS,
    Q_VALUES,
    TraceablePolicy,
    distribution_of,
)
from sagemaker_rl.model import spaces
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.manifest import STATE_IN, STATE_OUT, PolicyEntry

WEIGHTS_PREFIX = "acting."
_OPSET = 17
_TRACED_BATCH = 3


def _rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    axes = list(range(-len(normalized_shape), 0))
    eps = torch.finfo(input.dtype).eps if eps is None else eps
    normalised = input * ((input * input).mean(axes, keepdim=True) + eps).rsqrt()
    return normalised if weight is None else normalised * weight


def _adaptive_pool(reduce: Any, rank: int, input: Any, output_size: Any, **_: Any) -> Any:
    """One axis at a time. ONNX pools only with windows of one size, and these may differ."""
    counts = [output_size] * rank if isinstance(output_size, int) else output_size
    for axis, count in enumerate(counts, input.dim() - rank):
        size = int(input.shape[axis])
        count = int(count or size)
        ends = [(at * size // count, -(-(at + 1) * size // count)) for at in range(count)]
        windows = [input.narrow(axis, start, stop - start) for start, stop in ends]
        input = torch.cat([reduce(window, axis, keepdim=True) for window in windows], axis)
    return input


def _convolution(
    convolve: Any,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Any:
    """onnxruntime refuses the padding "same" together with a dilation."""
    if padding == "same":
        totals = (np.array([int(size) - 1 for size in weight.shape[2:]]) * dilation).tolist()
        sides = [side for total in totals[::-1] for side in (total // 2, total - total // 2)]
        input, padding = torch.nn.functional.pad(input, sides), 0
    return convolve(input, weight, bias, stride, padding, dilation, groups)


def _bilinear(input1: Any, input2: Any, weight: Any, bias: Any = None) -> Any:
    pairs = (input1.unsqueeze(-1) * input2.unsqueeze(-2)).flatten(-2)
    return torch.nn.functional.linear(pairs, weight.flatten(1), bias)


# By the name of torch's function, and with its names for the parameters.
_DECOMPOSED: dict[str, Callable[..., Any]] = {
    "rms_norm": _rms_norm,
    "bilinear": _bilinear,
    "_threshold": lambda input, threshold, value, **_: input.masked_fill(input <= threshold, value),
    "vdot": lambda input, other: (input * other).sum(),  # For `spectral_norm`.
}
for _rank in (1, 2, 3):
    _DECOMPOSED |= {
        f"adaptive_avg_pool{_rank}d": functools.partial(_adaptive_pool, torch.mean, _rank),
        f"adaptive_max_pool{_rank}d": functools.partial(_adaptive_pool, torch.amax, _rank),
        f"conv{_rank}d": functools.partial(_convolution, getattr(torch, f"conv{_rank}d")),
    }


class _SimplerOperations(torch.overrides.TorchFunctionMode):
    """Swaps operations that export badly for ones that give the same values."""

    def __torch_function__(
        self, function: Any, types: Any, arguments: Any = (), options: Any = None
    ) -> Any:
        options = options or {}
        # RLlib's dueling head takes a `nanmean`, which ONNX lacks, of values that are never NaN.
        if function is torch.nan_to_num and options.get("neginf") is torch.nan:
            return arguments[0]
        if function is torch.Tensor.nanmean:
            return torch.mean(*arguments, **options)
        # `squeeze` becomes a branch on the size. The traced batch is larger than 1, so a size of 1
        # is a fixed one.
        axis = arguments[1] if len(arguments) == 2 else options.get("dim")
        if function in (torch.squeeze, torch.Tensor.squeeze) and isinstance(axis, int):
            return arguments[0].select(axis, 0) if arguments[0].shape[axis] == 1 else arguments[0]
        return _DECOMPOSED.get(function.__name__, function)(*arguments, **options)


class _Traced(torch.nn.Module):
    def __init__(self, acting: torch.nn.Module) -> None:
        super().__init__()
        self.acting = acting

    def forward(self, *inputs: torch.Tensor) -> Any:
        with _SimplerOperations():
            return self.acting(*inputs)


def graph_files(policies: Collection[str]) -> dict[str, str]:
    if len(policies) > 1:
        return {name: f"policies/{quote(name, safe='')}.onnx" for name in policies}
    return dict.fromkeys(policies, "policy.onnx")


def export_graphs(reference: ReferenceRunner) -> dict[str, Graph]:
    files = graph_files(reference.algorithm_spec.policies)
    return {name: _export(reference, name, file) for name, file in files.items()}


def _export(reference: ReferenceRunner, policy: str, file: str) -> Graph:
    design = reference.algorithm_spec.policies[policy]
    module = reference.module(policy)
    plan = reference.algorithm_spec.plan
    correct_heads(module)
    is_q_network = plan.algorithm.family == "DQN"
    filtering = None
    if statistics := reference.runner.filter:
        shift, scale = statistics.shift_and_scale(policy, design.encoding.space.shape or ())
        filtering = (shift, scale, statistics.clip)
    traceable = TraceablePolicy(design, module, is_q_network, filtering).eval()
    entry = PolicyEntry(
        file=file,
        observation_space=design.served_space,
        action_space=design.served.action,
        action_map=design.action_map,
        normalize_actions=design.actions[0].normalize,
        clip_actions=design.actions[0].clip,
        parameters_output=Q_VALUES if is_q_network else DISTRIBUTION_INPUTS,
        distribution=distribution_of(module),
        state_size=traceable.state_size,
    )
    inputs = example_inputs(design.served_space, reference.recording[policy][0])
    state = [STATE_OUT] if entry.state_size else []
    if state:
        inputs[STATE_IN] = np.zeros((_TRACED_BATCH, entry.state_size), np.float32)
    with torch.no_grad():
        results = traceable(*map(torch.tensor, inputs.values()))
    has_parameters = len(results) != len(entry.action_outputs) + len(state)
    if not has_parameters:
        entry = replace(entry, parameters_output=None, distribution=None)
    parameters = [entry.parameters_output] if entry.parameters_output else []
    model = trace(traceable, inputs, [*entry.action_outputs, *parameters, *state])
    return Graph(entry, bytes(model.SerializeToString()))


def example_inputs(space: spaces.Space, observation: Any) -> dict[str, Any]:
    names = spaces.tensor_names(space, "observations")
    parts = spaces.read(space, observation)
    return {name: np.stack([part] * _TRACED_BATCH) for name, part in zip(names, parts, strict=True)}


def trace(
    module: torch.nn.Module, inputs: dict[str, Any], outputs: list[str], with_weights: bool = True
) -> Any:
    """A graph without weights refers to each as `WEIGHTS_PREFIX` and its name in `module`."""
    buffer: Any = io.BytesIO()
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        # The tracing exporter takes a tenth of a second, where the newer one takes several.
        torch.onnx.export(
            _Traced(module),
            tuple(map(torch.tensor, inputs.values())),
            buffer,
            dynamo=False,
            opset_version=_OPSET,
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: {0: "batch"} for name in (*inputs, *outputs)},
            export_params=with_weights,
            do_constant_folding=with_weights,
            # Or weights that happen to be equal now would be merged for all later versions.
            keep_initializers_as_inputs=not with_weights,
        )
    return _with_all_inputs(buffer.getvalue(), inputs)


def _with_all_inputs(content: bytes, inputs: dict[str, Any]) -> Any:
    """The exporter drops an input that the network ignores, but callers pass every input."""
    model = onnx.load_from_string(content)
    del model.graph.input[:]
    for name, array in inputs.items():
        element = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, element, ["batch", *array.shape[1:]])
        )
    return model
