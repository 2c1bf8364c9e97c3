"""Rainbow (Hessel et al. 2018): DQN with all six of its switches on."""

from __future__ import annotations

from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner

from sagemaker_rl.algorithms.dqn import DQNLearner, EngineDQN
from sagemaker_rl.algorithms.engine.actors import GreedyActor
from sagemaker_rl.algorithms.engine.config import EngineConfig
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.networks.modules import DQNModule


class RainbowConfig(EngineConfig, DQNConfig):
    def __init__(self) -> None:
        super().__init__(Rainbow)
        self.double_q = self.dueling = self.noisy = True
        self.n_step = 3
        self.num_atoms = 51
        self.replay_buffer_config |= {"type": "PrioritizedEpisodeReplayBuffer", "alpha": 0.5}
        self.adam_epsilon = 1.5e-4


class Rainbow(EngineDQN):
    get_default_config = staticmethod(RainbowConfig)


RECORD = AlgorithmRecord(
    name="Rainbow",
    cls=Rainbow,
    family="DQN",
    module=DQNModule,
    engine=EngineParts(
        Rainbow, GreedyActor, DQNLearner, DQNTorchLearner, takes_memory=True, takes_own_module=True
    ),
    action_kinds=("discrete",),
)
