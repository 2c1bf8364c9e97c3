"""Switches a module between training and evaluation mode, which happens at every update."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import torch


class Modes:
    """Leaves the module in evaluation mode. Its target networks never leave that."""

    def __init__(self, module: torch.nn.Module, targets: list[torch.nn.Module]) -> None:
        self._module = module
        self._targets = targets
        parts = list(module.modules())
        self._has_own_switch = any(type(part).train is not torch.nn.Module.train for part in parts)
        self._train()
        self._flags = [vars(part) for part in parts if part.training]
        module.eval()

    @contextlib.contextmanager
    def training(self) -> Iterator[None]:
        self._switch(is_training=True)
        try:
            yield
        finally:
            self._switch(is_training=False)

    def _switch(self, is_training: bool) -> None:
        if not self._has_own_switch:
            # Torch's own walk through the layers takes as long as a small network's forward pass.
            for flags in self._flags:
                flags["training"] = is_training
        elif is_training:
            self._train()
        else:
            self._module.eval()

    def _train(self) -> None:
        self._module.train()
        for target in self._targets:
            target.eval()
