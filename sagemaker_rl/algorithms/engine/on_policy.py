"""The training step and the learner that policy-gradient algorithms share."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ray.rllib.core.columns import Columns

from sagemaker_rl.algorithms.engine.advantages import advantages_of
from sagemaker_rl.algorithms.engine.loop import EngineAlgorithm
from sagemaker_rl.algorithms.engine.minibatches import draw_minibatches, sequence_rows
from sagemaker_rl.algorithms.engine.policy_learner import PolicyLearner
from sagemaker_rl.algorithms.networks.policy_distribution import (
    PolicyDistribution,
    factors_of,
    policy_distribution,
)
from sagemaker_rl.algorithms.rllib import multi_agent
from sagemaker_rl.experience.batch import Array, Batch, Experience

_VALUES_AT_ONCE = 1024
_NUMBERS_AT_ONCE = 2**21
_STEPS = "steps"
"""In a minibatch of padded sequences, which places hold real steps."""

Tensors = Mapping[str, torch.Tensor]


class OnPolicy(EngineAlgorithm):
    def sample_and_learn(self) -> None:
        """A whole iteration, since RLlib's work between two steps outweighs a small batch."""
        while self.counted_steps < max(1, self.config.min_sample_timesteps_per_iteration):
            parts = self._collect_train_batch()
            if parts:
                self.learn_from(Batch.joined(parts))
                self.hand_out_weights()
            if self.lacks_runners:
                return

    def learn_from(self, batch: Batch) -> None:
        work = {}
        for policy, experience in batch.by_policy.items():
            if len(experience) < self.learner_count:
                continue
            config = multi_agent.config_of(self.config, policy)
            shards = experience.shards(self.learner_count)
            # All learners must make the same number of updates.
            longest = max(map(len, shards))
            updates = math.ceil(config.num_epochs * longest / (config.minibatch_size or longest))
            work[policy] = [{"batch": shard, "updates": updates} for shard in shards]
        self.learn(work)

    def _collect_train_batch(self) -> list[Batch]:
        parts: list[Batch] = []
        size = episodes = 0
        config = self.config
        while size < config.total_train_batch_size or episodes < config.train_batch_episodes:
            if not (new := self.collect()):
                break
            parts += new
            episodes += sum(map(_episodes_ended, new))
            size += sum(part.size(self.config.count_steps_by) for part in new)
        return parts


def _episodes_ended(batch: Batch) -> int:
    ends = (int((own.terminated | own.truncated).sum()) for own in batch.by_policy.values())
    return max(ends, default=0)


