"""A TensorFlow graph as a torch module, with the graph's initial weights."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from sagemaker_rl.compat.tf_models.modules import tensorflow
from sagemaker_rl.compat.tf_models.operations import OPERATIONS, PYTHON_INPUTS
from sagemaker_rl.errors import UserError

_VARIABLES = ("VarHandleOp", "VariableV2")
_ATTRIBUTES = (
    *("transpose_a", "transpose_b", "adj_x", "adj_y", "keep_dims", "alpha", "axis", "DstT"),
    *("padding", "strides", "ksize", "squeeze_dims"),
    *("begin_mask", "end_mask", "ellipsis_mask", "new_axis_mask", "shrink_axis_mask"),
)


@dataclass(frozen=True)
class _Node:
    name: str
    operation: str
    attributes: dict[str, Any]
    inputs: list[Any]
    """The names of tensors, and in a tuple of one the values that are plain numbers."""


class TorchGraph(torch.nn.Module):
    def __init__(
        self, session: Any, placeholder: Any, outputs: Sequence[Any], frozen: Collection[str]
    ) -> None:
        super().__init__()
        self.weights = torch.nn.ParameterList()
        self._input = placeholder.name
        self._outputs = [tensor.name for tensor in outputs]
        self._nodes: list[_Node] = []
        self._weight_names: list[str] = []
        self._constant_names: list[str] = []
        variables = session.graph.get_collection(tensorflow().compat.v1.GraphKeys.GLOBAL_VARIABLES)
        by_name = {variable.op.name: variable for variable in variables}
        missing = set()
        for tensor in _in_order(outputs, placeholder):
            operation = tensor.op
            if operation.type in _VARIABLES:
                variable = by_name[operation.name]
                value = torch.tensor(session.run(variable))
                learns = variable.trainable and operation.name not in frozen
                self.weights.append(torch.nn.Parameter(value, learns))
                self._weight_names.append(tensor.name)
            elif operation.type == "Const":
                value = torch.tensor(session.run(tensor))
                self.register_buffer(f"constant{len(self._constant_names)}", value, False)
                self._constant_names.append(tensor.name)
            elif operation.type in OPERATIONS:
                self._nodes.append(_node_of(tensor))
            else:
                missing.add(operation.type)
        if missing:
            raise UserError(
                f"The TensorFlow model uses the operation(s) {', '.join(sorted(missing))}, which "
                "we cannot run. Write it without them, or port it to torch."
            )

    def forward(self, observations: torch.Tensor) -> list[torch.Tensor]:
        values = {self._input: observations}
        values |= zip(self._weight_names, self.weights, strict=True)
        for index, name in enumerate(self._constant_names):
            values[name] = getattr(self, f"constant{index}")
        for node in self._nodes:
            inputs = [values[own] if isinstance(own, str) else own[0] for own in node.inputs]
            values[node.name] = OPERATIONS[node.operation](node.attributes, *inputs)
        return [values[name] for name in self._outputs]


def _tensor_inputs(operation: Any) -> list[Any]:
    inputs = list(operation.inputs)
    del inputs[PYTHON_INPUTS.get(operation.type, slice(0))]
    return inputs


def _in_order(outputs: Sequence[Any], placeholder: Any) -> list[Any]:
    """The tensors that the outputs need, each after its own inputs."""
    needed: dict[str, Any] = {}
    waiting = list(outputs)
    while waiting:
        tensor = waiting.pop()
        if tensor.name not in needed and tensor is not placeholder:
            needed[tensor.name] = tensor
            waiting += _tensor_inputs(tensor.op)
    made = (tensor for own in placeholder.graph.get_operations() for tensor in own.outputs)
    return [tensor for tensor in made if tensor.name in needed]


def _node_of(tensor: Any) -> _Node:
    operation = tensor.op
    attributes = {
        name: getattr(value := operation.get_attr(name), "name", value)
        for name in _ATTRIBUTES
        if name in operation.node_def.attr
    }
    inputs: list[Any] = [own.name for own in operation.inputs]
    plain = PYTHON_INPUTS.get(operation.type, slice(0))
    inputs[plain] = [(_plain_value(own, tensor),) for own in list(operation.inputs)[plain]]
    return _Node(tensor.name, operation.type, attributes, inputs)


def _plain_value(given: Any, result: Any) -> Any:
    value = tensorflow().get_static_value(given)
    if value is not None:
        return value.tolist()
    # A shape that is worked out from the batch's size.
    if result.op.type == "Reshape" and result.shape.rank and result.shape.as_list().count(None) < 2:
        return [-1 if size is None else size for size in result.shape.as_list()]
    raise UserError(
        f"The TensorFlow model's operation {result.op.name} takes a shape or an axis that depends "
        "on its input. Give it a fixed one, with -1 for the batch."
    )
