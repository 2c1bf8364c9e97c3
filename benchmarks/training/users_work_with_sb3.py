"""Stable-Baselines3 on the work that users bring: users_work_with_sb3.py WORKLOAD."""

from __future__ import annotations

import os
import sys
import time
from typing import Any

import gymnasium
import numpy as np
import problems
import torch
from sb3_contrib import RecurrentPPO
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv
from workloads import USERS_WORK


class Extractor(BaseFeaturesExtractor):
    def __init__(self, observation_space: Any, layers: Any) -> None:
        super().__init__(observation_space, 64)
        self.layers = layers(observation_space)

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        return self.layers(observations)


class Batched(VecEnv):
    """Gymnasium's NumPy CartPole, with as little around it as the peer allows."""

    def __init__(self, copies: int) -> None:
        self._env = env = gymnasium.make_vec("CartPole-v1", copies, "vector_entry_point")
        self._infos: list[dict[str, Any]] = [{}] * copies
        super().__init__(copies, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        return self._env.reset()[0]

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, _ = self._env.step(self._actions)
        return observations, rewards, terminated | truncated, self._infos

    def get_attr(self, *_: Any, **__: Any) -> list[None]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr


def _cartpole() -> Any:
    return gymnasium.make("CartPole-v1", disable_env_checker=True)


def _one_layer(space: Any) -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(space.shape[0], 64), torch.nn.Tanh())


def _shared(layers: Any) -> dict[str, Any]:
    arguments = {"layers": layers}
    return {
        "features_extractor_class": Extractor,
        "features_extractor_kwargs": arguments,
        "net_arch": [],
    }


def model_for(name: str) -> Any:
    work = USERS_WORK[name]
    config = work.config
    if name == "pixels_dqn":
        sizes = {"buffer_size": 10_000, "learning_starts": 100, "batch_size": 32, "train_freq": 4}
        env: Any = DummyVecEnv([problems.Pixels])
        return DQN(
            "CnnPolicy", env, config["lr"], target_update_interval=1000, device="cpu", **sizes
        )
    copies = config["num_envs_per_env_runner"] * work.agents
    if name == "waiting":
        env = SubprocVecEnv([problems.Waiting] * copies, "fork")
    elif name == "batched":
        env = Batched(copies)
    else:
        make = {"several_agents": problems.Agent, "pixels_ppo": problems.Pixels}.get(
            name, _cartpole
        )
        env = DummyVecEnv([make] * copies)
    options = {
        "n_steps": config["train_batch_size"] * work.agents // copies,
        "batch_size": config["minibatch_size"],
        "n_epochs": config["num_epochs"],
        "learning_rate": config["lr"],
        "gamma": config["gamma"],
        "gae_lambda": config["lambda"],
        "device": "cpu",
    }
    if name == "memory":
        lstm = {"lstm_hidden_size": 64, "shared_lstm": True, "enable_critic_lstm": False}
        return RecurrentPPO(
            "MlpLstmPolicy", env, policy_kwargs=_shared(_one_layer) | lstm, **options
        )
    if name == "own_network":
        return PPO("MlpPolicy", env, policy_kwargs=_shared(problems.Encoder), **options)
    return PPO("CnnPolicy" if name == "pixels_ppo" else "MlpPolicy", env, **options)


def speed(name: str) -> float:
    work = USERS_WORK[name]
    model = model_for(name).learn(work.warm_up_steps * work.agents)
    rates = []
    for threads in sorted({1, os.cpu_count() or 1}):
        torch.set_num_threads(threads)
        first = model.num_timesteps
        started = time.perf_counter()
        model.learn(work.timed_steps * work.agents, reset_num_timesteps=False)
        rates.append((model.num_timesteps - first) / (time.perf_counter() - started))
    return max(rates)


if __name__ == "__main__":
    print("result:", speed(sys.argv[1]), flush=True)
