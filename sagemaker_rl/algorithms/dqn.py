"""DQN (Mnih et al. 2015), with double Q-learning, a dueling head and C51 as switches."""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.algorithms.dqn.default_dqn_rl_module import ATOMS, QF_LOGITS, QF_PREDS, QF_PROBS
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core.columns import Columns
from torch.nn import functional

from sagemaker_rl.algorithms.engine.actors import GreedyActor
from sagemaker_rl.algorithms.engine.numpy_mlp.dqn_gradient import ClosedForm, has_closed_form
from sagemaker_rl.algorithms.engine.off_policy import OffPolicy, OffPolicyLearner
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.engine.replay_sequences import Sequences
from sagemaker_rl.algorithms.networks.modules import DQNModule, noise_of
from sagemaker_rl.experience.batch import Array

Outputs = dict[str, torch.Tensor]
"""What a Q-network gives, with a row for each step."""


class EngineDQN(OffPolicy, DQN):
    pass


class DQNLearner(OffPolicyLearner):
    def build(self) -> None:
        super().build()
        self.closed_form = None
        if self.prefers_numpy_as(DQNLearner) and has_closed_form(self.module):
            self.closed_form = ClosedForm(self.module, self.optimizers[0], self.config)

    def differentiate(self, batch: Transitions) -> tuple[float, Array]:
        if self.closed_form is None:
            return super().differentiate(batch)
        self.latest = self.closed_form.differentiate(batch)
        return self.latest["qf_loss"], self.latest["errors"]

    def differentiate_tensors(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        with noise_of(self.module):
            if isinstance(batch, Sequences):
                now, target, judge = self._forward_sequences(batch)
            else:
                now, target, judge = self._forward_steps(batch)
        losses, errors = self.losses(batch, now, target, judge)
        loss = (batch.weights * losses).mean()
        self.optimizers[0].differentiate(loss)
        q_values = of_action(now[QF_PREDS].detach(), batch.actions)
        self.latest = {"qf_loss": loss.detach(), "q_values": q_values, "errors": errors}
        return loss.detach(), errors

    def losses(
        self, batch: Transitions, now: Outputs, target: Outputs, judge: Outputs
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Each sample's loss, and the error that becomes its priority."""
        best = judge[QF_PREDS].argmax(dim=1)
        if self.config.num_atoms > 1:
            return _distributional_losses(batch, now, target, best)
        q_values = of_action(now[QF_PREDS], batch.actions)
        returns = torch.addcmul(batch.rewards, batch.discounts, of_action(target[QF_PREDS], best))
        is_huber = self.config.td_error_loss_fn == "huber"
        measure = functional.huber_loss if is_huber else functional.mse_loss
        return measure(q_values, returns, reduction="none"), (q_values.detach() - returns).abs()

    def _forward_steps(self, batch: Transitions) -> tuple[Outputs, Outputs, Outputs]:
        """For the step, then the target's for what follows, and those that choose the
        next action.
        """
        following = {Columns.OBS: batch.next_observations}
        with torch.no_grad():
            target = self.module.forward_target(following)
            judge = self.module.compute_q_values(following) if self.config.double_q else target
        with self.training_mode():
            now = self.module.compute_q_values({Columns.OBS: batch.observations})
        return now, target, judge

    def _forward_sequences(self, batch: Sequences) -> tuple[Outputs, Outputs, Outputs]:
        """Both networks start from the state that was stored in play, as in R2D2."""
        assert self.memory
        inputs = self.memory.inputs(batch.observations, batch.states)
        with torch.no_grad():
            target = _at(self.module.forward_target(inputs), batch.next_observations)
        with self.training_mode():
            online = self.module.compute_q_values(inputs)
        judge = _at(online, batch.next_observations) if self.config.double_q else target
        return _at(online, batch.places), target, judge


def of_action(by_action: torch.Tensor, actions: torch.Tensor) -> torch.Tensor:
    index = actions.view(-1, *[1] * (by_action.ndim - 1)).expand(-1, 1, *by_action.shape[2:])
    return by_action.gather(1, index).squeeze(1)


def _at(by_time: dict[str, Any], places: torch.Tensor) -> Outputs:
    return {
        key: value if key == ATOMS else value.flatten(0, 1)[places]
        for key, value in by_time.items()
        if key != Columns.STATE_OUT
    }


def _distributional_losses(
    batch: Transitions, now: Outputs, target: Outputs, best: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """C51 (Bellemare et al. 2017)."""
    atoms = target[ATOMS]
    moved = (batch.rewards[:, None] + batch.discounts[:, None] * atoms).clamp(atoms[0], atoms[-1])
    # Each moved atom gives its probability to its two neighbours, by how near they are.
    nearness = (1 - (moved[:, :, None] - atoms).abs() / (atoms[1] - atoms[0])).clamp(min=0)
    projected = torch.einsum("bi,bij->bj", of_action(target[QF_PROBS], best), nearness)
    logits = of_action(now[QF_LOGITS], batch.actions)
    losses = functional.cross_entropy(logits, projected, reduction="none")
    return losses, losses.detach()


RECORD = AlgorithmRecord(
    name="DQN",
    cls=DQN,
    family="DQN",
    module=DQNModule,
    engine=EngineParts(
        EngineDQN,
        GreedyActor,
        DQNLearner,
        DQNTorchLearner,
        takes_memory=True,
        takes_own_module=True,
    ),
    action_kinds=("discrete",),
)
