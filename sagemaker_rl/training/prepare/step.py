"""The first step of a job: from a plan to checked trials, each joined to its earlier work."""

from __future__ import annotations

from sagemaker_rl.config import plan_secrets
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import TRAINING
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.sweep import check_searched_paths, trial_plans
from sagemaker_rl.training.prepare.trial_maker import TrialMaker
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.publishing.publisher import check_room
from sagemaker_rl.training.search import pbt_settings, scheduling
from sagemaker_rl.training.search.population import Population
from sagemaker_rl.training.search.suggestions import Suggestions
from sagemaker_rl.training.sources import worker_services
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
    if not (plan.limits or plan.stopper or plan.get(*TRAINING, "time_budget_s")):
        plan = plan.noted(_NO_STOP_RULE)
    plan_secrets.check(plan)
    plan = _without_logger_callbacks(workspace, plan)
    workspace.open_tracker(plan.launcher)
    check_searched_paths(plan)
    scheduling.new_scheduler(plan)
    pbt = None
    if scheduling.is_pbt(plan):
        plan, pbt = pbt_settings.read(plan)
    worker_services.check(job, plan)
    workspace.open_s3(plan.launcher)
    if "/_ray_pkg_" in str(job.model_dir) and not plan.launcher.model_uri:
        print(_IN_RAYS_CACHE, flush=True)
    maker = TrialMaker(workspace, plan, room, _restore_point(workspace, plan))
    specs = _checked_trials(workspace, plan, maker, pbt)
    check_room(specs[0], job.model_dir)
    _announce(maker, plan, specs)
    workspace.take_up_earlier_work()
    return specs


def is_resuming(workspace: Workspace, plan: Plan) -> bool:
    """Whether a single trial has checkpoints of its own, which win over any restore point."""
    if plan.get(*TRAINING, "num_samples") > 1 or plan.searched_paths:
        return False
    return bool(workspace.earlier_trials().matches(plan.flat_json(), ()))


def _without_logger_callbacks(workspace: Workspace, plan: Plan) -> Plan:
    """Only their names stay."""
    path = (*TRAINING, "callbacks")
    workspace.logger_callbacks = plan.get(*path) or ()
    if not workspace.logger_callbacks:
        return plan
    names = [type(callback).__name__ for callback in workspace.logger_callbacks]
    return plan.adjusted(Adjustment(path, names, plan.settings[path].source))


def _restore_point(workspace: Workspace, sweep: Plan) -> Checkpoint | None:
    location = sweep.get(*TRAINING, "restore")
    if location and not is_resuming(workspace, sweep):
        return workspace.restore_point(location)
    return None


def _checked_trials(
    workspace: Workspace, sweep: Plan, maker: TrialMaker, pbt: pbt_settings.PbtSettings | None
) -> list[TrialSpec]:
    if sweep.get(*TRAINING, "search_alg") is not None:
        workspace.suggestions = Suggestions(sweep, maker)
        maker.preflight.trials = workspace.suggestions.size
        return workspace.suggestions.first_specs()
    plans = trial_plans(sweep, maker.seed)
    maker.preflight.trials = len(plans)
    by_index = dict(zip(maker.earlier.assign(plans, maker.searched), plans, strict=True))
    if pbt:
        workspace.population = Population(sweep, pbt, maker)
        return workspace.population.first_specs(by_index)
    return [maker.spec(index, plan) for index, plan in by_index.items()]


def _announce(maker: TrialMaker, sweep: Plan, specs: list[TrialSpec]) -> None:
    """Prints the effective settings, and where each trial starts from."""
    is_sweep = maker.preflight.trials > 1
    plans = [spec.algorithm_spec.effective_plan for spec in specs]
    if is_sweep:
        if sweep.option("evaluation_interval") and not sweep.score:
            sweep = sweep.noted(_RANKED_BY_TRAINING)
        print(sweep.noted(*(notice for plan in plans for notice in plan.notices)).describe())
    else:
        print(plans[0].describe())
    for spec in specs:
        maker.announce(spec, is_sweep)
