"""Discrete BCQ (Fujimoto et al. 2019): double DQN that chooses only among actions that the logged
policy often took.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from ray.rllib.algorithms.dqn import DQN, DQNConfig
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT
from torch.nn import functional

from sagemaker_rl.algorithms.dqn import DQNLearner, of_action
from sagemaker_rl.algorithms.engine.actors import TorchGreedyActor
from sagemaker_rl.algorithms.engine.offline import REPLAY_SETTINGS, OfflineAlgorithm, OfflineConfig
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.networks.modules import DQNModule, adapt, masked
from sagemaker_rl.model.actions import MASKED_OUT


class BCQConfig(OfflineConfig, DQNConfig):
    UNUSED = (
        *OfflineConfig.UNUSED,
        *REPLAY_SETTINGS,
        "double_q",
        "num_atoms",
        "v_min",
        "v_max",
        "noisy",
        "sigma0",
    )

    def __init__(self) -> None:
        super().__init__(BCQ)
        self.bcq_threshold = 0.3
        self.softmax_temperature = 1.0
        self.lr = 1e-3
        self.train_batch_size = 256
        self.target_network_update_freq = 0
        self.tau = 0.05
        # The Huber loss all but ignores a rare large error, such as that of the step at which an
        # episode fails.
        self.td_error_loss_fn = "mse"

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        return {**super()._model_config_auto_includes, "bcq_threshold": self.bcq_threshold}


class BCQ(OfflineAlgorithm, DQN):
    get_default_config = staticmethod(BCQConfig)

    def action_logits(self, observations: torch.Tensor) -> torch.Tensor:
        q_values = self.learner.module.compute_q_values({Columns.OBS: observations})[QF_PREDS]
        logits: torch.Tensor = q_values.double() / self.config.softmax_temperature
        return logits


class BCQModule(DQNModule):
    def setup(self) -> None:
        super().setup()
        self.imitation_encoder = self.catalog.build_encoder(framework="torch")
        self.imitation_head = self.catalog.build_af_head(framework="torch")
        adapt(self)

    def imitation_logits(self, batch: Any) -> torch.Tensor:
        return masked(
            self, self.imitation_head(self.imitation_encoder(batch)[ENCODER_OUT]), batch, MASKED_OUT
        )

    def unconstrained_q_values(self, batch: Any) -> torch.Tensor:
        q_values: torch.Tensor = super().compute_q_values(batch)[QF_PREDS]
        return q_values

    def compute_q_values(self, batch: Any) -> dict[str, Any]:
        """Acting and the export both go through this, so both keep to the constraint."""
        q_values = self.unconstrained_q_values(batch)
        if threshold := self.model_config["bcq_threshold"]:
            logits = self.imitation_logits(batch)
            q_values = q_values.masked_fill(
                logits - logits.amax(dim=1, keepdim=True) < math.log(threshold), -torch.inf
            )
        return {QF_PREDS: q_values}


class BCQLearner(DQNLearner):
    def differentiate_tensors(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        now = {Columns.OBS: batch.observations}
        after = {Columns.OBS: batch.next_observations}
        with torch.no_grad():
            judge = self.module.compute_q_values(after)
            targets = self.module.forward_target(after)
        with self.training_mode():
            q_values = self.module.unconstrained_q_values(now)
            imitation_logits = self.module.imitation_logits(now)
        losses, errors = self.losses(batch, {QF_PREDS: q_values}, targets, judge)
        q_loss = losses.mean()
        imitation_loss = functional.cross_entropy(imitation_logits, batch.actions)
        loss = q_loss + imitation_loss
        self.optimizers[0].differentiate(loss)
        self.latest = {
            "qf_loss": q_loss.detach(),
            "imitation_loss": imitation_loss.detach(),
            "q_values": of_action(q_values.detach(), batch.actions),
            "errors": errors,
        }
        return loss.detach(), errors


RECORD = AlgorithmRecord(
    name="BCQ",
    cls=BCQ,
    family="DQN",
    module=BCQModule,
    engine=EngineParts(BCQ, TorchGreedyActor, BCQLearner, DQNTorchLearner),
    action_kinds=("discrete",),
)
