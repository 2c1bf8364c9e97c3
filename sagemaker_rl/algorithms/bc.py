"""Behaviour cloning, which is MARWIL with all steps weighed alike."""

from __future__ import annotations

from ray.rllib.algorithms import marwil
from ray.rllib.algorithms.marwil.torch.marwil_torch_learner import MARWILTorchLearner

from sagemaker_rl.algorithms.engine.actors import StochasticActor
from sagemaker_rl.algorithms.engine.offline import OfflineAlgorithm
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord, EngineParts
from sagemaker_rl.algorithms.marwil import MARWILConfig, MARWILLearner
from sagemaker_rl.algorithms.networks.modules import PPOModule


class BCConfig(MARWILConfig):
    UNUSED = (
        *MARWILConfig.UNUSED,
        "beta",
        "vf_coeff",
        "moving_average_sqd_adv_norm_update_rate",
        "moving_average_sqd_adv_norm_start",
    )

    def __init__(self) -> None:
        super().__init__(BC)
        self.beta = 0.0
        self.lr = 1e-3
        self.train_batch_size = 256


class BC(OfflineAlgorithm, marwil.MARWIL):
    get_default_config = staticmethod(BCConfig)
    needs_next_observations = False


RECORD = AlgorithmRecord(
    name="BC",
    cls=BC,
    family="PPO",
    module=PPOModule,
    engine=EngineParts(
        BC, StochasticActor, MARWILLearner, MARWILTorchLearner, takes_own_module=True
    ),
)
