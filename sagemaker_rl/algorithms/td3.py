"""TD3 (Fujimoto et al. 2018): a deterministic policy with two critics and delayed updates."""

from __future__ import annotations

import dataclasses
from typing import Any

import torch
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.utils import make_target_network
from ray.rllib.core.models.base import ENCODER_OUT
from torch.nn import functional

from sagemaker_rl.algorithms.engine.actors import Actor
from sagemaker_rl.algorithms.engine.config import EngineConfig
from sagemaker_rl.algorithms.engine.flat_adam import FlatAdam
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.engine.replay import Transitions
from sagemaker_rl.algorithms.networks.modules import SACModule, initialise_heads
from sagemaker_rl.algorithms.sac import ActorCriticLearner, EngineSAC
from sagemaker_rl.model.exploration import ActionNoise, Exploration


class TD3Config(EngineConfig, SACConfig):
    UNUSED = ("alpha_lr", "initial_alpha", "target_entropy")

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or TD3)
        self.twin_q = True
        self.policy_delay = 2
        self.smooth_target_policy = True
        self.target_noise = 0.2
        self.target_noise_clip = 0.5
        self.noise_type = "gaussian"
        self.noise_std = 0.1
        self.ou_theta = 0.15
        self.ou_sigma = 0.2
        self.initial_noise_scale = 1.0
        self.final_noise_scale = 1.0
        self.noise_scale_timesteps = 10_000
        self.use_huber = False
        self.l2_reg = 0.0
        self.actor_lr = self.critic_lr = 1e-3
        self.replay_buffer_config |= {"type": "EpisodeReplayBuffer"}


class TD3(EngineSAC):
    get_default_config = staticmethod(TD3Config)


class TD3Module(SACModule):
    actor: Actor | None = None
    """The runner sets it, for RLlib's own sampling."""

    def setup(self) -> None:
        super().setup()
        head = dataclasses.replace(
            self.catalog.pi_head_config,
            output_layer_dim=self.action_space.shape[0],
            clip_log_std=False,
        )
        self.pi = head.build(framework="torch")
        initialise_heads(self, "pi")

    def _forward_inference(self, batch: Any, **_: Any) -> dict[str, Any]:
        return {Columns.ACTIONS: self.pi(self.pi_encoder(batch)[ENCODER_OUT]).tanh()}

    def _forward_exploration(self, batch: Any, t: int = 0, **_: Any) -> dict[str, Any]:
        assert self.actor
        observations = batch[Columns.OBS].cpu().numpy()
        acted = self.actor.act(observations, t, range(len(observations)))
        return {Columns.ACTIONS: torch.from_numpy(acted.actions)}

    def make_target_networks(self) -> None:
        super().make_target_networks()
        self.target_pi_encoder, self.target_pi = map(
            make_target_network, (self.pi_encoder, self.pi)
        )

    def get_target_network_pairs(self) -> list[tuple[Any, Any]]:
        actor = [(self.pi_encoder, self.target_pi_encoder), (self.pi, self.target_pi)]
        return [*super().get_target_network_pairs(), *actor]

    def get_non_inference_attributes(self) -> list[str]:
        return [*super().get_non_inference_attributes(), "target_pi_encoder", "target_pi"]


class TD3Learner(ActorCriticLearner):
    def differentiate_tensors(self, batch: Transitions) -> tuple[torch.Tensor, torch.Tensor]:
        config = self.config
        (critic, *_, actor) = self.optimizers
        with torch.no_grad():
            next_actions = self.run("target_pi", batch.next_observations).tanh()
            if config.smooth_target_policy:
                noise = torch.randn_like(next_actions) * config.target_noise
                next_actions += noise.clamp(-config.target_noise_clip, config.target_noise_clip)
            next_values = self.least_q(
                batch.next_observations, next_actions.clamp(-1, 1), "target_"
            )
        loss, errors = self.fit_critics(
            batch, next_values, functional.huber_loss if config.use_huber else functional.mse_loss
        )
        self._is_actors_turn = (critic.steps + 1) % config.policy_delay == 0
        if self._is_actors_turn:
            with self.training_mode():
                actions = self.run("pi", batch.observations).tanh()
            actor_loss = -self.run("qf", batch.observations, actions).mean()
            actor.differentiate(actor_loss)
            self.latest["policy_loss"] = actor_loss.detach()
            loss = loss + actor_loss.detach()
        for optimizer in self.optimizers_due() if config.l2_reg else ():
            optimizer.gradient.add_(optimizer.weights, alpha=config.l2_reg)
        return loss, errors

    def optimizers_due(self) -> list[FlatAdam]:
        return self.optimizers if self._is_actors_turn else self.optimizers[:-1]

    def targets_are_due(self) -> bool:
        return self._is_actors_turn and super().targets_are_due()


class NoisyActor(Actor):
    def make_exploration(self, *common: Any) -> Exploration:
        config = self.config
        process = (
            (config.ou_theta, config.ou_sigma)
            if config.noise_type == "ou"
            else (1.0, config.noise_std)
        )
        scales = (config.initial_noise_scale, config.final_noise_scale)
        return ActionNoise(*common, *process, scales, config.noise_scale_timesteps)  # type: ignore[call-arg]

    def layers(self) -> tuple[Any, ...]:
        return self.module.pi_encoder, self.module.pi

    def run(self, batch: dict[str, Any]) -> tuple[torch.Tensor, Any]:
        return self.module.pi(self.module.pi_encoder(batch)[ENCODER_OUT]), None


RECORD = AlgorithmRecord(
    name="TD3",
    cls=TD3,
    family="SAC",
    module=TD3Module,
    engine=EngineParts(TD3, NoisyActor, TD3Learner, DQNTorchLearner),
    action_kinds=("box",),
)
