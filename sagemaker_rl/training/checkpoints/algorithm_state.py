"""Saves an algorithm's state without its config, which may hold secrets and names our classes."""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from ray.rllib.algorithms import Algorithm

from sagemaker_rl.cluster.heartbeat import SCRATCH_VARIABLE
from sagemaker_rl.job import files


def save(algorithm: Algorithm, folder: Path) -> None:
    """Saves by way of a scratch folder.

    RLlib cannot leave the config out, and whatever touches `folder` may be synced to S3 at once.
    """
    scratch = os.environ.get(SCRATCH_VARIABLE, "")
    with tempfile.TemporaryDirectory(dir=scratch if os.path.isdir(scratch) else None) as staging:
        algorithm.save_to_path(staging)
        names = files.stamps(Path(staging))
        state = [
            name for name in names if not name.endswith(algorithm.CLASS_AND_CTOR_ARGS_FILE_NAME)
        ]
        files.copy(Path(staging), folder, state)
