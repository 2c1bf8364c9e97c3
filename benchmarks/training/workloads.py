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
    agents: int = 1
    """Speeds are in agent steps."""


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
    "Defaults": Workload("PPO", "CartPole-v1", {}, 4000, 4000),
}

_FOUR_EPOCHS = _PPO | {"num_epochs": 4}
_LSTM = {"fcnet_hiddens": [64], "use_lstm": True, "lstm_cell_size": 64, "max_seq_len": 32}
_OWN_NETWORK = {"model_config": {"encoder": "problems:Encoder", "vf_share_layers": True}}
_MEMORY = {"model_config": {**_LSTM, "vf_share_layers": True}}
_AGENTS = {"num_envs_per_env_runner": 1, "train_batch_size": 256}
_WAITING = {
    "gym_env_vectorize_mode": "async",
    "num_envs_per_env_runner": 16,
    "train_batch_size": 512,
}
_BATCHED = {
    "gym_env_vectorize_mode": "vector_entry_point",
    "num_envs_per_env_runner": 1024,
    "train_batch_size": 32_768,
    "minibatch_size": 4096,
    "num_epochs": 2,
}
_PIXELS_PPO = {
    "train_batch_size": 512,
    "minibatch_size": 128,
    "num_epochs": 3,
    "lr": 2.5e-4,
    "model_config": {"encoder": "problems:NatureCNN", "vf_share_layers": True},
}
_PIXELS_DQN = {
    "lr": 1e-4,
    "train_batch_size": 32,
    "rollout_fragment_length": 4,
    "training_intensity": 8,
    "num_steps_sampled_before_learning_starts": 100,
    "min_sample_timesteps_per_iteration": 128,
    "target_network_update_freq": 1000,
    "replay_buffer_config": {"type": "EpisodeReplayBuffer", "capacity": 10_000},
    "model_config": {"encoder": "problems:NatureCNN", "head_fcnet_hiddens": []},
}
USERS_WORK = {
    "own_network": Workload("PPO", "CartPole-v1", _FOUR_EPOCHS | _OWN_NETWORK, 4096, 12_288),
    "memory": Workload("PPO", "CartPole-v1", _FOUR_EPOCHS | _MEMORY, 2048, 4096),
    "several_agents": Workload(
        "PPO", "problems:Agents", _FOUR_EPOCHS | _AGENTS, 512, 1536, agents=8
    ),
    "waiting": Workload("PPO", "problems:Waiting", _FOUR_EPOCHS | _WAITING, 512, 1536),
    "batched": Workload("PPO", "CartPole-v1", _PPO | _BATCHED, 65_536, 262_144),
    "pixels_ppo": Workload("PPO", "problems:Pixels", _PPO | _PIXELS_PPO, 512, 1024),
    "pixels_dqn": Workload("DQN", "problems:Pixels", _DQN | _PIXELS_DQN, 256, 256),
}
