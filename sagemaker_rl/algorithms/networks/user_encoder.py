"""Puts a plain torch module in the place of RLlib's encoder, for any algorithm."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import numpy as np
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT, Encoder
from ray.rllib.core.models.configs import ModelConfig
from ray.rllib.core.models.torch.base import TorchModel

from sagemaker_rl.envs.observation_encoding import ObservationEncoding, Slot
from sagemaker_rl.model.spaces import Composite, Space

ENCODER_SPEC = "encoder_spec"
"""A key that we add to `model_config`."""


@dataclass(frozen=True)
class EncoderSpec:
    cls: type[torch.nn.Module]
    arguments: Mapping[str, Any]
    encoding: ObservationEncoding
    width: int = 0
    """Of its output, once that has been measured."""
    channels_last: bool = True
    """The faster order of an image in memory. Its shape is the env's own in either order."""

    @property
    def space(self) -> gymnasium.Space[Any]:
        """What the encoder's `forward` gets, less the batch."""
        boxes = (gymnasium.spaces.Box(*slot.bounds, slot.shape) for slot in self.encoding.slots)
        kinds = (gymnasium.spaces.Dict, gymnasium.spaces.Tuple)
        space: gymnasium.Space[Any] = _nested(self.encoding.without_mask, boxes, *kinds)
        return space

    def build(self) -> torch.nn.Module:
        encoder = self.cls(self.space, **self.arguments).eval()
        with torch.no_grad():
            encoder(self.example_inputs(2))  # Lazy layers get their weights now.
        return encoder.train()

    def inputs(self, encoded: torch.Tensor) -> Any:
        """The observation in its own shapes, as floats and without the mask."""
        leaves = map(self._in_memory_order, _leaves(self.encoding, encoded))
        return _nested(self.encoding.without_mask, leaves, dict, tuple)

    def example_inputs(self, size: int) -> Any:
        encoded = self.encoding.encode([leaf.example() for leaf in self.encoding.leaves])
        return self.inputs(torch.from_numpy(np.stack([encoded] * size)))

    def _in_memory_order(self, leaf: torch.Tensor) -> torch.Tensor:
        is_planar_image = leaf.ndim == 4 and leaf.shape[1] < leaf.shape[3]
        if is_planar_image and self.channels_last and not torch.jit.is_tracing():
            return leaf.contiguous(memory_format=torch.channels_last)
        return leaf.contiguous()


def _leaves(encoding: ObservationEncoding, encoded: torch.Tensor) -> list[torch.Tensor]:
    # The user's code may work in place, and must not change a batch that is learned from again.
    if encoding.image_shape:
        image = _from_pixels(encoded) if encoding.keeps_bytes else encoded.clone()
        if encoding.channels_first:
            return [image.permute(0, 3, 1, 2)]
        return [image.reshape(-1, *encoding.slots[0].shape)]
    encoded = encoded if encoding.keeps_bytes else encoded.clone()
    return [_leaf(slot, encoded) for slot in encoding.slots]


def _from_pixels(pixels: torch.Tensor) -> torch.Tensor:
    return pixels.to(torch.float32, copy=True).mul_(1 / 255)


def _leaf(slot: Slot, encoded: torch.Tensor) -> torch.Tensor:
    if encoded.dtype == torch.uint8:
        own = encoded[:, slot.bytes]
        if slot.is_pixels:
            return _from_pixels(own).reshape(-1, *slot.shape)
        # A view of another type must start on a multiple of that type's size.
        return own.flatten().clone().view(torch.float32).reshape(-1, *slot.shape)
    own = encoded[:, slot.columns]
    return own if len(slot.shape) == 1 else own.reshape(-1, *slot.shape)


def _nested(structure: Space, leaves: Any, as_dict: Any, as_tuple: Any) -> Any:
    if not isinstance(structure, Composite):
        return next(leaves)
    children = {key: _nested(child, leaves, as_dict, as_tuple) for key, child in structure.children}
    return as_dict(children) if structure.kind == "dict" else as_tuple(list(children.values()))


@dataclass
class UserEncoderConfig(ModelConfig):
    spec: Any = field(default=None)

    @property
    def output_dims(self) -> tuple[int]:
        return (self.spec.width,)

    def build(self, framework: str = "torch") -> UserEncoder:
        return UserEncoder(self)


class UserEncoder(TorchModel, Encoder):
    def __init__(self, config: UserEncoderConfig) -> None:
        TorchModel.__init__(self, config)
        Encoder.__init__(self, config)
        self.net = config.spec.build()
        self._spec = config.spec

    def _forward(self, inputs: Mapping[str, torch.Tensor], **_: Any) -> dict[str, torch.Tensor]:
        return {ENCODER_OUT: self.features(inputs[Columns.OBS])}

    def features(self, encoded: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.net(self._spec.inputs(encoded))
        return features


class _WithUserEncoder:
    @classmethod
    def _get_encoder_config(
        cls, observation_space: Any, model_config_dict: dict[str, Any], **options: Any
    ) -> Any:
        if model_config_dict["use_lstm"]:
            # RLlib asks again, with `use_lstm` off, for what goes before the LSTM.
            return super()._get_encoder_config(observation_space, model_config_dict, **options)  # type: ignore[misc]
        spec = model_config_dict[ENCODER_SPEC]
        return UserEncoderConfig(input_dims=observation_space.shape, spec=spec)


@functools.cache
def with_user_encoder(catalog: type) -> type:
    if issubclass(catalog, _WithUserEncoder):  # The spec was taken from one of our modules.
        return catalog
    return type(catalog.__name__, (_WithUserEncoder, catalog), {"__module__": __name__})
