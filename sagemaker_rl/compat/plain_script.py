"""Gives a script with no launcher our job: its checks, its watchdog and a published model."""

from __future__ import annotations

import contextlib
import copy
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn

import ray

from sagemaker_rl.cluster import startup
from sagemaker_rl.compat import old_meanings
from sagemaker_rl.compat.analysis import Analysis, as_old_result
from sagemaker_rl.compat.restored_agent import RestoredAgent
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import exit_codes, script_exit
from sagemaker_rl.job.context import current_job
from sagemaker_rl.job.user_script import is_only_loading
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.manifest import MANIFEST
from sagemaker_rl.ray_launcher import SageMakerRayLauncher
from sagemaker_rl.report import job_end
from sagemaker_rl.training.checkpoints.store import Checkpoint, read_checkpoint
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.prepare.preflight import Preflight
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.publishing.publisher import Publisher, graphs_of
from sagemaker_rl.training.trials.progress import log_line
from sagemaker_rl.training.trials.step import TrainingResult
from sagemaker_rl.training.trials.trainer import Trainer
from sagemaker_rl.training.workspace import Workspace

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
        self.training = dict(training)

    def __getstate__(self) -> dict[str, Any]:
        return {}

    def get_experiment_config(self) -> dict[str, Any]:
        return {"training": dict(self.training)}

    def _prepare(self, config: Any) -> list[TrialSpec]:
        self.specs = super()._prepare(config)
        self._state.workspace.track(self.specs)
        self._state.plan_as_given = None  # The script may do anything around its experiment.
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
    return Analysis(launcher.specs)


def _never(*_: Any) -> bool:
    return False


def _claim_the_job() -> None:
    global _has_trained
    if is_only_loading():
        return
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
        self._restored: Checkpoint | None = None
        self._graphs: dict[str, Graph] = {}

    def restore(self, checkpoint_path: str | os.PathLike[str]) -> None:
        if self._running:
            raise UserError("Call the trainer's `restore` before its first `train`.")
        self._training["restore"] = os.fspath(checkpoint_path)
        self._forget_policies()
        folder = Path(checkpoint_path)
        self._restored = read_checkpoint(folder) if folder.is_dir() else None
        self.iteration = self._restored.iteration if self._restored else 0
        # A model folder has its graphs already, and needs no env.
        if self._restored is None or (folder.parent / MANIFEST).exists() or Publisher.active:
            super().restore(checkpoint_path)

    def get_policy(self, *_: Any) -> NoReturn:
        raise UserError("RLlib's policy objects are gone. Act with the trainer's `compute_action`.")

    def _forget_policies(self) -> None:
        self._model = None
        self._graphs = {}
        self._policies.clear()

    def train(self) -> dict[str, Any]:
        launcher, trainer = self._started()
        result = trainer.iterate()
        if result is None:
            raise KeyboardInterrupt
        trainer.save_if_due()
        self.iteration = trainer.row["training_iteration"]
        launcher._state.workspace.metrics_log().append(trainer.row)
        print(log_line(trainer.row, with_trial=False), flush=True)
        self._forget_policies()
        return {**as_old_result(trainer.row), "hist_stats": result.get("hist_stats", {})}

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
        if self._model or Publisher.active or not (self._running or self._restored):
            return super()._graph(policy_id)
        if not self._graphs and self._running:
            trainer = self._running[1]
            self._graphs = graphs_of(trainer.spec, trainer.save())
        elif not self._graphs and self._restored:
            self._graphs = graphs_of(self._spec_for(self._restored), self._restored)
        return self._graphs[policy_id or next(iter(self._graphs))]

    def _spec_for(self, checkpoint: Checkpoint) -> TrialSpec:
        """Writes nothing to the job's folders, so that a script may act after it has trained."""
        job = current_job()
        has_old_meanings = bool(checkpoint.record.settings.get("rl.launcher.old_meanings"))
        experiment = {"training": self._training, "launcher": {"old_meanings": has_old_meanings}}
        plan = make_plan(experiment, job.hyperparameters, job.num_cpus)
        with tempfile.TemporaryDirectory() as scratch:
            preflight = Preflight(Room(job.num_cpus, job.num_gpus), Path(scratch), Path(scratch))
            return preflight.check(0, old_meanings.applied(plan, Workspace(job)), checkpoint)

    def _started(self) -> tuple[_Launcher, Trainer]:
        if self._running is None:
            if script_exit.has_launcher():
                raise UserError(
                    "An agent in a launcher can restore, act and export, but not train."
                )
            _claim_the_job()
            launcher = _Launcher(self._training)
            if current_job().is_only_checking or is_only_loading():
                launcher.train_main()
            start_ray(None, {})
            ending = script_exit.ending
            ending.enter_context(exit_codes.failures_reported())
            ending.enter_context(current_job().claimed())
            ending.enter_context(job_end.reported(current_job()))
            ending.enter_context(launcher._state.workspace.cleanup)
            launcher._is_in_our_launch = True
            # The script's own loop is the stop rule.
            launcher.training["stop"] = _never
            spec, *others = launcher._prepare(launcher.get_experiment_config())
            if others:
                raise UserError("A trainer takes no search space. Give the config to `tune.run`.")
            self._running = launcher, Trainer(spec, None)
            launcher._write_repeat_file([spec])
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
        trainer.save()
        launcher._state.result = TrainingResult([trainer.spec])
        with launcher._state.ending():
            launcher._save_model()
