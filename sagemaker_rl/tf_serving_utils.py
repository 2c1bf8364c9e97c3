"""The import path that the 2019 toolkit had."""

from sagemaker_rl.compat.tf_serving_utils import (
    atoi,
    change_permissions_recursive,
    export_tf_serving,
    natural_keys,
)

__all__ = ["atoi", "change_permissions_recursive", "export_tf_serving", "natural_keys"]
