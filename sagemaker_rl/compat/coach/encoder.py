"""A network in Coach's layers, for what `fcnet_hiddens` cannot say."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

_ACTIVATIONS: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "leaky_relu": nn.LeakyReLU,
    "none": nn.Identity,
}
ACTIVATIONS = tuple(_ACTIVATIONS)


class CoachEncoder(nn.Module):
    def __init__(self, observation_space: Any, layers: Sequence[Mapping[str, Any]]) -> None:
        """A layer has `units`, or `filters`, `kernel` and `stride`. Channels come last."""
        super().__init__()
        self.layers = nn.Sequential()
        self._has_channels = bool(layers) and "filters" in layers[0]
        for layer in layers:
            shape = self._shape_so_far(observation_space.shape)
            self.layers.extend(_modules(layer, shape))

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        features: torch.Tensor = self.layers(self._channels_first(observations))
        return features.flatten(1)

    def _channels_first(self, batch: torch.Tensor) -> torch.Tensor:
        if not self._has_channels:
            return batch
        return batch.unsqueeze(1) if batch.dim() == 3 else batch.permute(0, 3, 1, 2)

    def _shape_so_far(self, shape: Sequence[int]) -> torch.Size:
        self.layers.eval()
        with torch.no_grad():
            features: torch.Tensor = self.layers(self._channels_first(torch.zeros(1, *shape)))
        self.layers.train()
        return features.shape[1:]


def _modules(layer: Mapping[str, Any], shape: torch.Size) -> list[nn.Module]:
    modules: list[nn.Module]
    if "filters" in layer:
        modules = [nn.Conv2d(shape[0], layer["filters"], layer["kernel"], layer["stride"])]
        norm: nn.Module = nn.BatchNorm2d(layer["filters"])
    else:
        modules = [nn.Flatten(), nn.Linear(shape.numel(), layer["units"])]
        norm = nn.BatchNorm1d(layer["units"])
    if layer["batchnorm"]:
        modules.append(norm)
    modules.append(_ACTIVATIONS[layer["activation"]]())
    if layer["dropout"]:
        modules.append(nn.Dropout(layer["dropout"]))
    return modules
