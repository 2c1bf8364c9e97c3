"""QR-DQN (Dabney et al. 2018): the network gives quantiles of each action's return."""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core.models.base import ENCODER_OUT
from torch.nn import functional

from sagemaker_rl.algorithms.dqn import DQNLearner, EngineDQN, Outputs, of_action
from sagemaker_rl.algorithms.engine.actors import GreedyActor
from sagemaker_rl.algorithms.engine.config import EngineConfig
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.networks.modules import DQNModule

QUANTILES = "quantiles"


class QRDQNConfig(EngineConfig, DQNConfig):
    UNUSED = ("num_atoms", "v_min", "v_max", "td_error_loss_fn")

    def __init__(self) -> None:
        super().__init__(QRDQN)
        self.num_quantiles = 32
        self.dueling = self.double_q = False
        self.replay_buffer_config |= {"type": "EpisodeReplayBuffer"}

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        # RLlib's heads have that many outputs for each action.
        return {**super()._model_config_auto_includes, "num_atoms": self.num_quantiles}


class QRDQN(EngineDQN):
    get_default_config = staticmethod(QRDQNConfig)


class QRDQNModule(DQNModule):
    def unmasked_q(self, batch: Any, encoder: Any, head: Any) -> dict[str, Any]:
        output: dict[str, Any] = dict(encoder(batch))
        quantiles = self.by_action(output.pop(ENCODER_OUT), head)
        return output | {QUANTILES: quantiles, QF_PREDS: quantiles.mean(dim=-1)}


class QRDQNLearner(DQNLearner):
    def losses(
        self, batch: Transitions, now: Outputs, target: Outputs, judge: Outputs
    ) -> tuple[torch.Tensor, torch.Tensor]:
        best = judge[QF_PREDS].argmax(dim=1)
        count = self.config.num_quantiles
        levels = ((torch.arange(count, device=best.device) + 0.5) / count)[:, None]
        targets = batch.rewards[:, None] + batch.discounts[:, None] * of_action(
            target[QUANTILES], best
        )
        # By sample, by quantile, and by target.
        estimates, targets = torch.broadcast_tensors(
            of_action(now[QUANTILES], batch.actions)[:, :, None], targets[:, None]
        )
        tilt = torch.where(targets < estimates, 1 - levels, levels)
        losses = (
            (tilt * functional.huber_loss(estimates, targets, reduction="none"))
            .mean(dim=2)
            .sum(dim=1)
        )
        return losses, losses.detach()


RECORD = AlgorithmRecord(
    name="QRDQN",
    cls=QRDQN,
    family="DQN",
    module=QRDQNModule,
    engine=EngineParts(QRDQN, GreedyActor, QRDQNLearner, DQNTorchLearner, takes_memory=True),
    action_kinds=("discrete",),
)
