"""PG, which is REINFORCE (Williams 1992): A2C on whole episodes, with no critic."""

from __future__ import annotations

from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner

from sagemaker_rl.algorithms.a2c import A2CConfig, A2CLearner
from sagemaker_rl.algorithms.engine.actors import StochasticActor
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.networks.modules import PPOModule
from sagemaker_rl.algorithms.ppo import EnginePPO


class PGConfig(A2CConfig):
    UNUSED = (*A2CConfig.UNUSED, "use_critic", "use_gae", "lambda", "vf_loss_coeff")

    def __init__(self) -> None:
        super().__init__(PG)
        self.use_critic = False
        self.batch_mode = "complete_episodes"
        self.lr = 1e-3
        self.train_batch_size = 500
        self.entropy_coeff = 0.0
        self.grad_clip = None


class PG(EnginePPO):
    get_default_config = staticmethod(PGConfig)


RECORD = AlgorithmRecord(
    name="PG",
    cls=PG,
    family="PPO",
    module=PPOModule,
    engine=EngineParts(
        PG, StochasticActor, A2CLearner, PPOTorchLearner, takes_memory=True, takes_own_module=True
    ),
)
