"""Take a reinforcement-learning script to a trained, served policy."""

from __future__ import annotations

import os
import sys
import warnings
from typing import TYPE_CHECKING, Any

from sagemaker_rl.job import pickling
from sagemaker_rl.job.version import VERSION

if TYPE_CHECKING:
    from os import PathLike

    from sagemaker_rl.algorithm_api import Algorithm
    from sagemaker_rl.experiments.from_python import Result
    from sagemaker_rl.model.policy import Policy

__version__ = VERSION
__all__ = ["__version__", "load_policy", "register_algorithm", "train"]

# onnxruntime reports to its maker unless this is set before it loads. Child processes inherit it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
if "ray.tune.registry" in sys.modules:  # Its `register_env` pickles at once.
    pickling.correct(sys.modules["ray.cloudpickle"])


def train(experiment: Any, output: str | PathLike[str] | None = None) -> Result:
    """Run a job, and return its `status`, `model_dir`, `metrics` and `policy`.

    `experiment` is what `get_experiment_config` returns, or just its `training` part. `output` is
    the job's folder, by default a new one under ./runs. The same folder again resumes.

    An interrupt saves the model, and gives the status "interrupted". A mistake in the experiment
    raises a `UserError`, and any other failure a `SageMakerRLError`.
    """
    from sagemaker_rl.experiments import from_python

    return from_python.train(experiment, output)


def load_policy(
    model: str | PathLike[str], policy_id: str | None = None, *, wrappers_applied: bool = False
) -> Policy:
    """Load a policy from a model folder, a `model.tar.gz` or an `s3://` URI of one.

    `policy_id` picks one policy of a multi-agent model. Needs neither Ray nor torch.

    `wrappers_applied` confirms that the caller applies the wrappers that the model could not hold.
    A model asks for that if it would otherwise act wrongly and give no error.
    """
    from sagemaker_rl.model.loading import load_model
    from sagemaker_rl.model.policy import Policy

    loaded = load_model(model).for_client(wrappers_applied)
    for caution in loaded.cautions(wrappers_applied):
        warnings.warn(caution, stacklevel=2)
    return Policy(loaded.graph(policy_id))


def register_algorithm(algorithm: Algorithm) -> None:
    """Lets `run` name this algorithm. Call it in the training script, before `train_main`."""
    from sagemaker_rl.algorithms.rllib.algorithm_settings import register

    register(algorithm)
