"""What the algorithms that learn from logged data share: their settings and their training step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Protocol

from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.config import EngineConfig
from sagemaker_rl.algorithms.engine.loop import EngineAlgorithm
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.config.stop import ESTIMATES
from sagemaker_rl.experience.batch import DEFAULT_POLICY

if TYPE_CHECKING:
    import torch

REPLAY_SETTINGS = (
    "replay_buffer_config",
    "num_steps_sampled_before_learning_starts",
    "training_intensity",
    "n_step",
)


class OfflineConfig(EngineConfig):
    UNUSED: ClassVar[tuple[str, ...]] = ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch")

    def __init__(self, algo_class: type) -> None:
        super().__init__(algo_class)  # type: ignore[call-arg]
        self.logged_data: str | list[str] | None = None
        self.logged_columns: dict[str, Any] = {}
        self.holdout_fraction = 0.2
        self.data_memory_mb = 1024.0
        self.min_sample_timesteps_per_iteration = 100_000
        self.min_train_timesteps_per_iteration = 0
        self.min_time_s_per_iteration = None
        self.evaluation_config = {"explore": False}
        # Ray Data is never started. The local env runner stays, since checkpoints and the export go
        # through it.
        self._is_online = True
        self.dataset_num_iters_per_learner = 1


class LoggedData(Protocol):
    steps_in_epoch: int

    def batch_at(self, steps: int) -> tuple[Transitions, int]: ...

    def estimates(self, algorithm: OfflineAlgorithm) -> dict[str, float]: ...

    def close(self) -> None: ...


class OfflineAlgorithm(EngineAlgorithm):
    """Its steps are the logged ones that it has learned from, each as often as it was used."""

    looks_to_the_end = False
    """Whether a transition reaches to its episode's end, and not just to the next step."""
    needs_next_observations = True
    data: LoggedData

    def step(self) -> dict[str, Any]:
        result: dict[str, Any] = super().step()
        return result | {ESTIMATES: self.data.estimates(self)}

    def sample_and_learn(self) -> None:
        goal = self.steps + max(1, self.config.min_sample_timesteps_per_iteration)
        while self.steps < goal:
            batch, episodes = self.data.batch_at(self.steps)
            self.steps += len(batch.rewards)
            self.env_runner.count_logged(len(batch.rewards), episodes)
            self.metrics.log_value("epochs", self.steps / self.data.steps_in_epoch, reduce="item")
            self.learn({DEFAULT_POLICY: [{"batch": batch}]})
        self.hand_out_weights()

    def action_logits(self, observations: torch.Tensor) -> torch.Tensor:
        """Of the policy whose value is estimated. A masked action has `MASKED_OUT` or less."""
        logits: torch.Tensor = self.learner.module.forward_inference({Columns.OBS: observations})[
            Columns.ACTION_DIST_INPUTS
        ]
        return logits

    @property
    def learner(self) -> Any:
        return self.learner_group._learner.policies[DEFAULT_POLICY]

    def cleanup(self) -> None:
        super().cleanup()
        self.data.close()

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> None:
        """The data is its own buffer."""
