"""Turns Ray's chatter down. A module that starts a Ray process imports this before RLlib."""

from __future__ import annotations

import logging
import os
import warnings

from sagemaker_rl.job.secrecy import redaction

# Ray sets this in its workers. They may know secrets that the driver does not, and their logs are
# files too.
if "RAY_RAYLET_PID" in os.environ:
    redaction.protect_output()

# RLlib would import TensorFlow in every process, only because it is installed.
os.environ.setdefault("RLLIB_TEST_NO_TF_IMPORT", "1")

_CHATTY_LOGGERS = (
    "ray.rllib.utils.framework",
    "ray.rllib.algorithms.algorithm_config",
    "ray.rllib.algorithms.sac.sac",
    "ray._common.deprecation",
    "ray.train._internal.storage",
    "ray.tune.utils.util",
    "ray.tune.trainable.trainable",
    "ray.util.sgd",
)
for _name in _CHATTY_LOGGERS:
    logging.getLogger(_name).setLevel(logging.ERROR)
warnings.filterwarnings("ignore", module=r"ray(\.|$)")
warnings.filterwarnings("ignore", message=r".*Overriding environment rllib-")
warnings.filterwarnings("ignore", module=r"gymnasium\.utils\.passive_env_checker")
warnings.filterwarnings("ignore", message=r"pkg_resources is deprecated")
