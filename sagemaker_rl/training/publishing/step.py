"""The third step of a job: publishes the chosen checkpoint, and ends as training ended."""

from __future__ import annotations

import time
from dataclasses import dataclass
from pathlib import Path

from sagemaker_rl.errors import SageMakerRLError
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.exit_codes import exit_code
from sagemaker_rl.job.log import warn
from sagemaker_rl.training.checkpoints import sagemaker_sync
from sagemaker_rl.training.checkpoints.ranking import is_trained
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.publishing import model_swap
from sagemaker_rl.training.publishing.publisher import Publisher, choose_checkpoint
from sagemaker_rl.training.trials.step import TrainingResult
from sagemaker_rl.training.workspace import Workspace

_COUNTERS = ("training_iteration", "timesteps_total", "episode_reward_mean")
_KEPT_FOR_EXIT_S = 25.0
"""For the report, and for the toolkit's last uploads."""


@dataclass(frozen=True)
class PublishedModel:
    folder: Path
    trial: int
    checkpoint: Checkpoint
    validated_observations: int


def checkpoint_to_publish(
    workspace: Workspace, result: TrainingResult
) -> tuple[TrialSpec, Checkpoint] | None:
    chosen = choose_checkpoint(result.specs) if result.specs else None
    if chosen is None or result.status == "completed" or is_trained(chosen[1].record.metrics):
        return chosen
    # A new trial that was broken off at once must not replace a trained model.
    return None if workspace.earlier_trials().has_trained_model else chosen


def open_publisher(
    workspace: Workspace, spec: TrialSpec, checkpoint: Checkpoint, in_place: bool = False
) -> Publisher:
    """The launcher's hooks write the model's parts through it."""
    model_dir = workspace.job.model_dir
    model_dir.mkdir(parents=True, exist_ok=True)
    publisher = Publisher(spec, checkpoint, model_dir, workspace.validator, in_place)
    workspace.cleanup.callback(publisher.close)
    return publisher


def publish(workspace: Workspace, result: TrainingResult, publisher: Publisher) -> PublishedModel:
    """Validates what the publisher holds, and puts it in the earlier model's place."""
    count = publisher.commit(result.status)
    model = PublishedModel(
        workspace.job.model_dir, publisher.spec.index, publisher.checkpoint, count
    )
    _record(workspace, publisher)
    if workspace.tracker:
        workspace.tracker.published_trial = model.trial
    for warning in publisher.warnings:
        warn(warning)
    if keys := ", ".join(publisher.outdated_settings):
        print(f"The model was trained with the earlier {keys}, and its files say so.", flush=True)
    if score := publisher.spec.plan.score:
        if (value := model.checkpoint.record.metrics.get(score.key)) is not None:
            print(f"The checkpoint was chosen by its {score.key} of {value:.7g}.", flush=True)
    print(_announcement(model, is_sweep=len(result.specs) > 1), flush=True)
    return model


def publishing_failure(workspace: Workspace, error: Exception, is_published: bool) -> str:
    job = workspace.job
    kept = f"The checkpoints are kept in {job.checkpoint_dir}."
    if not is_published and model_swap.holds_a_policy(job.model_dir):
        kept += f" The earlier model stays in {job.model_dir}."
    return f"The model could not be published. {diagnosis.report(error)}\n\n{kept}"


def end_job(
    workspace: Workspace, result: TrainingResult, is_published: bool, failure: str | None = None
) -> None:
    """Brings S3 up to date. Returns only if the job has done all that exit code 0 promises."""
    signal_number = workspace.stop_signal.number
    failures = [text for text in (result.failure, failure) if text]
    failures += workspace.s3.flush(with_model=is_published, in_a_hurry=bool(signal_number))
    if workspace.job.has_checkpoint_sync:
        limit_s = workspace.stop_signal.seconds_left - _KEPT_FOR_EXIT_S
        sagemaker_sync.wait_for(workspace.job.checkpoint_dir, limit_s)
    if failures:
        raise SageMakerRLError("\n\n".join(failures))
    if result.status == "interrupted" and signal_number:
        where = f"on the same folder, {workspace.job.base_dir}"
        if result.specs[0].plan.launcher.checkpoint_uri:
            where = "with the same `checkpoint_uri`"
        print(f"To resume, start the job again {where}.", flush=True)
        raise SystemExit(exit_code(signal_number))


def _record(workspace: Workspace, publisher: Publisher) -> None:
    metrics = publisher.checkpoint.record.metrics
    fields = {key: metrics[key] for key in _COUNTERS}
    if score := publisher.spec.plan.score:
        fields |= {"ranked_by": score.key, "score": metrics.get(score.key)}
    workspace.event_log.note(
        "published",
        trial=publisher.spec.index,
        seconds=time.monotonic() - publisher.began_at,
        **fields,
        warnings=publisher.warnings,
    )


def _announcement(model: PublishedModel, is_sweep: bool) -> str:
    metrics = model.checkpoint.record.metrics
    # Automatic tuning takes the last score in the log, which must be the published model's.
    reward = metrics["episode_reward_mean"]
    score = "" if reward is None else f", episode_reward_mean: {reward:.7g}"
    of_trial = f" of trial {model.trial}" if is_sweep else ""
    return (
        f"Published iteration {metrics['training_iteration']}{of_trial} "
        f"({metrics['timesteps_total']:,} steps{score}) to {model.folder}, "
        f"validated on {model.validated_observations} observations."
    )
