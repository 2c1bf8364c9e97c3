"""All that a trial's process is given. It stands apart from the checks, whose imports that process does not need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagemaker_rl.algorithms.blueprint import Blueprint
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.export.stand_in import Recording
from sagemaker_rl.training.checkpoints import Checkpoint, CheckpointStore


@dataclass(frozen=True)
class TrialSpec:
    index: int
    blueprint: Blueprint
    network: Mapping[str, Any]
    recording: Recording
    """The few observations seen so far. Training records more."""
    checkpoint_dir: Path
    video_dir: Path
    restore: Checkpoint | None
    settings: Mapping[str, Any]
    """As they were before other hosts joined, which is when a resumed job compares its own with them."""

    @property
    def plan(self) -> Plan:
        return self.blueprint.plan

    @property
    def store(self) -> CheckpointStore:
        return CheckpointStore(self.checkpoint_dir, self.index)
