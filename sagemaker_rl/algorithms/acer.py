"""ACER (Wang et al. 2017) for discrete actions: an actor-critic that also learns from replayed
batches.
"""

from __future__ import annotations

import collections
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.utils import make_target_network
from ray.rllib.core.models.base import ACTOR, ENCODER_OUT

from sagemaker_rl.algorithms.a2c import A2CConfig
from sagemaker_rl.algorithms.dqn import of_action
from sagemaker_rl.algorithms.engine.actors import StochasticActor
from sagemaker_rl.algorithms.engine.config import EngineConfig
from sagemaker_rl.algorithms.engine.on_policy import OnPolicyLearner
from sagemaker_rl.algorithms.engine.policy_learner import float_weights
from sagemaker_rl.algorithms.engine.policy_replays import PolicyReplays
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.networks.modules import PPOModule
from sagemaker_rl.algorithms.ppo import EnginePPO
from sagemaker_rl.experience.batch import Array, Batch, Experience

_TINY = 1e-6


class ACERConfig(EngineConfig, PPOConfig):
    UNUSED = (*A2CConfig.UNUSED, "use_critic", "use_gae", "lambda")

    def __init__(self) -> None:
        super().__init__(ACER)
        self.replay_ratio = 4
        self.replay_start = 1000
        self.importance_weight_truncation = 10.0
        self.use_trust_region = True
        self.max_kl_divergence = 1.0
        self.average_policy_decay = 0.99
        self.replay_buffer_config = {"type": "EpisodeReplayBuffer", "capacity": 50_000}
        self.minibatch_size = None
        self.use_kl_loss = False
        self.lr = 7e-4
        self.train_batch_size = 100
        self.vf_loss_coeff = 0.5
        self.entropy_coeff = 0.01
        self.grad_clip = 10.0
        self.num_env_runners = 0
        self.min_sample_timesteps_per_iteration = 1000


