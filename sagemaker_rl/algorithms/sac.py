"""SAC on arrays, for real-valued actions."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import torch
from ray.rllib.algorithms.sac import SAC
from ray.rllib.algorithms.sac.torch.sac_torch_learner import SACTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT
from torch.nn import functional

from sagemaker_rl.algorithms.engine.numpy_mlp.sac_gradient import (
    LOG_NORMALISER,
    ClosedForm,
    has_closed_form,
)
from sagemaker_rl.algorithms.engine.off_policy import OffPolicy, OffPolicyLearner
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.rllib.algorithm_spec import DEFAULT_POLICY
from sagemaker_rl.experience.batch import Array
from sagemaker_rl.model.sampling import SQUASHED_LOG_STD

_EPS = 1e-7


class FastSAC(OffPolicy, SAC):
    pass


class ActorCriticLearner(OffPolicyLearner):
    """For a module with SAC's parts: an actor, and one or two critics with their targets."""

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        self._critic_names = ["qf", "qf_twin"] if config.twin_q else ["qf"]
        rates = [
            *((name, name, config.critic_lr) for name in self._critic_names),
            ("policy", "pi", config.actor_lr),
        ]
        for name, part, rate in rates:
            networks = (
                getattr(self._module[module_id], f"{part}{suffix}") for suffix in ("_encoder", "")
            )
            self.add_optimizer(
                name, itertools.chain(*(network.parameters() for network in networks)), rate, _EPS
            )

    def run(
        self, part: str, observations: torch.Tensor, actions: torch.Tensor | None = None
    ) -> torch.Tensor:
        """`part` names a head, and with it its encoder."""
        encoded = getattr(self.policy, f"{part}_encoder")(
            {Columns.OBS: observations, Columns.ACTIONS: actions}
        )
        output: torch.Tensor = getattr(self.policy, part)(encoded[ENCODER_OUT])
        return output

    def least_q(
        self, observations: torch.Tensor, actions: torch.Tensor, prefix: str = ""
    ) -> torch.Tensor:
        values = [self.run(prefix + name, observations, actions) for name in self._critic_names]
        return functools.reduce(torch.minimum, values).squeeze(1)

    def fit_critics(
        self, batch: Transitions, next_values: torch.Tensor, measure: Any
    ) -> tuple[Any, torch.Tensor]:
        """Leaves the critics' gradients in their optimisers, and returns their summed loss and mean
        error.
        """
        target = torch.addcmul(batch.rewards, batch.discounts, next_values)
        errors = []
        for name, optimizer in zip(self._critic_names, self.optimizers, strict=False):
            q_values = self.run(name, batch.observations, batch.actions).squeeze(1)
            loss = (batch.weights * measure(q_values, target, reduction="none")).mean()
            optimizer.differentiate(loss)
            self.latest |= {f"{name}_loss": loss.detach(), "q_values": q_values.detach()}
            errors.append((q_values.detach() - target).abs())
        self.latest["errors"] = torch.stack(errors).mean(dim=0)
        return sum(self.latest[f"{name}_loss"] for name in self._critic_names), self.latest[
            "errors"
        ]


class FastSACLearner(ActorCriticLearner, SACTorchLearner):
    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        super().configure_optimizers_for_module(module_id, config)
        self.add_optimizer("alpha", [self.curr_log_alpha[module_id]], config.alpha_lr, _EPS)

    def build(self) -> None:
        super().build()
        *critics, actor, _ = self.optimizers
        self.closed_form = None
        if self.prefers_numpy and has_closed_form(self.policy):
            by_name = dict(zip(self._critic_names, critics, strict=True))
            self.closed_form = ClosedForm(self.policy, by_name, actor, torch.get_num_threads())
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
        surplus = -float(self.latest["logps"]) - float(self.target_entropy[DEFAULT_POLICY])
        temperature.gradient.fill_(surplus)
        self.latest |= {"alpha_loss": log_alpha * surplus, "alpha_value": self._alpha}
        return loss + log_alpha * surplus, errors

    def differentiate_tensors(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        actions, logp = self._draw(batch.observations)
        actor_loss = (self._alpha * logp - self.least_q(batch.observations, actions)).mean()
        self.optimizers[-2].differentiate(actor_loss)
        with torch.no_grad():
            next_actions, next_logp = self._draw(batch.next_observations)
            next_values = (
                self.least_q(batch.next_observations, next_actions, "target_")
                - self._alpha * next_logp
            )
        critic_loss, errors = self.fit_critics(batch, next_values, functional.huber_loss)
        self.latest |= {"policy_loss": actor_loss.detach(), "logps": logp.detach().mean()}
        return critic_loss + actor_loss.detach(), errors

    def _draw(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Actions from the squashed Gaussian, and their log-densities."""
        mean, log_std = self.run("pi", observations).chunk(2, dim=1)
        log_std = log_std.clamp(*SQUASHED_LOG_STD)
        noise = torch.randn_like(mean)
        free = torch.addcmul(mean, log_std.exp(), noise)
        log_density = (
            2 * (free + functional.softplus(-2 * free))
            - log_std
            - (0.5 * noise * noise + LOG_NORMALISER)
        )
        return free.tanh(), log_density.sum(dim=1)
