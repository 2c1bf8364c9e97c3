"""Presents a TensorFlow model as a `TorchModelV2`, which we can train and export."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

import gymnasium
import numpy as np
import torch
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2

from sagemaker_rl.algorithms.rllib.old_stack.model_v2 import build
from sagemaker_rl.compat.tf_models import bases
from sagemaker_rl.compat.tf_models.modules import tensorflow
from sagemaker_rl.compat.tf_models.torch_graph import TorchGraph
from sagemaker_rl.errors import UserError, missing_extra
from sagemaker_rl.job import diagnosis

_ROWS_TO_COMPARE = 8
_TOLERANCE = 1e-3


def torch_model_of(source: type) -> type:
    return type(source.__name__, (_TorchModel,), {"source": source, "__module__": __name__})


class _TorchModel(TorchModelV2, torch.nn.Module):
    source: ClassVar[type]

    def __init__(
        self,
        obs_space: Any,
        action_space: Any,
        num_outputs: int,
        model_config: dict[str, Any],
        name: str,
        **options: Any,
    ) -> None:
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        torch.nn.Module.__init__(self)
        v1 = tensorflow().compat.v1
        arguments = (obs_space, action_space, int(num_outputs), model_config)
        with v1.Graph().as_default() as graph, v1.Session(config=_on_one_cpu()) as session:
            graph.seed = int(torch.randint(2**31 - 1, ()))
            placeholder = v1.placeholder("float32", (None, *obs_space.shape))
            outputs, frozen = _built(self.source, placeholder, arguments, options)
            session.run(v1.global_variables_initializer())
            self.graph = TorchGraph(session, placeholder, outputs, frozen)
            sample = np.random.default_rng(0).random((_ROWS_TO_COMPARE, *obs_space.shape))
            self._compare(sample, session.run(outputs, {placeholder: sample}))

    def __call__(
        self, input_dict: Mapping[str, Any], state: Any = None, seq_lens: Any = None
    ) -> Any:
        outputs, *values = self.graph(input_dict["obs"].float())
        self._values = values
        return outputs, []

    def value_function(self) -> torch.Tensor:
        if not self._values:
            raise UserError(f"The model {self.source.__name__} must define `value_function`.")
        values: torch.Tensor = self._values.pop()
        return values

    def __getstate__(self) -> dict[str, Any]:
        """The latest values are part of an autograd graph, which cannot be copied."""
        return vars(self) | {"_values": []}

    def _compare(self, sample: Any, expected: list[Any]) -> None:
        with torch.no_grad():
            found = self.graph(torch.tensor(sample, dtype=torch.float32))
        for ours, theirs in zip(found, expected, strict=True):
            is_alike = tuple(ours.shape) == theirs.shape and np.allclose(
                ours.numpy(), theirs, _TOLERANCE, _TOLERANCE, equal_nan=True
            )
            if not is_alike:
                raise UserError(
                    f"The model {self.source.__name__} gives other outputs in torch than in "
                    "TensorFlow, so an option of one of its layers is not followed. Port it to "
                    "torch, as examples/custom_model.py shows."
                )


def _on_one_cpu() -> Any:
    threads = {"intra_op_parallelism_threads": 1, "inter_op_parallelism_threads": 1}
    return tensorflow().compat.v1.ConfigProto(device_count={"GPU": 0}, **threads)


def _built(
    source: type, placeholder: Any, arguments: tuple[Any, ...], options: Mapping[str, Any]
) -> tuple[list[Any], set[str]]:
    """The outputs, with the values if the model has them, and the names of its frozen weights."""
    for method in ("custom_loss", "loss"):
        if hasattr(source, method):
            raise UserError(
                f"The TensorFlow model {source.__name__} has a `{method}`, which we cannot train "
                "with. Remove it, or write the loss as an algorithm of your own."
            )
    space = arguments[0]
    flat = tensorflow().reshape(placeholder, [-1, math.prod(space.shape)])
    observations = placeholder
    if hasattr(space, "original_space"):
        observations = _restored(space.original_space, flat, _Offset())
    inputs = {"obs": observations, "obs_flat": flat, "is_training": False}
    model: Any
    try:
        if issubclass(source, bases.Model):
            model = source(inputs, *arguments)
            outputs = model.outputs
        else:
            model = build(source, (*arguments, "model"), options)
            outputs, _ = model(inputs, [], None)
    except (AttributeError, TypeError, ValueError) as error:
        if "keras" not in str(error).lower() or os.environ.get("TF_USE_LEGACY_KERAS"):
            raise
        advice = missing_extra("tf_keras", "tf-keras", "A model that was written for Keras 2")
        raise UserError(f"{advice} {diagnosis.report(error)}") from None
    if model.get_initial_state():
        raise UserError("A recurrent TensorFlow model must be ported to torch, or to `use_lstm`.")
    try:
        return [outputs, model.value_function()], set(_frozen_in(model))
    except NotImplementedError:
        return [outputs], set(_frozen_in(model))


def _frozen_in(model: Any) -> Iterator[str]:
    """Keras does not pass a frozen layer's flag on to TensorFlow's variables."""
    for value in vars(model).values():
        parts = value.values() if isinstance(value, dict) else value
        for part in parts if isinstance(value, dict | list | tuple) else [value]:
            if isinstance(part, bases.TFModelV2):
                yield from _frozen_in(part)
            elif hasattr(type(part), "non_trainable_weights"):
                yield from (weight.handle.op.name for weight in part.non_trainable_weights)


class _Offset:
    columns = 0


def _restored(space: Any, flat: Any, offset: _Offset) -> Any:
    """A Dict or a Tuple from its flat form, in which a Discrete is one-hot."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {key: _restored(part, flat, offset) for key, part in space.spaces.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return [_restored(part, flat, offset) for part in space.spaces]
    start = offset.columns
    offset.columns += gymnasium.spaces.flatdim(space)
    columns = flat[:, start : offset.columns]
    if isinstance(space, gymnasium.spaces.Box):
        return tensorflow().reshape(columns, [-1, *space.shape])
    return columns
