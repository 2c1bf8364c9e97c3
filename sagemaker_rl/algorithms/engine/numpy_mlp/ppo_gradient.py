"""The gradient of PPO's loss in closed form, for fully connected networks on a CPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.flat_adam import FlatAdam
from sagemaker_rl.algorithms.engine.numpy_mlp.layers import Dense, Head, can_mirror, mask_out
from sagemaker_rl.algorithms.networks.modules import PPOModule
from sagemaker_rl.algorithms.networks.policy_distribution import choice_counts
from sagemaker_rl.experience.batch import Array
from sagemaker_rl.model.distributions import distribution

OLD_DISTRIBUTION = "old_distribution"


def _encoders(module: Any) -> tuple[Any, ...]:
    both = module.encoder
    return (both.encoder,) if both.config.shared else (both.actor_encoder, both.critic_encoder)


def has_closed_form(module: Any) -> bool:
    if not isinstance(module, PPOModule) or module.action_space.shape is None:
        return False
    return can_mirror(*_encoders(module), module.pi, module.vf)


class ClosedForm:
    def __init__(self, module: Any, optimizer: FlatAdam, config: Any) -> None:
        encoders = _encoders(module)
        self._trunk = Dense(encoders[0], optimizer=optimizer) if len(encoders) == 1 else None
        self._actor = Head(*(() if self._trunk else encoders[:1]), module.pi, optimizer=optimizer)
        self._critic = Dense(*encoders[1:], module.vf, optimizer=optimizer)
        self._counts = choice_counts(module.action_space)
        self._mask_size = module.model_config["action_mask_size"]
        self._config = config
        self.clip_param: float = config.clip_param

    def with_old_policy(self, columns: dict[str, Array]) -> dict[str, Array]:
        """Works out once for the batch what each minibatch needs of the policy that played."""
        actions = columns[Columns.ACTIONS]
        old = distribution(columns.pop(Columns.ACTION_DIST_INPUTS).T, self._counts)
        logp, _ = old.log_probability(actions.reshape(len(actions), -1).T)
        return columns | {Columns.ACTION_LOGP: logp, OLD_DISTRIBUTION: old.memory.T}

    def differentiate(
        self, batch: Mapping[str, Array], kl_coeff: float, entropy_coeff: float
    ) -> dict[str, Any]:
        """Leaves the gradient in the optimiser, and returns the terms of the loss under RLlib's
        names.
        """
        config = self._config
        observations = batch[Columns.OBS]
        advantages = batch[Columns.ADVANTAGES]
        size = len(observations)
        is_shared = self._trunk is not None
        features = self._trunk.forward(observations.T) if self._trunk else observations.T
        policy = distribution(
            mask_out(self._actor.forward(features).T, observations, self._mask_size).T, self._counts
        )

        logp, logp_slope = policy.log_probability(batch[Columns.ACTIONS].reshape(size, -1).T)
        ratio = np.exp(logp - batch[Columns.ACTION_LOGP])
        gain = advantages * ratio
        surrogate = np.minimum(
            gain, advantages * ratio.clip(1 - self.clip_param, 1 + self.clip_param)
        )
        slope = logp_slope * np.where(gain == surrogate, -gain, 0)
        entropy, entropy_slope = policy.entropy()
        if entropy_coeff:
            slope -= entropy_coeff * entropy_slope
        kl = np.zeros(1)
        if config.use_kl_loss:
            kl, kl_slope = policy.kl_from(batch[OLD_DISTRIBUTION].T)
            slope += kl_coeff * kl_slope
        slope = self._actor.backward(slope / size, to_input=is_shared)

        error = squared = clipped = np.zeros(1)
        if config.use_critic:
            error = self._critic.forward(features) - batch[Columns.VALUE_TARGETS]
            squared = error * error
            limit = config.vf_clip_param
            clipped = np.minimum(squared, limit)
            if Columns.VF_PREDS in batch:
                change = error + batch[Columns.VALUE_TARGETS] - batch[Columns.VF_PREDS]
                held_back = error - (change - change.clip(-limit, limit))
                clipped = np.maximum(squared, held_back * held_back)
            value_slope = np.where(squared == clipped, error, 0) * (2 * config.vf_loss_coeff / size)
            value_slope = self._critic.backward(value_slope, to_input=is_shared)
            slope = slope + value_slope if is_shared else slope
        if self._trunk:
            self._trunk.backward(slope)

        terms = {
            "policy_loss": -surrogate,
            "vf_loss": clipped,
            "entropy": entropy,
            "mean_kl_loss": kl,
        }
        means = {name: float(values.sum()) / size for name, values in terms.items()}
        total = (
            means["policy_loss"]
            + config.vf_loss_coeff * means["vf_loss"]
            - entropy_coeff * means["entropy"]
        )
        self.value_errors = error
        return means | {"total_loss": total + kl_coeff * means["mean_kl_loss"]}
