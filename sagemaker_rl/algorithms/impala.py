"""IMPALA (Espeholt et al. 2018), which is asynchronous and so runs on RLlib's own path."""

from ray.rllib.algorithms.impala import IMPALA

from sagemaker_rl.algorithms.engine.record import AlgorithmRecord
from sagemaker_rl.algorithms.networks.modules import PPOModule

RECORD = AlgorithmRecord(name="IMPALA", cls=IMPALA, family="IMPALA", module=PPOModule)
