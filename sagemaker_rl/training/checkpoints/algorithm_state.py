"""Saves an algorithm's state without its config, which may hold secrets and names classes that may
move.
"""

from __future__ import annotations

import os
import tempfile
from pathlib import Path

from ray.rllib.algorithms import Algorithm

from sagemaker_rl.cluster.heartbeat import SCRATCH_VARIABLE
from sagemaker_rl.job import files


def save(algorithm: Algorithm, folder: Path) -> None:
    """RLlib cannot leave the config out, and whatever touches `folder` may be synced to
    S3 at once.
    """
    scratch = os.environ.get(SCRATCH_VARIABLE, "")
    with tempfile.TemporaryDirectory(dir=scratch if os.path.isdir(scratch) else None) as whole:
        algorithm.save_to_path(whole)
        names = files.stamps(Path(whole))
        state = [
            name for name in names if not name.endswith(algorithm.CLASS_AND_CTOR_ARGS_FILE_NAME)
        ]
        files.copy(Path(whole), folder, state)
