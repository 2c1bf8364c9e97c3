"""The work that every contender does, in RLlib's words.

`with_sb3.py` says the same in Stable-Baselines3's.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

GOAL, WINDOW, GIVE_UP_STEPS = 475, 20, 200_000
"""A CartPole run ends when its latest WINDOW episodes average GOAL."""


@dataclass(frozen=True)
class Workload:
    algorithm: str
    env: str
    config: dict[str, Any]
    warm_up_steps: int = 0
    timed_steps: int = 0
    slow_timed_steps: int = 0
    """For stock RLlib, which would take minutes over `timed_steps`."""


_PPO = {
    "num_env_runners": 0,
    "num_envs_per_env_runner": 8,
    "train_batch_size": 2048,
    "minibatch_size": 256,
    "num_epochs": 10,
    "lr": 1e-3,
    "gamma": 0.98,
    "lambda": 0.8,
    "clip_param": 0.2,
    "vf_clip_param": 1e6,
    "vf_loss_coeff": 0.5,
    "grad_clip": 0.5,
    "use_kl_loss": False,
    "model_config": {
        "fcnet_hiddens": [64, 64],
        "fcnet_activation": "tanh",
        "vf_share_layers": False,
    },
}
_WIDE = {"fcnet_hiddens": [256, 256], "fcnet_activation": "relu"}
_SAC = {
    "num_env_runners": 0,
    "train_batch_size_per_learner": 256,
    **dict.fromkeys(("actor_lr", "critic_lr", "alpha_lr"), 1e-3),
    "num_steps_sampled_before_learning_starts": 100,
    "min_sample_timesteps_per_iteration": 50,
    "min_time_s_per_iteration": None,
    "replay_buffer_config": {"type": "EpisodeReplayBuffer", "capacity": 100_000},
    "model_config": _WIDE,
}
_DQN = {
    "num_env_runners": 0,
    "lr": 2.3e-3,
    "train_batch_size": 64,
    "rollout_fragment_length": 256,
    "training_intensity": 32,  # 128 updates of 64 for each 256 steps.
    "num_steps_sampled_before_learning_starts": 1000,
    "min_sample_timesteps_per_iteration": 512,
    "target_network_update_freq": 10,
    "epsilon": [[0, 1.0], [8000, 0.04]],
    "dueling": False,
    "double_q": False,
    "grad_clip": 10,
    "replay_buffer_config": {"type": "EpisodeReplayBuffer", "capacity": 100_000},
    "model_config": _WIDE,
}
WORKLOADS = {
    "PPO": Workload("PPO", "CartPole-v1", _PPO, 4096, 20_480, 6144),
    "SAC": Workload("SAC", "Pendulum-v1", _SAC, 150, 250, 50),
    "DQN": Workload("DQN", "CartPole-v1", _DQN, 1024, 2560, 512),
    "Hopper": Workload("PPO", "HopperBulletEnv-v0", _PPO, 2048, 6144),
}
