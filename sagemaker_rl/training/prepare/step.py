"""The first step of a job: from a plan to checked trials, each joined to its earlier work."""

from __future__ import annotations

from sagemaker_rl.config import plan_secrets
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import TRAINING
from sagemaker_rl.training.checkpoints import resume, setting_changes
from sagemaker_rl.training.checkpoints.earlier_trials import searched_names
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.preflight import Preflight
from sagemaker_rl.training.prepare.sweep import seed_of_draws, trial_plans
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.publishing.publisher import check_room
from sagemaker_rl.training.sources import worker_services
from sagemaker_rl.training.trials.start_and_end_messages import introduction
from sagemaker_rl.training.workspace import Workspace

_NO_STOP_RULE = (
    "There is no stop rule, so training goes on until SIGTERM or Ctrl-C, which saves the model."
)
_RANKED_BY_TRAINING = (
    "The trials are ranked by their reward in training, where they explore. To rank the policies "
    "that would be served, set `checkpoint_score_attr` to evaluation_return_mean."
)
_IN_RAYS_CACHE = (
    "Warning: the model goes to Ray's copy of the submitted folder, which Ray may delete after the "
    "job. Set `rl.launcher.model_uri`, or an output folder that lasts."
)


def prepare(workspace: Workspace, plan: Plan, room: Room) -> list[TrialSpec]:
    """Raises a `UserError` for any mistake that can be found before Ray starts."""
    job = workspace.job
    if not plan.limits and not plan.stopper:
        plan = plan.noted(_NO_STOP_RULE)
    plan_secrets.check(plan)
    worker_services.check(job, plan)
    workspace.open_s3(plan.launcher)
    if "/_ray_pkg_" in str(job.model_dir) and not plan.launcher.model_uri:
        print(_IN_RAYS_CACHE, flush=True)
    specs = _checked_trials(workspace, plan, room)
    check_room(specs[0], job.model_dir)
    _announce(workspace, plan, specs)
    workspace.take_up_earlier_work()
    return specs


def is_resuming(workspace: Workspace, plan: Plan) -> bool:
    """Whether a single trial has checkpoints of its own, which win over any restore point."""
    if plan.get(*TRAINING, "num_samples") > 1 or plan.searched_paths:
        return False
    return bool(workspace.earlier_trials().matches(plan.flat_json(), ()))


def _checked_trials(workspace: Workspace, sweep: Plan, room: Room) -> list[TrialSpec]:
    job = workspace.job
    restore = None
    location = sweep.get(*TRAINING, "restore")
    if location and not is_resuming(workspace, sweep):
        restore = workspace.restore_point(location)
    earlier = workspace.earlier_trials()
    searched = searched_names(sweep)
    seed = seed_of_draws(sweep, job.checkpoint_dir, earlier.sweep_seed)
    plans = trial_plans(sweep, seed)
    preflight = Preflight(room, job.checkpoint_dir, job.intermediate_dir, len(plans))
    specs = []
    for index, plan in zip(earlier.assign(plans, searched), plans, strict=True):
        spec = preflight.check(index, plan, restore, earlier.latest(index))
        if not job.is_only_checking:  # A check has a model folder of its own.
            earlier.check_not_shared(index, spec.settings)
        choices = setting_changes.at_or_below(plan.flat_json(), searched)
        identity = earlier.identity(index, choices, seed if searched else None)
        specs.append(resume.joined(spec, identity, earlier))
    return specs


def _announce(workspace: Workspace, sweep: Plan, specs: list[TrialSpec]) -> None:
    """Prints the effective settings, and where each trial starts from."""
    is_sweep = len(specs) > 1
    plans = [spec.algorithm_spec.effective_plan for spec in specs]
    if is_sweep:
        if sweep.option("evaluation_interval") and not sweep.score:
            sweep = sweep.noted(_RANKED_BY_TRAINING)
        print(sweep.noted(*(notice for plan in plans for notice in plan.notices)).describe())
    else:
        print(plans[0].describe())
    for spec, plan in zip(specs, plans, strict=True):
        notices = list(dict.fromkeys(plan.notices))
        workspace.event_log.note(
            "plan", trial=spec.index, settings=plan.with_sources(), notices=notices
        )
        for line in introduction(spec, sweep, workspace.earlier_trials()):
            print(f"Trial {spec.index}: {line}" if is_sweep else line, flush=True)
