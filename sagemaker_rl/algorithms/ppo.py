"""PPO on arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPO
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.utils.metrics import NUM_ENV_STEPS_SAMPLED_LIFETIME

from sagemaker_rl.algorithms.engine.actors import choice_counts
from sagemaker_rl.algorithms.engine.learner import FastLearner
from sagemaker_rl.algorithms.engine.loop import FastAlgorithm
from sagemaker_rl.algorithms.engine.numpy_mlp.ppo_gradient import (
    OLD_DISTRIBUTION,
    ClosedForm,
    has_closed_form,
)
from sagemaker_rl.algorithms.rllib.algorithm_spec import DEFAULT_POLICY
from sagemaker_rl.experience.batch import Array, Experience, clipped_rewards
from sagemaker_rl.model.distributions import distribution

_VALUES_AT_ONCE = 1024


class FastPPO(FastAlgorithm, PPO):
    def sample_and_learn(self) -> None:
        """A whole iteration's batches, since RLlib's bookkeeping between two steps outweighs a
        small one.
        """
        last = self.steps + max(1, self.config.min_sample_timesteps_per_iteration)
        while self.steps < last:
            parts = []
            goal = self.steps + self.config.total_train_batch_size
            while self.steps < goal and (new := self.collect()):
                parts += new
            if parts:
                self.learn_from(Experience.joined(parts))
                self.hand_out_weights()
            if self.lacks_runners:
                return

    def learn_from(self, batch: Experience) -> None:
        config = self.config
        shards = batch.shards(self.learner_count)
        # All learners must make the same number of updates.
        longest = max(map(len, shards))
        self.learn(
            shards,
            updates=math.ceil(config.num_epochs * longest / (config.minibatch_size or longest)),
        )


def advantages_of(
    batch: Experience, values: Array, last_values: Array, gamma: float, lambda_: float
) -> Array:
    """Generalised advantage estimation. Only a terminated episode has no value after
    its last step.
    """
    last_rows = np.cumsum(batch.lengths) - 1
    next_values = np.roll(values, -1)
    decays = np.full(len(values), gamma * lambda_)
    next_values[last_rows] = np.where(batch.terminated, 0, last_values)
    decays[last_rows] = 0
    advantages = []
    running = 0.0
    for surprise, decay in zip(
        (batch.rewards + gamma * next_values - values)[::-1].tolist(),
        decays[::-1].tolist(),
        strict=True,
    ):
        running = surprise + decay * running
        advantages.append(running)
    return np.array(advantages[::-1], np.float32)


class FastPPOLearner(FastLearner, PPOTorchLearner):
    def build(self) -> None:
        super().build()
        uses_numpy = self.prefers_numpy and has_closed_form(self.policy)
        self.closed_form = (
            ClosedForm(self.policy, self.optimizers[0], self.config) if uses_numpy else None
        )

    def learn(self, batch: Experience, env_steps: int, updates: int) -> None:
        self._env_steps = env_steps
        # The fault for a loss that is not finite says more than NumPy's warnings.
        with np.errstate(all="ignore"):
            for minibatch in self._minibatches(self.columns_of(batch), updates):
                self.descend(self.differentiate(minibatch), len(minibatch[Columns.OBS]))
            self.latest |= self.closed_form.value_figures() if self.closed_form else {}
        self.log_latest()
        self.after_gradient_based_update(timesteps={NUM_ENV_STEPS_SAMPLED_LIFETIME: env_steps})

    def columns_of(self, batch: Experience) -> dict[str, Array]:
        config = self.config
        values = self.values_of(batch.observations)
        batch = replace(batch, rewards=clipped_rewards(batch.rewards, config.clip_rewards))
        advantages = advantages_of(
            batch, values, self.values_of(batch.last_observations), config.gamma, config.lambda_
        )
        old = distribution(batch.outputs.T, choice_counts(self.policy.action_space))
        return {
            Columns.OBS: batch.observations,
            Columns.ACTIONS: batch.actions,
            Columns.ACTION_LOGP: old.log_probability(batch.actions.reshape(len(batch), -1).T)[0],
            Columns.ADVANTAGES: self.scaled(advantages),
            Columns.VALUE_TARGETS: advantages + values,
            **(
                {OLD_DISTRIBUTION: old.memory.T}
                if self.closed_form
                else {Columns.ACTION_DIST_INPUTS: batch.outputs}
            ),
        }

    def scaled(self, advantages: Array) -> Array:
        standard: Array = (advantages - advantages.mean()) / max(1e-4, float(advantages.std()))
        return standard

    @property
    def entropy_coeff(self) -> float:
        return float(self.entropy_coeff_schedulers_per_module[DEFAULT_POLICY].get_current_value())

    def differentiate(self, minibatch: Mapping[str, Array]) -> float:
        """Leaves the gradient in the optimiser, and returns the loss."""
        if self.closed_form:
            kl_coeff = float(self.curr_kl_coeffs_per_module[DEFAULT_POLICY])
            self.latest = self.closed_form.differentiate(minibatch, kl_coeff, self.entropy_coeff)
            return float(self.latest["total_loss"])
        tensors = {name: self.tensor(column) for name, column in minibatch.items()}
        outputs = self.policy.forward_train(tensors)
        loss = self.compute_loss_for_module(
            module_id=DEFAULT_POLICY, config=self.config, batch=tensors, fwd_out=outputs
        )
        self.optimizers[0].differentiate(loss)
        return float(loss.detach())

    def _minibatches(self, columns: Mapping[str, Array], count: int) -> Iterator[dict[str, Array]]:
        """All have the same size, so one may end an epoch and begin the next."""
        config = self.config
        steps = len(columns[Columns.OBS])
        size = config.minibatch_size or steps
        random = np.random.default_rng(
            None if config.seed is None else [config.seed, self._env_steps]
        )
        order = np.empty(0, np.int64)
        for _ in range(count):
            while len(order) < size:
                epoch = (
                    random.permutation(steps)
                    if config.shuffle_batch_per_epoch
                    else np.arange(steps)
                )
                order = np.concatenate([order, epoch])
            rows = order[:size]
            order = order[size:]
            yield {name: column.take(rows, axis=0) for name, column in columns.items()}

    def values_of(self, observations: Array) -> Array:
        if not self.config.use_critic:
            return np.zeros(len(observations), np.float32)
        chunks = (
            observations[start : start + _VALUES_AT_ONCE]
            for start in range(0, len(observations), _VALUES_AT_ONCE)
        )
        with torch.no_grad():
            values = [
                self.policy.compute_values({Columns.OBS: self.tensor(chunk)}) for chunk in chunks
            ]
        return torch.cat(values).cpu().numpy()
