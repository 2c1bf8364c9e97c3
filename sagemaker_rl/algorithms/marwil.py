"""RLlib's MARWIL (Wang et al. 2018): imitation, weighted by advantage.

Behaviour cloning weighs all steps alike.
"""

from __future__ import annotations

from typing import Any, ClassVar

import torch
from ray.rllib.algorithms import marwil
from ray.rllib.algorithms.marwil.torch.marwil_torch_learner import MARWILTorchLearner
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.learner import FastLearner
from sagemaker_rl.algorithms.engine.offline import OfflineAlgorithm, OfflineConfig
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.rllib.algorithm_spec import DEFAULT_POLICY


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


class BCConfig(MARWILConfig):
    UNUSED = (
        *MARWILConfig.UNUSED,
        "beta",
        "vf_coeff",
        "moving_average_sqd_adv_norm_update_rate",
        "moving_average_sqd_adv_norm_start",
    )

    def __init__(self) -> None:
        super().__init__(BC)
        self.beta = 0.0
        self.lr = 1e-3
        self.train_batch_size = 256


class MARWIL(OfflineAlgorithm, marwil.MARWIL):
    get_default_config = staticmethod(MARWILConfig)
    looks_to_the_end = True


class BC(OfflineAlgorithm, marwil.MARWIL):
    get_default_config = staticmethod(BCConfig)


class MARWILLearner(FastLearner, MARWILTorchLearner):
    def learn(self, batch: Transitions, env_steps: int) -> None:
        self.follow_schedules(env_steps)
        self.descend(self.differentiate(batch), len(batch.rewards))

    def differentiate(self, batch: Transitions) -> float:
        """Leaves the gradient in the optimiser, and returns the loss."""
        batch = Transitions(*map(self.tensor, vars(batch).values()))
        columns = {Columns.OBS: batch.observations, Columns.ACTIONS: batch.actions}
        if self.config.beta:
            with torch.no_grad():
                last_values = self.policy.compute_values({Columns.OBS: batch.next_observations})
            columns[Columns.VALUE_TARGETS] = batch.rewards + batch.discounts * last_values
        loss = self.compute_loss_for_module(
            module_id=DEFAULT_POLICY,
            config=self.config,
            batch=columns,
            fwd_out=self.policy.forward_train(columns),
        )
        self.optimizers[0].differentiate(loss)
        return float(loss.detach())

    def report(self) -> Any:
        self.log_latest()
        return super().report()
