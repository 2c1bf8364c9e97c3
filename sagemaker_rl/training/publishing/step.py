"""The third step of a job: publishes the chosen checkpoint, and ends as training ended."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import EVALUATION
from sagemaker_rl.config.stop import EVALUATION_SCORE
from sagemaker_rl.errors import SageMakerRLError
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.exit_codes import exit_code
from sagemaker_rl.job.log import warn
from sagemaker_rl.model.loading import Model
from sagemaker_rl.training.checkpoints import sagemaker_sync
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.publishing import model_swap, standing
from sagemaker_rl.training.publishing.publisher import Publisher
from sagemaker_rl.training.trials.step import TrainingResult
from sagemaker_rl.training.workspace import Workspace

Test = Callable[[Model], str | None]
"""Returns the warning that the model gets, or None if it passes."""
HELD_BACK = "held_back_model"
_COUNTERS = ("training_iteration", "timesteps_total", "episode_reward_mean")
_KEPT_FOR_EXIT_S = 25.0
"""For the report, and for the toolkit's last uploads."""


@dataclass(frozen=True)
class PublishedModel:
    folder: Path
    trial: int
    checkpoint: Checkpoint
    validated_observations: int
    failure: str | None
    """Why the job must fail all the same."""


def open_publisher(
    workspace: Workspace, spec: TrialSpec, checkpoint: Checkpoint, in_place: bool = False
) -> Publisher:
    """The launcher's hooks write the model's parts through it."""
    model_dir = workspace.job.model_dir
    model_dir.mkdir(parents=True, exist_ok=True)
    publisher = Publisher(spec, checkpoint, model_dir, workspace.validator, in_place)
    workspace.cleanup.callback(publisher.close)
    return publisher


def publish(
    workspace: Workspace, result: TrainingResult, publisher: Publisher, test: Test | None = None
) -> PublishedModel:
    """Validates and tests the staged model. It replaces the earlier one unless that is sounder."""
    job = workspace.job
    count = publisher.validate(result.status)
    seconds = time.monotonic() - publisher.began_at
    failure = publisher.why_untrained if result.status == "completed" else None
    if test and result.status == "completed" and not failure:
        publisher.note_test(failure := test(publisher.staged_model()))
    elif test:
        publisher.note_test(f"{standing.UNTESTED}, since its training did not complete.")
    apart = job.output_data_dir / HELD_BACK
    reason = publisher.commit(apart)
    folder = apart if reason else job.model_dir
    where = f"The model is kept in {folder}."
    if reason:
        where = (
            f"The new model is kept apart in {folder}, since {reason}. The earlier model stays in "
            f"{job.model_dir}."
        )
    model = PublishedModel(
        folder, publisher.spec.index, publisher.checkpoint, count, failure and f"{failure} {where}"
    )
    for warning in publisher.manifest.warnings:
        if warning != failure:
            warn(warning)
    if reason:
        print(where, flush=True)
        workspace.event_log.note("held_back", text=where)
        return model
    model_swap.discard(apart)  # It would pass for this job's.
    _record(workspace, publisher, seconds)
    if workspace.tracker:
        workspace.tracker.published_trial = model.trial
    if keys := ", ".join(publisher.outdated_settings):
        print(f"The model was trained with the earlier {keys}, and its files say so.", flush=True)
    if choice := _how_chosen(publisher.spec.plan, model.checkpoint):
        print(choice, flush=True)
    print(_announcement(model, is_sweep=len(result.specs) > 1), flush=True)
    return model


def publishing_failure(workspace: Workspace, error: Exception, is_published: bool) -> str:
    job = workspace.job
    kept = f"The checkpoints are kept in {job.checkpoint_dir}."
    if not is_published and model_swap.holds_a_policy(job.model_dir):
        kept += f" The earlier model stays in {job.model_dir}."
    return f"The model could not be published. {diagnosis.report(error)}\n\n{kept}"


def end_job(
    workspace: Workspace,
    result: TrainingResult,
    model: PublishedModel | None,
    failure: str | None = None,
) -> None:
    """Brings S3 up to date. Returns only if the job has done all that exit code 0 promises."""
    signal_number = workspace.stop_signal.number
    # A signal may also come during the test.
    is_untested = bool(model and standing.UNTESTED in (model.failure or "") and signal_number)
    of_model = model.failure if model and not is_untested else None
    failures = [text for text in (result.failure, of_model, failure) if text]
    failures += workspace.s3.flush(model.folder if model else None, in_a_hurry=bool(signal_number))
    if workspace.job.has_checkpoint_sync:
        limit_s = workspace.stop_signal.seconds_left - _KEPT_FOR_EXIT_S
        sagemaker_sync.wait_for(workspace.job.checkpoint_dir, limit_s)
    if failures:
        raise SageMakerRLError("\n\n".join(failures))
    if (result.status == "interrupted" or is_untested) and signal_number:
        where = f"on the same folder, {workspace.job.base_dir}"
        if result.specs[0].plan.launcher.checkpoint_uri:
            where = "with the same `checkpoint_uri`"
        print(f"To resume, start the job again {where}.", flush=True)
        raise SystemExit(exit_code(signal_number))


def _record(workspace: Workspace, publisher: Publisher, seconds: float) -> None:
    metrics = publisher.checkpoint.record.metrics
    fields = {key: metrics[key] for key in _COUNTERS}
    if score := publisher.spec.plan.score:
        fields |= {"ranked_by": score.key, "score": metrics.get(score.key)}
    workspace.event_log.note(
        "published",
        trial=publisher.spec.index,
        seconds=seconds,
        **fields,
        warnings=publisher.manifest.warnings,
    )


def _how_chosen(plan: Plan, checkpoint: Checkpoint) -> str | None:
    if not plan.score or (value := checkpoint.record.metrics.get(plan.score.key)) is None:
        return None
    horizon = plan.get(*EVALUATION, "horizon") if plan.score.key == EVALUATION_SCORE else None
    cut = f", in episodes of at most {horizon:,} steps" if horizon else ""
    return f"The checkpoint was chosen by its {plan.score.key} of {value:.7g}{cut}."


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
