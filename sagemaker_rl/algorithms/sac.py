"""SAC (Haarnoja et al. 2018), also for discrete actions (Christodoulou 2019)."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch
from ray.rllib.algorithms.sac import SAC
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT
from torch.nn import functional

from sagemaker_rl.algorithms.dqn import of_action
from sagemaker_rl.algorithms.engine.actors import SoftActor
from sagemaker_rl.algorithms.engine.numpy_mlp.sac_gradient import (
    LOG_NORMALISER,
    ClosedForm,
    has_closed_form,
)
from sagemaker_rl.algorithms.engine.off_policy import OffPolicy, OffPolicyLearner
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.networks.modules import SACModule, masked
from sagemaker_rl.experience.batch import Array
from sagemaker_rl.model.actions import MASKED_OUT
from sagemaker_rl.model.sampling import SQUASHED_LOG_STD

_EPS = 1e-7


class EngineSAC(OffPolicy, SAC):
    pass


class ActorCriticLearner(OffPolicyLearner):
    """For a module with SAC's parts: an actor, and one or two critics with their targets."""

    def add_optimizers(self) -> None:
        config = self.config
        self._critic_names = ["qf", "qf_twin"] if config.twin_q else ["qf"]
        for name in self._critic_names:
            self.add_optimizer(name, self._weights_of(name), config.critic_lr, _EPS)
        self.add_optimizer("policy", self._weights_of("pi"), config.actor_lr, _EPS)

    def _weights_of(self, part: str) -> list[torch.Tensor]:
        encoder = getattr(self.module, f"{part}_encoder")
        return [*encoder.parameters(), *getattr(self.module, part).parameters()]

    def run(
        self, part: str, observations: torch.Tensor, actions: torch.Tensor | None = None
    ) -> torch.Tensor:
        """`part` names a head, and with it its encoder."""
        encoded = getattr(self.module, f"{part}_encoder")(
            {Columns.OBS: observations, Columns.ACTIONS: actions}
        )
        output: torch.Tensor = getattr(self.module, part)(encoded[ENCODER_OUT])
        return output

    def least_q(
        self, observations: torch.Tensor, actions: torch.Tensor | None, prefix: str = ""
    ) -> torch.Tensor:
        """A critic of discrete actions gives a value for each, and takes no `actions`."""
        values = [self.run(prefix + name, observations, actions) for name in self._critic_names]
        least = functools.reduce(torch.minimum, values)
        return least if actions is None else least.squeeze(1)

    def fit_critics(
        self, batch: Transitions, next_values: torch.Tensor, measure: Any
    ) -> tuple[Any, torch.Tensor]:
        """Leaves their gradients in the optimisers. Returns their summed loss and mean error."""
        target = torch.addcmul(batch.rewards, batch.discounts, next_values)
        errors = []
        for name, optimizer in zip(self._critic_names, self.optimizers, strict=False):
            with self.training_mode():
                q_values = self.run(name, batch.observations, batch.actions)
            if batch.actions.is_floating_point():
                q_values = q_values.squeeze(1)
            else:
                q_values = of_action(q_values, batch.actions)
            loss = (batch.weights * measure(q_values, target, reduction="none")).mean()
            optimizer.differentiate(loss)
            self.latest |= {f"{name}_loss": loss.detach(), "q_values": q_values.detach()}
            errors.append((q_values.detach() - target).abs())
        self.latest["errors"] = torch.stack(errors).mean(dim=0)
        loss = sum(self.latest[f"{name}_loss"] for name in self._critic_names)
        return loss, self.latest["errors"]


class SACLearner(ActorCriticLearner):
    def add_optimizers(self) -> None:
        super().add_optimizers()
        self.add_optimizer(
            "alpha", [self.host.curr_log_alpha[self.name]], self.config.alpha_lr, _EPS
        )

    def build(self) -> None:
        super().build()
        *critics, actor, _ = self.optimizers
        self._is_discrete = hasattr(self.module.action_space, "n")
        self.closed_form = None
        if (
            self.prefers_numpy_as(SACLearner)
            and not self._is_discrete
            and has_closed_form(self.module)
        ):
            by_name = dict(zip(self._critic_names, critics, strict=True))
            self.closed_form = ClosedForm(self.module, by_name, actor, torch.get_num_threads())
            torch.set_num_threads(1)  # Its idle threads would spin on the core that ours needs.

    def differentiate(self, batch: Transitions) -> tuple[float, Array]:
        temperature = self.optimizers[-1]
        log_alpha = float(temperature.weights)
        self._alpha = math.exp(log_alpha)
        if self.closed_form:
            self.latest = self.closed_form.differentiate(batch, self._alpha)
            loss = sum(value for name, value in self.latest.items() if name.endswith("_loss"))
            errors = self.latest["errors"]
        else:
            loss, errors = super().differentiate(batch)
        surplus = -float(self.latest["logps"]) - float(self.host.target_entropy[self.name])
        temperature.gradient.fill_(surplus)
        self.latest |= {"alpha_loss": log_alpha * surplus, "alpha_value": self._alpha}
        return loss + log_alpha * surplus, errors

    def differentiate_tensors(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        with self.training_mode():
            outputs = self.run("pi", batch.observations)
        values, logp = self._soft_values(outputs, batch.observations)
        actor_loss = -values.mean()
        self.optimizers[-2].differentiate(actor_loss)
        with torch.no_grad():
            next_outputs = self.run("pi", batch.next_observations)
            next_values, _ = self._soft_values(next_outputs, batch.next_observations, "target_")
        critic_loss, errors = self.fit_critics(batch, next_values, functional.huber_loss)
        self.latest |= {"policy_loss": actor_loss.detach(), "logps": logp.detach().mean()}
        return critic_loss + actor_loss.detach(), errors

    def _soft_values(
        self, outputs: torch.Tensor, observations: torch.Tensor, critics: str = ""
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Q less alpha times the log-probability, and that, as expected under the policy."""
        if not self._is_discrete:
            actions, logp = self._draw(outputs)
            return self.least_q(observations, actions, critics) - self._alpha * logp, logp
        with torch.no_grad():
            q_values = self.least_q(observations, None, critics)
        logits = masked(self.module, outputs, {Columns.OBS: observations}, MASKED_OUT)
        log_probabilities = logits.log_softmax(dim=1)
        if not critics:
            self.host.aim_entropy(self.name, log_probabilities)
        probabilities = log_probabilities.exp()
        logp = (probabilities * log_probabilities).sum(dim=1)
        return (probabilities * q_values).sum(dim=1) - self._alpha * logp, logp

    def _draw(self, outputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Actions from the squashed Gaussian, and their log-densities."""
        mean, log_std = outputs.chunk(2, dim=1)
        log_std = log_std.clamp(*SQUASHED_LOG_STD)
        noise = torch.randn_like(mean)
        free = torch.addcmul(mean, log_std.exp(), noise)
        log_density = (
            2 * (free + functional.softplus(-2 * free))
            - log_std
            - (0.5 * noise * noise + LOG_NORMALISER)
        )
        return free.tanh(), log_density.sum(dim=1)


RECORD = AlgorithmRecord(
    name="SAC",
    cls=SAC,
    family="SAC",
    module=SACModule,
    engine=EngineParts(EngineSAC, SoftActor, SACLearner, SACTorchLearner),
    action_kinds=("discrete", "box"),
)
