"""`sagemaker_rl.train`."""

from __future__ import annotations

import functools
import os
import signal
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sagemaker_rl.cli.local import job_folder, processes
from sagemaker_rl.config.experiment_file import as_experiment
from sagemaker_rl.errors import ModelError, SageMakerRLError, UserError
from sagemaker_rl.experiments import job_process
from sagemaker_rl.experiments.request import Request
from sagemaker_rl.job import context, user_script
from sagemaker_rl.job.events import METRICS
from sagemaker_rl.job.exit_codes import STOP_SIGNALS, exit_code
from sagemaker_rl.model.loading import Model, load_model
from sagemaker_rl.model.manifest import MANIFEST
from sagemaker_rl.model.policy import Policy
from sagemaker_rl.report.lines import objects_in

_used: set[Path] = set()


@dataclass(frozen=True)
class Result:
    status: Literal["completed", "interrupted"]
    model_dir: Path
    metrics: list[dict[str, Any]] = field(repr=False)
    """A row for each iteration of each trial, earlier starts included."""
    _model: Model | None = field(repr=False)
    """Loaded at once, since a later job may replace the folder."""

    @functools.cached_property
    def policy(self) -> Policy:
        if self._model is None:
            raise ModelError(f"The job ended before it had put a model in {self.model_dir}.")
        if len(self._model.graphs) > 1:
            raise UserError(
                f"The model has the policies {', '.join(self._model.graphs)}. Get one with "
                "`sagemaker_rl.load_policy(result.model_dir, NAME)`."
            )
        return Policy(self._model.for_client(wrappers_applied=False).graph(None))


def train(experiment: Any, output: str | os.PathLike[str] | None) -> Result:
    experiment = _whole(experiment)
    if user_script.is_only_loading():
        from sagemaker_rl.experiments.launcher import ExperimentLauncher

        user_script.stop_if_only_loading(ExperimentLauncher(experiment))
    request = Request.of(experiment).pickled()
    variables = _variables_of_the_job(output)
    job = context.Job.from_variables(variables)
    status = _status(job_process.run(request, variables))
    if job.is_only_checking:
        raise SystemExit(0)  # `sagemaker-rl check` runs nothing that follows training.
    metrics = list(objects_in(job.intermediate_dir / METRICS, warnings=[]))
    model = load_model(job.model_dir) if (job.model_dir / MANIFEST).exists() else None
    return Result(status, job.model_dir, metrics, model)


def _whole(experiment: Any) -> Any:
    if hasattr(experiment, "algo_class"):
        return experiment
    if not isinstance(experiment, Mapping):
        raise UserError(
            '`train` takes a dictionary such as {"env": "CartPole-v1", "stop": {"timesteps_total": '
            f"50000}}}}, not {type(experiment).__name__}."
        )
    return as_experiment(experiment)


def _variables_of_the_job(output: str | os.PathLike[str] | None) -> dict[str, str]:
    """A program that is itself a job's script takes that job's folders and hyperparameters.

    Only its first call does, or the second would resume the first.
    """
    base = context.given_base_dir(os.environ)
    if base and (os.environ.get(context.CHECK_VARIABLE) or (output is None and base not in _used)):
        _used.add(base)
        return dict(os.environ)
    folder = context.new_run_dir() if output is None else Path(output).expanduser().absolute()
    job = job_folder.LocalJob(Path.cwd() / "train.py", folder, {}, {}, ["algo-1"])
    job.check_output_folder(only_check=False)
    (variables,) = processes.prepare_hosts(job)
    print(f"Output goes to {folder}.", flush=True)
    return variables


def _status(ending: job_process.Ending) -> Literal["completed", "interrupted"]:
    if ending.exit_code == 0:
        return "completed"
    if any(ending.exit_code in (exit_code(number), -number) for number in STOP_SIGNALS):
        return "interrupted"
    if ending.text:
        raise (UserError if ending.is_mistake else SageMakerRLError)(ending.text)
    if ending.exit_code == -signal.SIGKILL:
        raise SageMakerRLError(
            "The job was killed, most often for lack of memory. The same call again resumes."
        )
    raise SageMakerRLError(f"The job's process ended with the exit code {ending.exit_code}.")
