"""Carries each step's value to the next, between hooks that a script may skip or reorder."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sagemaker_rl.cluster import startup
from sagemaker_rl.config import plan_secrets
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare import experiment_dict
from sagemaker_rl.training.prepare.first_plan import first_plan
from sagemaker_rl.training.prepare.step import restore_point
from sagemaker_rl.training.publishing import step as publishing
from sagemaker_rl.training.publishing.choice import choose_checkpoint
from sagemaker_rl.training.publishing.publisher import Publisher
from sagemaker_rl.training.trials import run_trials
from sagemaker_rl.training.trials.script_runs_tune import ScriptRunsTune
from sagemaker_rl.training.trials.step import TrainingResult
from sagemaker_rl.training.workspace import Workspace

_NO_HYPERPARAMETERS = (
    "The script replaces `customize_experiment_config`, so no hyperparameter is applied."
)


class HookState:
    def __init__(
        self,
        workspace: Workspace,
        publishes_in_place: bool,
        revise: Callable[[Plan, Workspace], Plan],
    ) -> None:
        """A script whose own code takes part in publishing needs `publishes_in_place`.

        `revise` gives an older script's settings the meanings of their time.
        """
        self._revise = revise
        self.workspace = workspace
        self.result = TrainingResult(specs=[])
        self.model: publishing.PublishedModel | None = None
        self.plan_as_given: Plan | None = None
        """The merged layers, before any hook or old meaning has changed them."""
        self._publishes_in_place = publishes_in_place
        self._plan: Plan | None = None
        self._scripts_tune: ScriptRunsTune | None = None
        self._publisher: Publisher | None = None

    def customize(
        self,
        experiment: Any,
        hyperparameters: Mapping[str, Any],
        room: Room,
        script_runs_tune: bool,
    ) -> dict[str, Any]:
        """Merges the settings, and returns them as a dictionary that further hooks may change."""
        plan = first_plan(self.workspace, experiment, hyperparameters, room.cpus)
        plan_secrets.check(plan)
        self.workspace.open_s3(plan.launcher)
        self.plan_as_given = plan
        self._plan = plan = self._revise(plan, self.workspace)
        if script_runs_tune:
            self._scripts_tune = ScriptRunsTune.register(self.workspace, plan, room)
        return _as_dictionary(plan)

    def final_plan(self, experiment: Any, room: Room) -> Plan:
        """Takes the dictionary as the last hook returned it."""
        if self._plan is None:
            plan = first_plan(self.workspace, experiment, {}, room.cpus)
            return self._revise(plan, self.workspace).noted(_NO_HYPERPARAMETERS)
        handed_out = _as_dictionary(self._plan)
        return experiment_dict.with_changes(self._plan, handed_out, experiment, room.cpus)

    def restore_point(self, location: str | None) -> Checkpoint | None:
        return restore_point(self.workspace, self._plan, location)

    @property
    def has_checkpoint(self) -> bool:
        return choose_checkpoint(self._training().specs) is not None

    @property
    def is_published(self) -> bool:
        return self.model is not None

    @property
    def publisher(self) -> Publisher:
        if self._publisher is None:
            chosen = choose_checkpoint(self._training().specs)
            if chosen is None:
                raise UserError(
                    "There is no checkpoint to publish. A script that runs Tune itself must give "
                    "it the dictionary that `customize_experiment_config` returns."
                )
            self._publisher = publishing.open_publisher(
                self.workspace, *chosen, self._publishes_in_place
            )
        return self._publisher

    def publish(self, test: publishing.Test | None) -> None:
        publisher = self.publisher
        self.model = publishing.publish(self.workspace, self.result, publisher, test)

    @contextlib.contextmanager
    def ending(self) -> Iterator[None]:
        """Wraps the publishing hooks. Afterwards, ends the job as its training ended."""
        failure = None
        try:
            yield
        except Exception as error:
            if self._publisher:
                self._publisher.close()
            failure = publishing.publishing_failure(self.workspace, error, self.is_published)
        publishing.end_job(self.workspace, self.result, self.model, failure)

    def _training(self) -> TrainingResult:
        """A script that runs Tune itself does not tell us when its trials have ended."""
        if self._scripts_tune and not self.result.specs:
            self.result = TrainingResult(self._scripts_tune.specs())
            self.workspace.track(self.result.specs)
            if self.result.specs:
                log = self.workspace.metrics_log()
                run_trials.rewrite_metrics(self.result.specs, log, only_saved=False)
        return self.result


def _as_dictionary(plan: Plan) -> dict[str, Any]:
    return experiment_dict.tune_experiment(plan, str(startup.scratch_dir() / "tune"))
