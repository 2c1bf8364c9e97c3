"""A2C (Mnih et al. 2016): an actor-critic that takes one plain step on each batch."""

from __future__ import annotations

from typing import ClassVar

import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.actors import StochasticActor
from sagemaker_rl.algorithms.engine.config import EngineConfig
from sagemaker_rl.algorithms.engine.on_policy import OnPolicyLearner, Tensors
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.networks.modules import PPOModule
from sagemaker_rl.algorithms.networks.policy_distribution import PolicyDistribution
from sagemaker_rl.algorithms.ppo import EnginePPO
from sagemaker_rl.experience.batch import Array


class A2CConfig(EngineConfig, PPOConfig):
    UNUSED: ClassVar[tuple[str, ...]] = (
        *("clip_param", "vf_clip_param", "use_kl_loss", "kl_coeff", "kl_target"),
        *("num_epochs", "minibatch_size", "shuffle_batch_per_epoch"),
    )

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or A2C)
        self.num_epochs = 1
        self.minibatch_size = None
        self.shuffle_batch_per_epoch = False
        self.use_kl_loss = False
        self.lr = 7e-4
        self.train_batch_size = 200
        self.vf_loss_coeff = 0.5
        self.entropy_coeff = 0.01
        self.grad_clip: float | None = 0.5
        self.num_env_runners = 0
        self.min_sample_timesteps_per_iteration = 1000


class A2C(EnginePPO):
    get_default_config = staticmethod(A2CConfig)


class A2CLearner(OnPolicyLearner):
    def loss(
        self, batch: Tensors, policy: PolicyDistribution, values: torch.Tensor | None
    ) -> torch.Tensor:
        log_probabilities = policy.log_probability(batch[Columns.ACTIONS])
        policy_loss = -(log_probabilities * batch[Columns.ADVANTAGES]).mean()
        entropy = policy.entropy().mean()
        loss = policy_loss - self.entropy_coeff * entropy
        self.latest = {"policy_loss": policy_loss.detach(), "entropy": entropy.detach()}
        if values is not None:
            value_loss = 0.5 * (values - batch[Columns.VALUE_TARGETS]).square().mean()
            loss = loss + self.config.vf_loss_coeff * value_loss
            self.latest["vf_loss"] = value_loss.detach()
        return loss

    def scaled(self, advantages: Array) -> Array:
        """Without a critic they are plain returns, and their mean is the baseline."""
        return advantages if self.config.use_critic else super().scaled(advantages)


RECORD = AlgorithmRecord(
    name="A2C",
    cls=A2C,
    family="PPO",
    module=PPOModule,
    engine=EngineParts(
        A2C, StochasticActor, A2CLearner, PPOTorchLearner, takes_memory=True, takes_own_module=True
    ),
)
