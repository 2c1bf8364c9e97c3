"""The default encoder for an observation that holds images beside other values."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import gymnasium
import torch
import tree
from ray.rllib.core.models.configs import CNNEncoderConfig, MLPEncoderConfig
from ray.rllib.utils.spaces.space_utils import flatten_space

from sagemaker_rl.algorithms.networks.modules import default_conv_filters
from sagemaker_rl.envs.observation_encoding import Image


class ImageAndVectorEncoder(torch.nn.Module):
    """Convolutions for each image. Their features and the other values go through `fcnet`."""

    def __init__(
        self, space: gymnasium.Space[Any], images: list[Image | None], model: Mapping[str, Any]
    ) -> None:
        """`images` has an entry for each leaf, and `model` has every setting of the network."""
        super().__init__()
        self._layouts = images
        convolutions = []
        width = 0
        for leaf, layout in zip(flatten_space(space), images, strict=True):
            if layout is None:
                width += math.prod(leaf.shape)
                continue
            config = CNNEncoderConfig(
                input_dims=layout.shape,
                cnn_filter_specifiers=model["conv_filters"] or default_conv_filters(layout.shape),
                cnn_activation=model["conv_activation"],
                **_initializers(model, "conv", "cnn_kernel", "cnn_bias"),
            )
            convolutions.append(config.build("torch").net)
            width += config.output_dims[0]
        self.convolutions = torch.nn.ModuleList(convolutions)
        self.joint = (
            MLPEncoderConfig(
                input_dims=(width,),
                hidden_layer_dims=model["fcnet_hiddens"][:-1],
                hidden_layer_activation=model["fcnet_activation"],
                hidden_layer_use_layernorm=model["fcnet_use_layernorm"],
                output_layer_dim=model["fcnet_hiddens"][-1],
                output_layer_activation=model["fcnet_activation"],
                **_initializers(model, "fcnet", "hidden_layer_weights", "hidden_layer_bias"),
                **_initializers(model, "fcnet", "output_layer_weights", "output_layer_bias"),
            )
            .build("torch")
            .net
        )

    def forward(self, observation: Any) -> torch.Tensor:
        convolutions = iter(self.convolutions)
        features = []
        for leaf, layout in zip(tree.flatten(observation), self._layouts, strict=True):
            if layout is None:
                features.append(leaf.flatten(1))
                continue
            image = leaf.permute(0, 2, 3, 1) if layout.channels_first else leaf
            features.append(next(convolutions)(image.reshape(-1, *layout.shape)))
        joint: torch.Tensor = self.joint(torch.cat(features, dim=1))
        return joint


def _initializers(model: Mapping[str, Any], part: str, kernel: str, bias: str) -> dict[str, Any]:
    """From the names of the settings to those of RLlib's layers."""
    arguments = {}
    for own, theirs in (("kernel", kernel), ("bias", bias)):
        arguments[f"{theirs}_initializer"] = model[f"{part}_{own}_initializer"]
        arguments[f"{theirs}_initializer_config"] = model[f"{part}_{own}_initializer_kwargs"]
    return arguments
