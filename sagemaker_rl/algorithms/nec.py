"""Neural episodic control (Pritzel et al. 2017): Q-values are looked up among the returns of
similar states.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.default_dqn_rl_module import QF_PREDS
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.core.columns import Columns
from ray.rllib.core.models.base import ENCODER_OUT

from sagemaker_rl.algorithms.dqn import EngineDQN, of_action
from sagemaker_rl.algorithms.engine.actors import TorchGreedyActor
from sagemaker_rl.algorithms.engine.config import EngineConfig
from sagemaker_rl.algorithms.engine.off_policy import OffPolicyLearner
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.networks.episodic_memory import EpisodicMemory
from sagemaker_rl.algorithms.networks.modules import DQNModule
from sagemaker_rl.experience.batch import Array, Experience

_SHAPING = ("memory_size", "key_size", "num_neighbors")
_AT_ONCE = 256


class NECConfig(EngineConfig, DQNConfig):
    UNUSED = (
        "num_atoms",
        "v_min",
        "v_max",
        "td_error_loss_fn",
        "dueling",
        "double_q",
        "noisy",
        "sigma0",
        *("target_network_update_freq", "tau"),
    )

    def __init__(self) -> None:
        super().__init__(NEC)
        self.memory_size = 5000
        self.key_size = 16
        self.num_neighbors = 20
        self.tabular_lr = 0.1
        self.memory_lr = 0.01
        self.dueling = self.double_q = False
        self.n_step = 100
        self.lr = 1e-4
        self.training_intensity = 4
        self.epsilon = [(0, 0.5), (5000, 0.01)]
        self.num_steps_sampled_before_learning_starts = 500
        self.replay_buffer_config |= {"type": "EpisodeReplayBuffer"}

    @property
    def _model_config_auto_includes(self) -> dict[str, Any]:
        return {
            **super()._model_config_auto_includes,
            **{key: getattr(self, key) for key in _SHAPING},
        }

    def validate(self) -> None:
        super().validate()
        if self.num_learners > 1 or not isinstance(self.n_step, int):
            raise ValueError(
                "NEC has one memory, so it takes at most one learner, and one `n_step`. DQN "
                "takes more."
            )


class NEC(EngineDQN):
    """Its buffer holds each step's n-step return in place of its reward."""

    get_default_config = staticmethod(NECConfig)

    def keep(self, policy: str, experience: Experience) -> None:
        call = {
            "policy": policy,
            "method": "remember",
            "batch": experience,
            "env_steps": self.steps,
        }
        (returns,) = self.ask_learners("ask_policy", [call])
        super().keep(policy, replace(experience, rewards=returns))
        if self.steps < self.config.num_steps_sampled_before_learning_starts:
            self.hand_out_weights()

    def draw(self, policy: str, size: int) -> Transitions:
        beta = self.config.replay_buffer_config["beta"]
        batch: Transitions = self.local_replay_buffer[policy].sample(size, 1, 1.0, beta)
        return batch


class NECModule(DQNModule):
    """The head that would give Q-values gives the key."""

    def setup(self) -> None:
        self.catalog.af_head_config.output_layer_dim = self.model_config["key_size"]
        super().setup()
        self.memory = EpisodicMemory(
            int(self.action_space.n), *(self.model_config[key] for key in _SHAPING)
        )

    def keys_of(self, observations: torch.Tensor) -> torch.Tensor:
        keys: torch.Tensor = self.af(self.encoder({Columns.OBS: observations})[ENCODER_OUT])
        return keys

    def unmasked_q(self, batch: Any, encoder: Any, head: Any) -> dict[str, Any]:
        return {QF_PREDS: self.memory(self.keys_of(batch[Columns.OBS]))}

    def make_target_networks(self) -> None:
        """The returns in memory are the targets."""

    def get_target_network_pairs(self) -> list[tuple[Any, Any]]:
        return []

    def get_non_inference_attributes(self) -> list[str]:
        return []


def n_step_returns(
    batch: Experience, rewards: Array, values: Array, steps: int, gamma: float
) -> Array:
    """`values` has a row for each step, and then one for each fragment's last observation."""
    returns = np.empty(len(batch), np.float32)
    start = 0
    for length, last in zip(
        batch.lengths, np.where(batch.terminated, 0, values[len(batch) :]), strict=True
    ):
        rows = slice(start, start + length)
        own = np.arange(length)
        reach = np.minimum(own + steps, length)
        sums = np.convolve(rewards[rows][::-1], gamma ** np.arange(min(steps, length)))[:length][
            ::-1
        ]
        returns[rows] = sums + gamma ** (reach - own) * np.append(values[rows], last)[reach]
        start += length
    return returns


class NECLearner(OffPolicyLearner):
    @torch.no_grad()
    def remember(self, batch: Experience, env_steps: int) -> Array:
        """Writes the steps to memory, and returns their n-step returns."""
        config = self.config
        policy = self.module
        chunks = self.tensor(np.concatenate([batch.observations, batch.last_observations])).split(
            _AT_ONCE
        )
        values = torch.cat(
            [
                policy.compute_q_values({Columns.OBS: chunk})[QF_PREDS].amax(dim=1)
                for chunk in chunks
            ]
        )
        rewards = self.rewards_of(batch)
        returns = n_step_returns(batch, rewards, values.cpu().numpy(), config.n_step, config.gamma)
        keys = torch.cat([policy.keys_of(chunk) for chunk in chunks])[: len(batch)]
        policy.memory.write(
            keys, self.tensor(batch.actions), self.tensor(returns), config.tabular_lr, env_steps
        )
        return returns

    def differentiate_tensors(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        memory = self.module.memory
        with self.training_mode():
            queries = self.module.keys_of(batch.observations)
        found = memory.nearest(queries)
        entries = (found.keys.requires_grad_(), found.returns.requires_grad_())
        q_values = of_action(memory.estimate(queries, found), batch.actions)
        loss = (batch.weights * (q_values - batch.rewards).square()).mean()
        slopes = torch.autograd.grad(loss, entries, retain_graph=True)
        self.optimizers[0].differentiate(loss)
        # Only the entries that were read have a gradient, so they get a plain step of their own. It
        # is bounded, because the kernel is steep near a key.
        for table, slope, rate in zip(
            (memory.keys, memory.returns), slopes, (self.rate, self.config.memory_lr), strict=True
        ):
            table.data.index_add_(
                0, found.slots.flatten(), slope.flatten(0, 2).clamp(-1, 1), alpha=-rate
            )
        memory.touch(of_action(found.slots, batch.actions), self.env_steps)
        errors = (q_values.detach() - batch.rewards).abs()
        self.latest = {"qf_loss": loss.detach(), "q_values": q_values.detach(), "errors": errors}
        return loss.detach(), errors

    @property
    def rate(self) -> float:
        return float(self.optimizers[0].param_groups[0]["lr"])

    def targets_are_due(self) -> bool:
        return False


RECORD = AlgorithmRecord(
    name="NEC",
    cls=NEC,
    family="DQN",
    module=NECModule,
    engine=EngineParts(NEC, TorchGreedyActor, NECLearner, DQNTorchLearner),
    action_kinds=("discrete",),
)
