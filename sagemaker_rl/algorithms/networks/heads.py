"""How the heads of a new network start."""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.models.utils import get_initializer_fn

STARTING_OUTPUTS = "starting_outputs"
"""A key that we add to `model_config`."""


def initialise(head: torch.nn.Module, model_config: Any) -> None:
    """RLlib applies the `head_fcnet_..._initializer` settings only to DQN."""
    for layer in _linear_layers(head):
        for name, tensor in (("kernel", layer.weight), ("bias", layer.bias)):
            key = f"head_fcnet_{name}_initializer"
            if initializer := get_initializer_fn(model_config.get(key), framework="torch"):
                initializer(tensor, **model_config.get(f"{key}_kwargs") or {})


@torch.no_grad()
def shift_outputs(head: Any, model_config: Any) -> None:
    if offsets := model_config.get(STARTING_OUTPUTS):
        bias = _linear_layers(head)[-1].bias
        bias.add_(torch.tensor(offsets[: len(bias)]))
        if len(offsets) > len(bias):  # With `free_log_std`.
            head.log_std.add_(torch.tensor(offsets[len(bias) :]))


def _linear_layers(head: torch.nn.Module) -> list[torch.nn.Linear]:
    return [layer for layer in head.modules() if isinstance(layer, torch.nn.Linear)]
