"""All that a trial's process is given.

It stands apart from the checks, whose imports that process does not need.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.config import stop
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.export.reference_runner import Recording
from sagemaker_rl.training.checkpoints import setting_changes
from sagemaker_rl.training.checkpoints.store import Checkpoint, CheckpointStore, TrialIdentity

if TYPE_CHECKING:
    from sagemaker_rl.experience.logged.inventory import Inventory
    from sagemaker_rl.experience.rollout.claim import Rendezvous


@dataclass(frozen=True)
class TrialSpec:
    index: int
    algorithm_spec: AlgorithmSpec
    network: Mapping[str, Any]
    recording: Recording
    """The few observations seen so far. Training records more."""
    checkpoint_dir: Path
    video_dir: Path
    restore: Checkpoint | None
    settings: Mapping[str, Any]
    """From before other hosts joined, which is when a resumed job compares its own with them."""
    logged_data: Inventory | None = None
    rendezvous: Rendezvous | None = None
    """Set if rollout workers make the experience."""
    test_creator: EnvCreator | None = None
    """Makes the env that a job with requirements tests its model in."""
    clock_origin: float | None = None
    """With `time_budget_s`, when the job would have begun if it had never been stopped."""
    generation_end: Mapping[str, float] = field(default_factory=dict)
    """With `pbt`, the limit at which it saves and waits for the other trials."""
    identity: TrialIdentity = field(default_factory=TrialIdentity)

    @property
    def plan(self) -> Plan:
        return self.algorithm_spec.plan

    @property
    def store(self) -> CheckpointStore:
        return CheckpointStore(self.checkpoint_dir, self.index)

    def history(self) -> list[dict[str, Any]]:
        """The rows whose scores still count."""
        since = self.identity.changed_at_iteration
        return [row for row in self.store.history() if row["training_iteration"] > since]

    def results_of(self, checkpoint: Checkpoint) -> dict[str, Any]:
        """Less the scores that were earned on another env."""
        return setting_changes.results_that_hold(
            checkpoint.record.metrics, checkpoint.record.settings, self.settings
        )

    def limit_reached_at(self, checkpoint: Checkpoint) -> str | None:
        return stop.reached(self.plan.limits, self.results_of(checkpoint))

    def ends_generation(self, metrics: Mapping[str, Any]) -> bool:
        return stop.reached(self.generation_end, metrics) is not None

    def is_finished_at(self, checkpoint: Checkpoint) -> bool:
        if self.plan.may_be_stopped_by_tune and self.store.was_stopped:
            return True
        return self.limit_reached_at(checkpoint) is not None
