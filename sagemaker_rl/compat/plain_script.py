"""Gives a script with no launcher our job: its checks, its watchdog and a published model."""

from __future__ import annotations

import contextlib
import copy
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from sagemaker_rl.cluster import startup
from sagemaker_rl.compat.restored_agent import RestoredAgent
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import exit_codes, script_exit
from sagemaker_rl.job.context import current_job
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.ray_launcher import SageMakerRayLauncher
from sagemaker_rl.report import job_end
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.trials.progress import log_line
from sagemaker_rl.training.trials.step import TrainingResult
from sagemaker_rl.training.trials.trainer import Trainer

_DROPPED = {
    **dict.fromkeys(("name", "verbose", "progress_reporter"), "the job keeps its own logs"),
    "resume": "the same command again always resumes",
    "raise_on_failed_trial": "a failure always fails the job",
    **dict.fromkeys(
        ("queue_trials", "reuse_actors", "with_server", "server_port", "concurrent"),
        "the job places its trials itself",
    ),
}
_RENAMED = {"metric": "checkpoint_score_attr", "mode": "checkpoint_score_order"}
_init_options: dict[str, Any] = {}
_has_trained = False


class _Launcher(SageMakerRayLauncher):
    def __init__(self, training: Mapping[str, Any]) -> None:
        super().__init__()
        self.num_cpus = min(self.num_cpus, _init_options.get("num_cpus") or self.num_cpus)
        self.specs: list[TrialSpec] = []
        self._training = training

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def get_experiment_config(self) -> dict[str, Any]:
        return {"training": dict(self._training)}

    def _prepare(self, config: Any) -> list[TrialSpec]:
        self.specs = super()._prepare(config)
        return self.specs


def start_ray(address: str | None, options: Mapping[str, Any]) -> None:
    """As a launcher would, so that the job finds Ray as it needs it."""
    if ray.is_initialized():
        return
    if address:
        os.environ["RAY_ADDRESS"] = address
        current_job.cache_clear()
    _init_options.update(options)
    job = current_job()
    # With several hosts, the job itself forms the cluster.
    if not job.is_only_checking and len(job.hosts) == 1:
        startup.start(_Launcher({}).ray_init_config() | dict(options))


@dataclass(frozen=True)
class Trial:
    config: dict[str, Any]
    last_result: Mapping[str, Any]
    checkpoint: str | None
    status: str = "TERMINATED"


@dataclass(frozen=True)
class Analysis:
    """The parts of Tune's `ExperimentAnalysis` that scripts read after training."""

    trials: list[Trial]

    def get_best_trial(self, metric: str = "episode_reward_mean", mode: str = "max") -> Trial:
        scored = [own for own in self.trials if own.last_result.get(metric) is not None]
        best = min if mode == "min" else max
        return best(scored, key=lambda own: own.last_result[metric], default=self.trials[0])

    def get_best_config(self, metric: str = "episode_reward_mean", mode: str = "max") -> Any:
        return self.get_best_trial(metric, mode).config

    def get_best_checkpoint(self, *_: Any, **__: Any) -> str:
        """That of the published model, which `restore` takes."""
        return str(current_job().model_dir / "checkpoint")

    get_last_checkpoint = get_best_checkpoint

    def dataframe(self, *_: Any, **__: Any) -> Any:
        import pandas

        return pandas.json_normalize([dict(own.last_result) for own in self.trials])


def train(experiment: Mapping[str, Any]) -> Analysis:
    """Takes the arguments of `tune.run`."""
    _claim_the_job()
    training = {}
    for key, value in experiment.items():
        if key in _DROPPED:
            print(f"Dropped `{key}`: {_DROPPED[key]}.")
        elif value is not None:
            training[_RENAMED.get(key, key)] = value
    launcher = _Launcher(training)
    launcher.train_main()
    return Analysis([_trial_of(spec) for spec in launcher.specs])


def _trial_of(spec: TrialSpec) -> Trial:
    latest = spec.store.latest()
    if latest is None:
        return Trial(spec.plan.config, {}, None)
    return Trial(spec.plan.config, latest.record.metrics, str(latest.folder))


