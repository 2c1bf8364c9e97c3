"""Joins a checked trial to the work that earlier starts of the job have left."""

from __future__ import annotations

import math
from dataclasses import replace

from sagemaker_rl.config.layer import GIVEN, PRESET
from sagemaker_rl.config.schema import TRAINING, dotted
from sagemaker_rl.errors import SettingError, UserError
from sagemaker_rl.job.log import warn
from sagemaker_rl.training.checkpoints import setting_changes, starting_point
from sagemaker_rl.training.checkpoints.earlier_trials import EarlierTrials
from sagemaker_rl.training.checkpoints.setting_changes import CODE
from sagemaker_rl.training.checkpoints.store import Checkpoint, TrialIdentity
from sagemaker_rl.training.prepare.trial_spec import TrialSpec

_COUNTERS = ("training_iteration", "num_steps_trained")
_MOST_CHANGES_NAMED = 5


def joined(spec: TrialSpec, identity: TrialIdentity, earlier: EarlierTrials) -> TrialSpec:
    """Refuses a start that would end with a model of other weights or of an earlier problem."""
    trial = earlier.trials.get(spec.index)
    start = trial.latest if trial else spec.restore
    if start is None:
        _check_can_learn(spec, steps_done=0)
        return replace(spec, identity=replace(identity, restored_from=""))
    starting_point.check_same_network(start, spec.network, resuming=bool(trial))
    if model := trial.published if trial else start:
        if problem := starting_point.acts_otherwise(model, spec.algorithm_spec, spec.recording):
            if trial:
                raise starting_point.refusal(problem, resuming=True)
            warn(f"{problem} Training goes on from these weights all the same.")
    before = start.record
    if trial:
        _check_same_start(spec, start)
    changed_at = before.identity.changed_at
    settings = spec.settings
    if setting_changes.in_problem(before.settings, settings):
        changed_at = {key: before.metrics.get(key) or 0 for key in _COUNTERS}
        if spec.limit_reached_at(start):
            check_finished_as_asked(spec, start)
        _check_can_learn(spec, before.metrics["timesteps_total"])
    elif setting_changes.has_fingerprint(before.settings):
        # A file that has appeared since the first start may be the env's own output.
        files = {key for key in settings if key.startswith(setting_changes.FILE)}
        settings = {key: own for key, own in settings.items() if key not in files}
        kept = (key for key in before.settings if key.startswith(setting_changes.FILE))
        settings |= {key: before.settings[key] for key in kept}
    restored_from = before.identity.restored_from if trial else start.origin
    identity = replace(identity, restored_from=restored_from, changed_at=changed_at)
    return replace(spec, identity=identity, settings=settings)


def check_finished_as_asked(spec: TrialSpec, latest: Checkpoint) -> None:
    """For a trial that trains no further, whose model would be taken for that of these settings."""
    old = latest.record.settings
    keys = setting_changes.in_problem(old, spec.settings)
    keys += [key for key in setting_changes.differing(old, spec.settings) if key.startswith(CODE)]
    # The trials that a scheduler has ended do not keep the others from going on with new settings.
    if spec.limit_reached_at(latest) or spec.plan.get(*TRAINING, "scheduler") is None:
        fitted = {dotted(choice.path) for choice in spec.algorithm_spec.placement.choices}
        learning = setting_changes.in_learning(old, spec.settings)
        keys += [key for key in learning if key not in fitted and _is_chosen(key, spec, latest)]
    if keys:
        named = list(dict.fromkeys(keys))[:_MOST_CHANGES_NAMED]
        changes = "; ".join(setting_changes.described(key, old, spec.settings) for key in named)
        steps = latest.record.metrics["timesteps_total"]
        way_on = "" if spec.store.was_stopped else "Raise the stop rule to train on from there. "
        raise UserError(
            f"The training in {latest.folder} has finished: at iteration {latest.iteration} and "
            f"{steps:,} steps, it meets the stop rule. But this has changed since: {changes}. "
            f"{way_on}To start afresh, or from a model with `restore`, use a new output folder and "
            "a new checkpoint folder."
        )


def _is_chosen(key: str, spec: TrialSpec, latest: Checkpoint) -> bool:
    """By the user, then or now. A default may differ between machines and between releases."""
    then = latest.record.description["params"]["sources"] if latest.record.description else {}
    now = spec.algorithm_spec.effective_plan.params()["sources"]
    return any(sources.get(key, "").startswith((*GIVEN, PRESET)) for sources in (then, now))


def _check_same_start(spec: TrialSpec, latest: Checkpoint) -> None:
    """A trial's own checkpoints win over `restore`, which is right only if it began from that."""
    own = latest.record.identity
    restore = spec.restore
    if restore is None or own.restored_from in (None, restore.origin):
        return
    # A job may be given its own model, from where it uploads it.
    is_own = restore.record.identity.run_id == own.run_id
    goes_back = restore.folder.parent == latest.folder.parent and restore.origin != latest.origin
    if not is_own or goes_back:
        raise UserError(
            f"`restore` or the channel `checkpoint` gives {restore.folder}, but "
            f"{latest.folder.parent} holds training that did not begin from it. Leave it out to "
            "resume that training, or use a new output folder and a new checkpoint folder."
        )


def _check_can_learn(spec: TrialSpec, steps_done: int) -> None:
    """For a trial whose replay buffer starts empty."""
    plan = spec.plan
    if not plan.algorithm.fills_a_buffer_first:
        return
    heat_up = plan.option("num_steps_sampled_before_learning_starts")
    left = plan.limits.get("timesteps_total", math.inf) - steps_done
    if left < heat_up:
        raise SettingError(
            f"The job would learn nothing: its budget leaves {left:,.0f} steps, and learning "
            f"starts only after {heat_up:,}. Raise `timesteps_total`, or lower `learning_starts`."
        )
