"""Adam over one flat vector that holds all of a network's weights."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

_MOMENTS = ("exp_avg", "exp_avg_sq")


class FlatAdam(torch.optim.Optimizer):
    """One fused call updates every layer.

    Its saved state is that of `torch.optim.Adam`, so each loads the other's.
    """

    def __init__(self, parameters: Sequence[torch.Tensor], eps: float = 1e-8) -> None:
        # Not the base's constructor, which takes two seconds to import torch's compiler.
        self.parameters = list(parameters)
        options = {
            "lr": 1e-3,
            "betas": (0.9, 0.999),
            "eps": eps,
            "weight_decay": 0,
            "amsgrad": False,
        }
        self.param_groups = [{"params": self.parameters, **options}]
        self.weights = torch.cat([parameter.detach().reshape(-1) for parameter in self.parameters])
        self.gradient = torch.zeros_like(self.weights)
        self.gradients = self._by_parameter(self.gradient)
        for parameter, view in zip(self.parameters, self._by_parameter(self.weights), strict=True):
            parameter.data = view
        self._moments = [torch.zeros_like(self.weights) for _ in _MOMENTS]
        self._steps = torch.zeros((), device=self.weights.device)

    @property
    def steps(self) -> int:
        return int(self._steps)

    def differentiate(self, loss: torch.Tensor) -> None:
        """Works out only what leads to this optimiser's own weights."""
        gradients = torch.autograd.grad(
            loss, self.parameters, allow_unused=True, materialize_grads=True
        )
        torch._foreach_copy_(self.gradients, gradients)

    def clip(self, limit: float, by: str) -> None:
        if by == "value":
            self.gradient.clamp_(-limit, limit)
            return
        for part in self.gradients if by == "norm" else [self.gradient]:
            norm = float(torch.dot(part.view(-1), part.view(-1))) ** 0.5 + 1e-6
            if norm > limit:
                part.mul_(limit / norm)

    def step(self) -> None:  # type: ignore[override]
        group = self.param_groups[0]
        (first, second) = self._moments
        self._steps += 1
        torch._fused_adam_(
            [self.weights],
            [self.gradient],
            [first],
            [second],
            [],
            [self._steps],
            lr=float(group["lr"]),
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=0.0,
            eps=group["eps"],
            amsgrad=False,
            maximize=False,
        )

    def state_dict(self) -> dict[str, Any]:
        moments = zip(*(self._by_parameter(moment) for moment in self._moments), strict=True)
        state = {
            index: {
                "step": self._steps.clone(),
                **{name: part.clone() for name, part in zip(_MOMENTS, own, strict=True)},
            }
            for index, own in enumerate(moments)
        }
        group = self.param_groups[0]
        return {
            "state": state,
            "param_groups": [{**group, "lr": float(group["lr"]), "params": list(state)}],
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Torch's own has no entry for a weight that never had a gradient."""
        saved = state_dict["state"]
        self._steps.fill_(max((float(entry["step"]) for entry in saved.values()), default=0))
        for name, moment in zip(_MOMENTS, self._moments, strict=True):
            views = self._by_parameter(moment.zero_())
            for index, entry in saved.items():
                views[index].copy_(torch.as_tensor(entry[name]))

    def _by_parameter(self, flat: torch.Tensor) -> list[torch.Tensor]:
        parts = flat.split([parameter.numel() for parameter in self.parameters])
        return [
            part.view(parameter.shape)
            for part, parameter in zip(parts, self.parameters, strict=True)
        ]