def _claim_the_job() -> None:
    global _has_trained
    if _has_trained:
        raise UserError(
            "The script begins a second experiment, and a job publishes one model. Start a job "
            "for each, or make them one sweep with `grid_search`."
        )
    _has_trained = True


class OldTrainer(RestoredAgent):
    """What `PPOTrainer(config, env)` gives. Its model is published when the script ends."""

    def __init__(self, run: Any, config: Mapping[str, Any], env: Any) -> None:
        super().__init__(config)
        self.iteration = 0
        self._training = {"run": run, "env": env, "config": copy.copy(config)}
        self._running: tuple[_Launcher, Trainer] | None = None
        self._published_iteration: int | None = None

    def restore(self, checkpoint_path: str | os.PathLike[str]) -> None:
        if self._running:
            raise UserError("Call the trainer's `restore` before its first `train`.")
        self._training["restore"] = os.fspath(checkpoint_path)
        if not (Path(checkpoint_path) / "checkpoint.json").exists() or any(
            (Path(checkpoint_path).parent).glob("manifest.json")
        ):
            super().restore(checkpoint_path)

    def train(self) -> dict[str, Any]:
        launcher, trainer = self._started()
        result = trainer.iterate()
        if result is None:
            raise KeyboardInterrupt
        trainer.save_if_due()
        self.iteration = trainer.row["training_iteration"]
        launcher._state.workspace.metrics_log().append(trainer.row)
        print(log_line(trainer.row, with_trial=False), flush=True)
        rewards = ("episode_reward_mean", "episode_reward_min", "episode_reward_max")
        nothing_yet = {key: float("nan") for key in rewards if trainer.row[key] is None}
        return {**trainer.row, **nothing_yet, "hist_stats": result.get("hist_stats", {})}

    def save(self, checkpoint_dir: str | os.PathLike[str] | None = None) -> str:
        checkpoint = self._started()[1].save()
        # The model folder gets its checkpoint with the model.
        if (
            not checkpoint_dir
            or Path(checkpoint_dir).resolve() == current_job().model_dir.resolve()
        ):
            return str(checkpoint.folder)
        checkpoint.copy_to(target := Path(checkpoint_dir) / checkpoint.folder.name)
        return str(target)

    def _graph(self, policy_id: str | None) -> Graph:
        is_from_checkpoint = self._model is None and "restore" in self._training
        if self._running or (is_from_checkpoint and not script_exit.has_launcher()):
            self._publish()
        return super()._graph(policy_id)

    def _started(self) -> tuple[_Launcher, Trainer]:
        if self._running is None:
            if script_exit.has_launcher():
                raise UserError(
                    "An agent in a launcher can restore, act and export, but not train."
                )
            _claim_the_job()
            launcher = _Launcher(self._training)
            if current_job().is_only_checking:
                launcher.train_main()
            start_ray(None, {})
            ending = script_exit.ending
            ending.enter_context(exit_codes.failures_reported())
            ending.enter_context(current_job().claimed())
            ending.enter_context(job_end.reported(current_job()))
            ending.enter_context(launcher._state.workspace.cleanup)
            launcher._is_in_our_launch = True
            spec, *others = launcher._prepare(launcher.get_experiment_config())
            if others:
                raise UserError("A trainer takes no search space. Give the config to `tune.run`.")
            self._running = launcher, Trainer(spec, None)
            ending.enter_context(self._published_at_the_end())
        return self._running

    @contextlib.contextmanager
    def _published_at_the_end(self) -> Iterator[None]:
        try:
            yield
        except SystemExit as exit:
            if not exit.code:
                self._publish()
            raise
        self._publish()

    def _publish(self) -> None:
        launcher, trainer = self._started()
        if self._published_iteration == trainer.row["training_iteration"]:
            return
        trainer.save()
        launcher._state.take_result(TrainingResult([trainer.spec]))
        with launcher._state.ending():
            launcher._save_model()
        self._published_iteration = trainer.row["training_iteration"]
        self._policies.clear()
        super().restore(current_job().model_dir)