class BatchReplay:
    """Whole batches, since Retrace needs steps in their order."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.rng = np.random.default_rng()
        self._batches: collections.deque[Experience] = collections.deque()
        self._steps = 0

    def get_num_timesteps(self) -> int:
        return self._steps

    def add(self, batch: Experience) -> None:
        self._batches.append(batch)
        self._steps += len(batch)
        while self._steps > self.capacity and len(self._batches) > 1:
            self._steps -= len(self._batches.popleft())

    def sample(self) -> Experience:
        return self._batches[self.rng.integers(len(self._batches))]

    def get_state(self) -> dict[str, Any]:
        return {"batches": [vars(batch) for batch in self._batches]}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self._batches.clear()
        self._steps = 0
        for columns in state["batches"]:
            self.add(Experience(**columns))


class ACER(EnginePPO):
    get_default_config = staticmethod(ACERConfig)

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> PolicyReplays:
        return PolicyReplays(lambda policy: BatchReplay(self.replay_capacity(policy)))

    def learn_from(self, batch: Batch) -> None:
        for policy, fresh in batch.by_policy.items():
            if len(fresh) < self.learner_count:
                continue
            buffer = self.local_replay_buffer[policy]
            buffer.add(fresh)
            experiences = [fresh]
            if buffer.get_num_timesteps() >= self.config.replay_start:
                experiences += [buffer.sample() for _ in range(self.config.replay_ratio)]
            for experience in experiences:
                shards = experience.shards(self.learner_count)
                self.learn({policy: [{"batch": shard} for shard in shards]})


class ACERModule(PPOModule):
    """Its value head gives each action's Q-value."""

    def setup(self) -> None:
        self.catalog.vf_head_config.output_layer_dim = int(self.action_space.n)
        super().setup()
        if not self.inference_only:
            self.average_encoder, self.average_pi = map(
                make_target_network, (self.encoder, self.pi)
            )

    def probabilities_and_q(self, observations: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        outputs = self._forward_train({Columns.OBS: observations})
        return outputs[Columns.ACTION_DIST_INPUTS].softmax(dim=1), self.vf(
            outputs[Columns.EMBEDDINGS]
        )

    def average_probabilities(self, observations: torch.Tensor) -> torch.Tensor:
        batch = {Columns.OBS: observations}
        outputs = {
            Columns.ACTION_DIST_INPUTS: self.average_pi(
                self.average_encoder(batch)[ENCODER_OUT][ACTOR]
            )
        }
        probabilities: torch.Tensor = self._with_mask(outputs, batch)[
            Columns.ACTION_DIST_INPUTS
        ].softmax(dim=1)
        return probabilities

    def get_non_inference_attributes(self) -> list[str]:
        return [*super().get_non_inference_attributes(), "average_encoder", "average_pi"]


def retrace(
    batch: Experience, rewards: Array, q: Array, values: Array, traces: Array, gamma: float
) -> Array:
    """`values` has a row for each step, and then one for each fragment's last observation."""
    targets = np.empty(len(batch), np.float32)
    row = len(batch)
    after = np.where(batch.terminated, 0, values[len(batch) :])
    for length, following in zip(batch.lengths[::-1].tolist(), after[::-1].tolist(), strict=True):
        for _ in range(length):
            row -= 1
            targets[row] = target = rewards[row] + gamma * following
            following = traces[row] * (target - q[row]) + values[row]
    return targets


class ACERLearner(OnPolicyLearner):
    def learn(self, batch: Experience, updates: int = 1) -> None:  # type: ignore[override]
        module = self.module
        self.descend(self.differentiate_batch(batch), len(batch))
        averages = float_weights(module.average_encoder, module.average_pi)
        weights = float_weights(module.encoder, module.pi)
        torch._foreach_lerp_(averages, weights, 1 - self.config.average_policy_decay)

    def differentiate_batch(self, batch: Experience) -> float:
        config = self.config
        size = len(batch)
        actions = self.tensor(batch.actions)
        observations = self.tensor(np.concatenate([batch.observations, batch.last_observations]))
        with self.training_mode():
            probabilities, q_values = self.module.probabilities_and_q(observations)
        values = (probabilities * q_values).sum(dim=1).detach()
        probabilities = probabilities[:size]
        q_values = q_values[:size]
        pi = probabilities.detach()
        q_taken = of_action(q_values, actions)
        weights = pi / (self.tensor(batch.outputs).softmax(dim=1) + _TINY)
        weight = of_action(weights, actions)
        limit = config.importance_weight_truncation
        q_array, value_array, traces = (
            part.detach().cpu().numpy() for part in (q_taken, values, weight.clamp(max=1))
        )
        rewards = self.rewards_of(batch)
        targets = self.tensor(retrace(batch, rewards, q_array, value_array, traces, config.gamma))

        # The policy's gain is differentiated by the probabilities first, since the trust region
        # bounds that step.
        log_pi = (pi.requires_grad_() + _TINY).log()
        values = values[:size]
        truncated = weight.clamp(max=limit) * of_action(log_pi, actions) * (targets - values)
        correction = (
            (1 - limit / (weights + _TINY)).clamp(min=0)
            * (pi * (q_values - values[:, None])).detach()
            * log_pi
        )
        entropy = -(pi * log_pi).sum(dim=1)
        gain = truncated + correction.sum(dim=1)
        (step,) = torch.autograd.grad((gain + self.entropy_coeff * entropy).sum(), pi)
        if config.use_trust_region:
            kl_slope = -self.module.average_probabilities(observations[:size]) / (
                pi.detach() + _TINY
            )
            excess = (
                (kl_slope * step).sum(dim=1) - config.max_kl_divergence
            ) / kl_slope.square().sum(dim=1)
            step = step - excess.clamp(min=0)[:, None] * kl_slope

        q_loss = 0.5 * (q_taken - targets).square().mean()
        self.optimizers[0].differentiate(
            config.vf_loss_coeff * q_loss - (probabilities * step).sum() / size
        )
        terms = {"policy_loss": -gain.mean(), "qf_loss": q_loss, "entropy": entropy.mean()}
        self.latest = {name: float(term.detach()) for name, term in terms.items()}
        return float(
            (
                terms["policy_loss"]
                + config.vf_loss_coeff * q_loss
                - self.entropy_coeff * terms["entropy"]
            ).detach()
        )


RECORD = AlgorithmRecord(
    name="ACER",
    cls=ACER,
    family="PPO",
    module=ACERModule,
    engine=EngineParts(ACER, StochasticActor, ACERLearner, PPOTorchLearner),
    action_kinds=("discrete",),
)
