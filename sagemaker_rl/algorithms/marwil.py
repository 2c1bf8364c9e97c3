"""RLlib's MARWIL (Wang et al. 2018): imitation, weighted by advantage."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar

import torch
from ray.rllib.algorithms import marwil
from ray.rllib.algorithms.marwil.torch.marwil_torch_learner import MARWILTorchLearner
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.actors import StochasticActor
from sagemaker_rl.algorithms.engine.offline import OfflineAlgorithm, OfflineConfig
from sagemaker_rl.algorithms.engine.policy_learner import PolicyLearner
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.networks.modules import PPOModule


class MARWILConfig(OfflineConfig, marwil.MARWILConfig):
    # RLlib's loss fails on any `bc_logstd_coeff` but 0.
    UNUSED: ClassVar[tuple[str, ...]] = (
        *OfflineConfig.UNUSED,
        "lambda",
        "burnin_len",
        "bc_logstd_coeff",
    )

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or MARWIL)

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        return {**super()._model_config_auto_includes, "vf_share_layers": False}


class MARWIL(OfflineAlgorithm, marwil.MARWIL):
    get_default_config = staticmethod(MARWILConfig)
    looks_to_the_end = True
    needs_next_observations = False


class MARWILLearner(PolicyLearner):
    def learn(self, batch: Transitions) -> None:  # type: ignore[override]
        batch = replace(batch, rewards=self.scaled_rewards(batch.rewards))
        self.descend(self.differentiate(batch), len(batch.rewards))

    def differentiate(self, batch: Transitions) -> float:
        """Leaves the gradient in the optimiser, and returns the loss."""
        batch = batch.converted(self.tensor)
        columns = {Columns.OBS: batch.observations, Columns.ACTIONS: batch.actions}
        if self.config.beta:
            with torch.no_grad():
                last_values = self.module.compute_values({Columns.OBS: batch.next_observations})
            columns[Columns.VALUE_TARGETS] = batch.rewards + batch.discounts * last_values
        with self.training_mode():
            outputs = self.module.forward_train(columns)
            loss = self.host.compute_loss_for_module(
                module_id=self.name, config=self.config, batch=columns, fwd_out=outputs
            )
        self.optimizers[0].differentiate(loss)
        return float(loss.detach())


RECORD = AlgorithmRecord(
    name="MARWIL",
    cls=MARWIL,
    family="PPO",
    module=PPOModule,
    engine=EngineParts(
        MARWIL, StochasticActor, MARWILLearner, MARWILTorchLearner, takes_own_module=True
    ),
)
