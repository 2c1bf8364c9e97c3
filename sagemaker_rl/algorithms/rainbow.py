"""Rainbow (Hessel et al. 2018): DQN with all six of its switches on."""

from __future__ import annotations

from ray.rllib.algorithms.dqn import DQNConfig

from sagemaker_rl.algorithms.dqn import FastDQN
from sagemaker_rl.algorithms.engine.config import EngineConfig


class RainbowConfig(EngineConfig, DQNConfig):
    def __init__(self) -> None:
        super().__init__(Rainbow)
        self.double_q = self.dueling = self.noisy = True
        self.n_step = 3
        self.num_atoms = 51
        self.replay_buffer_config |= {"type": "PrioritizedEpisodeReplayBuffer", "alpha": 0.5}
        self.adam_epsilon = 1.5e-4


class Rainbow(FastDQN):
    get_default_config = staticmethod(RainbowConfig)
