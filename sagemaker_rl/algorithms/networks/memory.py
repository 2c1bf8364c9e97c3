"""A module's recurrent state, which is a tree of tensors, as one vector for each lane."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig

from sagemaker_rl.experience.batch import Array


class Memory:
    def __init__(self, module: Any) -> None:
        self.sequence_length = module.model_config.get(
            "max_seq_len", DefaultModelConfig.max_seq_len
        )
        self._structure = module.get_initial_state()
        parts = [torch.as_tensor(part).detach().cpu() for part in tree.flatten(self._structure)]
        self._shapes = [part.shape for part in parts]
        self._sizes = [part.numel() for part in parts]
        self.initial: Array = np.concatenate([part.float().numpy().ravel() for part in parts])

    @classmethod
    def of(cls, module: Any) -> Memory | None:
        return cls(module) if tree.flatten(module.get_initial_state()) else None

    def inputs(self, sequences: torch.Tensor, states: torch.Tensor) -> dict[str, Any]:
        """The module's batch. `sequences` are observations by lane and by time."""
        columns = zip(states.split(self._sizes, dim=1), self._shapes, strict=True)
        parts = [column.reshape(-1, *shape).contiguous() for column, shape in columns]
        return {Columns.OBS: sequences, Columns.STATE_IN: tree.unflatten_as(self._structure, parts)}

    def packed(self, state: Any) -> torch.Tensor:
        """The inverse, for the state that the module gives."""
        parts = zip(tree.flatten(state), self._sizes, strict=True)
        return torch.cat([torch.as_tensor(part).reshape(-1, size) for part, size in parts], dim=1)
