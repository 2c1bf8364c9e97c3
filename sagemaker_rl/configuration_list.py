"""The import path that the 2019 toolkit had."""

from sagemaker_rl.compat.configuration_list import ConfigurationList

__all__ = ["ConfigurationList"]
