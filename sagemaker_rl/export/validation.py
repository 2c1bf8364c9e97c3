"""Validates a model folder in a fresh process. Run as a program, this file is that process."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from sagemaker_rl import diagnosis
from sagemaker_rl.errors import SageMakerRLError

if TYPE_CHECKING:
    from sagemaker_rl.algorithms.blueprint import Blueprint
    from sagemaker_rl.export.stand_in import Recording

_TIMEOUT_S = 600
_RESULT_MARK = "validated observations:"
_FAILURE_MARK = "validation failed:"


class Validator:
    """Starts at once, so that it imports RLlib while the model is being written."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env={**os.environ, "CUDA_VISIBLE_DEVICES": ""},
            start_new_session=True,
        )

    def validate(
        self, folder: Path, manifest: Path, checkpoint: Path, blueprint: Blueprint, recording: Recording
    ) -> int:
        """Returns the number of observations compared."""
        from ray import cloudpickle

        from sagemaker_rl.export.stand_in import without_env

        work = cloudpickle.dumps((folder, manifest, checkpoint, without_env(blueprint), recording))
        try:
            output = self._process.communicate(pickle.dumps((sys.path, work)), _TIMEOUT_S)[0].decode(errors="replace")
        except subprocess.TimeoutExpired:
            output = f"it did not finish in {_TIMEOUT_S} s."
        finally:
            self.close()
        if self._process.returncode == 0 and _RESULT_MARK in output:
            return int(output.rpartition(_RESULT_MARK)[2].split()[0])
        cause = output.rpartition(_FAILURE_MARK)[2].strip() or f"its process ended with {self._process.returncode}."
        raise SageMakerRLError(f"The model failed validation: {cause}")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


def _main() -> int:
    from sagemaker_rl.export.comparison import compare
    from sagemaker_rl.export.stand_in import StandIn
    from sagemaker_rl.model.loading import open_model
    from sagemaker_rl.model.manifest import read_manifest

    try:
        sys.path[:], work = pickle.load(sys.stdin.buffer)
        folder, manifest, checkpoint, blueprint, recording = pickle.loads(work)
        model = open_model(folder, read_manifest(folder, manifest))
        stand_in = StandIn(blueprint, recording)
        stand_in.restore_through_learner(checkpoint)
        print(_RESULT_MARK, compare(stand_in, model.graphs), flush=True)
    except Exception as error:
        print(_FAILURE_MARK, diagnosis.report(error), flush=True)
        return 1
    return 0


if __name__ == "__main__":
    os._exit(_main())  # Tearing torch down takes a second, and nothing is left to flush.
