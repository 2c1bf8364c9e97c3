"""PPO (Schulman et al. 2017), with RLlib's clipped value loss and KL penalty."""

from __future__ import annotations

import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.actors import StochasticActor
from sagemaker_rl.algorithms.engine.numpy_mlp.ppo_gradient import ClosedForm, has_closed_form
from sagemaker_rl.algorithms.engine.on_policy import OnPolicy, OnPolicyLearner, Tensors
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.networks.modules import PPOModule
from sagemaker_rl.algorithms.networks.policy_distribution import PolicyDistribution
from sagemaker_rl.experience.batch import Experience


class EnginePPO(OnPolicy, PPO):
    pass


class PPOLearner(OnPolicyLearner):
    def build(self) -> None:
        super().build()
        self.clip_param: float = self.config.clip_param
        self.closed_form = None
        if self.prefers_numpy_as(PPOLearner) and has_closed_form(self.module):
            self.closed_form = ClosedForm(self.module, self.optimizers[0], self.config)

    def learn(self, batch: Experience, updates: int = 1) -> None:  # type: ignore[override]
        self._value_errors = self._value_targets = torch.zeros(1)
        if schedule := self.config.clip_param_schedule:
            steps, values = np.transpose(
                schedule if isinstance(schedule, list) else [[0, schedule]]
            )
            self.clip_param = float(np.interp(self.env_steps, steps, values))
        if self.closed_form:
            self.closed_form.clip_param = self.clip_param
            self._learn_in_numpy(self.closed_form, batch, updates)
        else:
            super().learn(batch, updates)
        self._report_value_fit()

    def loss(
        self, batch: Tensors, policy: PolicyDistribution, values: torch.Tensor | None
    ) -> torch.Tensor:
        config = self.config
        advantages = batch[Columns.ADVANTAGES]
        ratio = (policy.log_probability(batch[Columns.ACTIONS]) - batch[Columns.ACTION_LOGP]).exp()
        clipped_ratio = ratio.clamp(1 - self.clip_param, 1 + self.clip_param)
        loss = policy_loss = -torch.minimum(advantages * ratio, advantages * clipped_ratio).mean()
        self.latest = {"policy_loss": policy_loss.detach(), "vf_loss": 0.0, "mean_kl_loss": 0.0}

        with torch.set_grad_enabled(bool(self.entropy_coeff)):
            entropy = policy.entropy().mean()
        self.latest["entropy"] = entropy.detach()
        if self.entropy_coeff:
            loss = loss - self.entropy_coeff * entropy
        if values is not None:
            errors = values - batch[Columns.VALUE_TARGETS]
            value_loss = self._value_losses(batch, values).mean()
            loss = loss + config.vf_loss_coeff * value_loss
            self.latest["vf_loss"] = value_loss.detach()
            self._value_errors = errors.detach()
            self._value_targets = batch[Columns.VALUE_TARGETS]
        if config.use_kl_loss:
            kl = policy.kl_from(self.distribution(batch[Columns.ACTION_DIST_INPUTS])).mean()
            loss = loss + self.host.curr_kl_coeffs_per_module[self.name] * kl
            self.latest["mean_kl_loss"] = kl.detach()
        return loss

    def _value_losses(self, batch: Tensors, values: torch.Tensor) -> torch.Tensor:
        limit = self.config.vf_clip_param
        targets = batch[Columns.VALUE_TARGETS]
        squared = (values - targets).square()
        if Columns.VF_PREDS not in batch:
            return squared.clamp(max=limit)
        change = values - batch[Columns.VF_PREDS]
        held_back = values - change + change.clamp(-limit, limit)
        return torch.maximum(squared, (held_back - targets).square())

    def _learn_in_numpy(self, closed_form: ClosedForm, batch: Experience, updates: int) -> None:
        kl_coeff = float(self.host.curr_kl_coeffs_per_module[self.name])
        entropy_coeff = self.entropy_coeff
        size = self.config.minibatch_size or len(batch)
        # The fault for a loss that is not finite says more than NumPy's warnings.
        with np.errstate(all="ignore"):
            columns = closed_form.with_old_policy(self.columns_of(batch))
            for rows in self.minibatch_rows(len(batch), size, updates):
                minibatch = {name: column.take(rows, axis=0) for name, column in columns.items()}
                self.latest = closed_form.differentiate(minibatch, kl_coeff, entropy_coeff)
                self.descend(self.latest["total_loss"], size)
        self._value_errors = torch.from_numpy(closed_form.value_errors)
        self._value_targets = torch.from_numpy(minibatch[Columns.VALUE_TARGETS])

    def _report_value_fit(self) -> None:
        """Of the last minibatch only, since nothing is learned from these."""
        errors = self._value_errors
        unexplained = errors.var(correction=0) / (self._value_targets.var(correction=0) + 1e-6)
        explained = max(-1.0, 1 - float(unexplained)) if self.config.use_critic else 0.0
        self.latest |= {"vf_loss_unclipped": errors.square().mean(), "vf_explained_var": explained}


RECORD = AlgorithmRecord(
    name="PPO",
    cls=PPO,
    family="PPO",
    module=PPOModule,
    engine=EngineParts(
        EnginePPO,
        StochasticActor,
        PPOLearner,
        PPOTorchLearner,
        takes_memory=True,
        takes_own_module=True,
    ),
)
