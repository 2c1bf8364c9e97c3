"""Gymnasium's stateless wrappers of observations, on batches of tensors."""

from __future__ import annotations

import math
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import wrappers

from sagemaker_rl.envs.held_wrappers import line_of

_GREY_WEIGHTS = (0.2125, 0.7154, 0.0721)


def observation(layer: Any, batch: Any) -> Any:
    """The counterpart of `layer.observation`."""
    inner, outer = layer.env.observation_space, layer.observation_space
    if isinstance(layer, wrappers.FilterObservation):
        return layer.observation(batch)
    if isinstance(layer, wrappers.FlattenObservation):
        batch = torch.cat([_as(outer, own) for own in _flattened(inner, batch)], dim=1)
    elif isinstance(layer, wrappers.RescaleObservation):
        line = line_of(layer.observation, inner.shape)
        slope, offset = (torch.tensor(own, dtype=batch.dtype) for own in line)
        return slope * batch + offset  # It does not round to its space's type.
    elif isinstance(layer, wrappers.GrayscaleObservation):
        red, green, blue = (
            batch.select(3, index).double() * torch.tensor(weight, dtype=torch.float64)
            for index, weight in enumerate(_GREY_WEIGHTS)
        )
        batch = red + green + blue
    elif isinstance(layer, wrappers.DtypeObservation):
        batch = _as(outer, batch)
    elif not isinstance(layer, wrappers.ReshapeObservation):
        batch = _discretised(layer, batch)
    batch = batch.reshape(-1, *outer.shape)
    return batch if isinstance(layer, wrappers.ReshapeObservation) else _as(outer, batch)


def _as(space: gymnasium.Space[Any], batch: torch.Tensor) -> torch.Tensor:
    return batch.to(getattr(torch, np.dtype(space.dtype).name))


def _flattened(space: Any, batch: Any) -> list[torch.Tensor]:
    """In the order of the env's own Dict, which need not be sorted."""
    if hasattr(space, "spaces"):
        keys = space.keys() if hasattr(space, "keys") else range(len(space))
        return [own for key in keys for own in _flattened(space[key], batch[key])]
    flat = batch.reshape(-1, math.prod(space.shape))
    if not hasattr(space, "start"):
        return [flat]
    counts = np.ravel(space.nvec if hasattr(space, "nvec") else space.n)
    return [
        flat[:, index : index + 1] == torch.arange(int(start), int(start + count))
        for index, (start, count) in enumerate(zip(np.ravel(space.start), counts, strict=True))
    ]


def _discretised(layer: Any, batch: torch.Tensor) -> torch.Tensor:
    bins = [
        (batch[:, index : index + 1].double() >= torch.tensor(edges).double()).long().sum(dim=1)
        for index, edges in enumerate(layer.bin_edges)
    ]
    if layer.multidiscrete:
        return torch.stack(bins, dim=1)
    number = bins[0]
    for own, count in zip(bins[1:], layer.bins[1:].tolist(), strict=True):
        number = number * count + own
    return number