class OnPolicyLearner(PolicyLearner):
    is_on_policy = True

    def build(self) -> None:
        super().build()
        self._factors = factors_of(self.module.action_space)

    def loss(
        self, batch: Tensors, policy: PolicyDistribution, values: torch.Tensor | None
    ) -> torch.Tensor:
        """Also leaves its terms in `latest`. Without a critic there are no `values`."""
        raise NotImplementedError

    def learn(self, batch: Experience, updates: int = 1) -> None:  # type: ignore[override]
        for minibatch in self._minibatches(batch, updates):
            self.descend(self.differentiate(minibatch), len(minibatch[Columns.ADVANTAGES]))

    def differentiate(self, minibatch: Tensors) -> float:
        """Leaves the gradient in the optimiser, and returns the loss."""
        with self.training_mode():
            outputs, values = self._forward(minibatch)
        loss = self.loss(minibatch, self.distribution(outputs), values)
        self.optimizers[0].differentiate(loss)
        return float(loss.detach())

    def distribution(self, outputs: torch.Tensor) -> PolicyDistribution:
        return policy_distribution(outputs, self._factors)

    def columns_of(self, batch: Experience) -> dict[str, Array]:
        config = self.config
        values = self.values_of(batch.observations, batch.states)
        last_values = self.values_of(batch.last_observations, batch.last_states)
        batch = replace(batch, rewards=self.rewards_of(batch))
        advantages = advantages_of(batch, values, last_values, config.gamma, config.lambda_)
        return {
            Columns.OBS: batch.observations,
            Columns.ACTIONS: batch.actions,
            Columns.ACTION_DIST_INPUTS: batch.outputs,
            Columns.ADVANTAGES: self.scaled(advantages),
            Columns.VALUE_TARGETS: advantages + values,
            **({Columns.VF_PREDS: values} if config.vf_clip_by == "change" else {}),
        }

    def tensors_of(self, batch: Experience) -> dict[str, torch.Tensor]:
        """The whole batch goes to the device at once."""
        columns = {name: self.tensor(column) for name, column in self.columns_of(batch).items()}
        old_policy = self.distribution(columns[Columns.ACTION_DIST_INPUTS])
        columns[Columns.ACTION_LOGP] = old_policy.log_probability(columns[Columns.ACTIONS])
        return columns

    def scaled(self, advantages: Array) -> Array:
        standard: Array = (advantages - advantages.mean()) / max(1e-4, float(advantages.std()))
        return standard

    @property
    def entropy_coeff(self) -> float:
        return float(self.host.entropy_coeff_schedulers_per_module[self.name].get_current_value())

    @torch.no_grad()
    def values_of(self, observations: Array, states: Array | None = None) -> Array:
        if not self.config.use_critic:
            return np.zeros(len(observations), np.float32)
        values = []
        size = max(1, min(_VALUES_AT_ONCE, _NUMBERS_AT_ONCE // observations[0].size))
        for start in range(0, len(observations), size):
            rows = slice(start, start + size)
            chunk = self.tensor(observations[rows])
            batch = {Columns.OBS: chunk}
            if self.memory and states is not None:
                batch = self.memory.inputs(chunk[:, None], self.tensor(states[rows]))
            values.append(self.module.compute_values(batch).reshape(-1))
        return torch.cat(values).float().cpu().numpy()

    def minibatch_rows(self, rows: int, size: int, count: int) -> Array:
        seed = None if self.config.seed is None else [self.config.seed, self.env_steps]
        shuffler = np.random.default_rng(seed) if self.config.shuffle_batch_per_epoch else None
        return draw_minibatches(rows, size, count, shuffler)

    def _minibatches(self, batch: Experience, count: int) -> Iterator[Tensors]:
        columns = self.tensors_of(batch)
        size = self.config.minibatch_size or len(batch)
        if self.memory is None or batch.states is None:
            for rows in self.tensor(self.minibatch_rows(len(batch), size, count)):
                yield {name: column.index_select(0, rows) for name, column in columns.items()}
            return
        observations = columns.pop(Columns.OBS)
        sequences, is_step = sequence_rows(batch.lengths, self.memory.sequence_length)
        first_states = self.tensor(batch.states[sequences[:, 0]])
        # As many sequences as hold a minibatch's steps on average.
        size = max(1, round(size * len(sequences) / len(batch)))
        chosen = self.tensor(self.minibatch_rows(len(sequences), size, count))
        all_rows = self.tensor(sequences)
        all_steps = self.tensor(is_step)
        for indices in chosen:
            rows = all_rows[indices]
            steps = all_steps[indices].flatten().nonzero().squeeze(1)
            real_rows = rows.flatten()[steps]
            minibatch = {name: column[real_rows] for name, column in columns.items()}
            minibatch[Columns.OBS] = observations[rows]
            minibatch[Columns.STATE_IN] = first_states[indices]
            minibatch[_STEPS] = steps
            yield minibatch

    def _forward(self, minibatch: Tensors) -> tuple[torch.Tensor, torch.Tensor | None]:
        """The distribution's parameters and the value, with a row for each real step."""
        batch = {Columns.OBS: minibatch[Columns.OBS]}
        if self.memory:
            batch = self.memory.inputs(minibatch[Columns.OBS], minibatch[Columns.STATE_IN])
        result = self.module.forward_train(batch)
        outputs = result[Columns.ACTION_DIST_INPUTS]
        values: Any = None
        if self.config.use_critic:
            values = self.module.compute_values(batch, embeddings=result.get(Columns.EMBEDDINGS))
            values = values.reshape(-1)
        if self.memory:
            outputs = outputs.flatten(0, 1)[minibatch[_STEPS]]
            values = None if values is None else values[minibatch[_STEPS]]
        return outputs, values
