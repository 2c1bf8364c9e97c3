"""A2C (Mnih et al. 2016), and PG as REINFORCE (Williams 1992): PPO's parts, with one plain step on
each batch.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar

from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.config import EngineConfig
from sagemaker_rl.algorithms.ppo import FastPPO, FastPPOLearner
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


class PGConfig(A2CConfig):
    UNUSED = (*A2CConfig.UNUSED, "use_critic", "use_gae", "lambda", "vf_loss_coeff")

    def __init__(self) -> None:
        super().__init__(PG)
        self.use_critic = False
        self.batch_mode = "complete_episodes"
        self.lr = 1e-3
        self.train_batch_size = 500
        self.entropy_coeff = 0.0
        self.grad_clip = None


class A2C(FastPPO):
    get_default_config = staticmethod(A2CConfig)


class PG(FastPPO):
    get_default_config = staticmethod(PGConfig)


class A2CLearner(FastPPOLearner):
    may_use_closed_form = False

    def differentiate(self, minibatch: Mapping[str, Array]) -> float:
        batch = {name: self.tensor(column) for name, column in minibatch.items()}
        outputs = self.policy.forward_train(batch)
        policy = self.policy.get_train_action_dist_cls().from_logits(
            outputs[Columns.ACTION_DIST_INPUTS]
        )
        terms: dict[str, Any] = {
            "policy_loss": -(
                policy.logp(batch[Columns.ACTIONS]) * batch[Columns.ADVANTAGES]
            ).mean(),
            "entropy": policy.entropy().mean(),
        }
        loss = terms["policy_loss"] - self.entropy_coeff * terms["entropy"]
        if self.config.use_critic:
            values = self.policy.compute_values(batch, outputs[Columns.EMBEDDINGS])
            terms["vf_loss"] = 0.5 * (values - batch[Columns.VALUE_TARGETS]).square().mean()
            loss = loss + self.config.vf_loss_coeff * terms["vf_loss"]
        self.optimizers[0].differentiate(loss)
        self.latest = {name: term.detach() for name, term in terms.items()}
        return float(loss.detach())

    def scaled(self, advantages: Array) -> Array:
        """Without a critic they are plain returns, and their mean is the baseline."""
        return advantages if self.config.use_critic else super().scaled(advantages)
