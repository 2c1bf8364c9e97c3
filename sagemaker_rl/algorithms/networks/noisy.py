"""Noisy nets (Fortunato et al. 2018): layers that explore by learned noise on their weights."""

from __future__ import annotations

import torch
from torch.nn import functional


class NoisyLinear(torch.nn.Module):
    """Factorised Gaussian noise, drawn anew for each sample.

    Without `is_noisy` it is the plain layer.
    """

    is_noisy = False

    def __init__(self, plain: torch.nn.Linear, sigma: float) -> None:
        super().__init__()
        self.weight = plain.weight
        self.bias = plain.bias
        self.weight_sigma, self.bias_sigma = (
            torch.nn.Parameter(torch.full_like(mean, sigma / plain.in_features**0.5))
            for mean in (self.weight, self.bias)
        )

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs = functional.linear(inputs, self.weight, self.bias)
        if not self.is_noisy:
            return outputs
        noise = functional.linear(inputs * _noise_like(inputs), self.weight_sigma, self.bias_sigma)
        return torch.addcmul(outputs, noise, _noise_like(outputs))


def _noise_like(tensor: torch.Tensor) -> torch.Tensor:
    noise = torch.randn_like(tensor)
    return noise.abs().sqrt_().mul_(noise.sign())


def add_noise(layers: torch.nn.Sequential, sigma: float) -> None:
    for index, layer in enumerate(layers):
        if isinstance(layer, torch.nn.Linear):
            layers[index] = NoisyLinear(layer, sigma)
