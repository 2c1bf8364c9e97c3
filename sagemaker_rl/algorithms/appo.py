"""APPO, which is asynchronous and so runs on RLlib's own path."""

from ray.rllib.algorithms.appo import APPO

from sagemaker_rl.algorithms.engine.record import AlgorithmRecord
from sagemaker_rl.algorithms.networks.modules import APPOModule

RECORD = AlgorithmRecord(name="APPO", cls=APPO, family="APPO", module=APPOModule)
