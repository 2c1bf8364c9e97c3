"""The import path that the 2019 toolkit had."""

from sagemaker_rl.compat.sage_cluster_communicator import SageClusterCommunicator

__all__ = ["SageClusterCommunicator"]
