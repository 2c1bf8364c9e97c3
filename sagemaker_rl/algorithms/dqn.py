"""DQN on arrays."""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.dqn.default_dqn_rl_module import ATOMS, QF_LOGITS, QF_PREDS, QF_PROBS
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core.columns import Columns
from torch.nn import functional

from sagemaker_rl.algorithms.engine.numpy_mlp.dqn_gradient import ClosedForm, has_closed_form
from sagemaker_rl.algorithms.engine.off_policy import OffPolicy, OffPolicyLearner
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.experience.batch import Array


class FastDQN(OffPolicy, DQN):
    pass


class FastDQNLearner(OffPolicyLearner, DQNTorchLearner):
    def build(self) -> None:
        super().build()
        uses_numpy = self.prefers_numpy and has_closed_form(self.policy)
        self.closed_form = (
            ClosedForm(self.policy, self.optimizers[0], self.config) if uses_numpy else None
        )

    def differentiate(self, batch: Transitions) -> tuple[float, Array]:
        if self.closed_form is None:
            return super().differentiate(batch)
        self.latest = self.closed_form.differentiate(batch)
        return self.latest["qf_loss"], self.latest["errors"]

    def differentiate_tensors(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        with self.policy.noise():
            with torch.no_grad():
                after = self.policy.forward_target({Columns.OBS: batch.next_observations})
                judge = (
                    self.policy.compute_q_values({Columns.OBS: batch.next_observations})
                    if self.config.double_q
                    else after
                )
                best = judge[QF_PREDS].argmax(dim=1)
            now = self.policy.compute_q_values({Columns.OBS: batch.observations})
        losses, errors = self.losses(batch, now, after, best)
        loss = (batch.weights * losses).mean()
        self.optimizers[0].differentiate(loss)
        loss = loss.detach()
        self.latest = {
            "qf_loss": loss,
            "q_values": of_action(now[QF_PREDS].detach(), batch.actions),
            "errors": errors,
        }
        return loss, errors

    def losses(
        self, batch: Transitions, now: Any, after: Any, best: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each sample's loss, and the error that becomes its priority."""
        if self.config.num_atoms > 1:
            atoms = after[ATOMS]
            moved = (batch.rewards[:, None] + batch.discounts[:, None] * atoms).clamp(
                atoms[0], atoms[-1]
            )
            # Each moved atom gives its probability to its two neighbours, by how near they are.
            nearness = (1 - (moved[:, :, None] - atoms).abs() / (atoms[1] - atoms[0])).clamp(min=0)
            target = torch.einsum("bi,bij->bj", of_action(after[QF_PROBS], best), nearness)
            losses = functional.cross_entropy(
                of_action(now[QF_LOGITS], batch.actions), target, reduction="none"
            )
            return losses, losses.detach()
        q_values = of_action(now[QF_PREDS], batch.actions)
        target = torch.addcmul(batch.rewards, batch.discounts, of_action(after[QF_PREDS], best))
        measure = (
            functional.huber_loss
            if self.config.td_error_loss_fn == "huber"
            else functional.mse_loss
        )
        return measure(q_values, target, reduction="none"), (q_values.detach() - target).abs()


def of_action(by_action: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
    index = actions.view(-1, *[1] * (by_action.ndim - 1)).expand(-1, 1, *by_action.shape[2:])
    return by_action.gather(1, index).squeeze(1)
