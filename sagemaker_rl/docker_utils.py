"""The import path that the 2019 toolkit had."""

from sagemaker_rl.job.addresses import get_ip_from_host

__all__ = ["get_ip_from_host"]
