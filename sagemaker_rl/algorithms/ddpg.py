"""DDPG (Lillicrap et al. 2016), which is TD3 with its three changes off."""

from __future__ import annotations

from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner

from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.sac import EngineSAC
from sagemaker_rl.algorithms.td3 import NoisyActor, TD3Config, TD3Learner, TD3Module


class DDPGConfig(TD3Config):
    def __init__(self) -> None:
        super().__init__(DDPG)
        self.twin_q = False
        self.policy_delay = 1
        self.smooth_target_policy = False
        self.noise_type = "ou"


class DDPG(EngineSAC):
    get_default_config = staticmethod(DDPGConfig)


RECORD = AlgorithmRecord(
    name="DDPG",
    cls=DDPG,
    family="SAC",
    module=TD3Module,
    engine=EngineParts(DDPG, NoisyActor, TD3Learner, DQNTorchLearner),
    action_kinds=("box",),
)
