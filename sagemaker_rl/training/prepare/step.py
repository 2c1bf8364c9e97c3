"""The first step of a job: from a plan to checked trials, each joined to its earlier work."""

from __future__ import annotations

import contextlib

from sagemaker_rl.config import plan_secrets
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import TRAINING
from sagemaker_rl.errors import ModelError, UserError
from sagemaker_rl.training.checkpoints import resume
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare import fair_ranking
from sagemaker_rl.training.prepare.sweep import check_searched_paths, trial_plans
from sagemaker_rl.training.prepare.trial_maker import TrialMaker
from sagemaker_rl.training.prepare.trial_spec import TrialSpec
from sagemaker_rl.training.publishing.publisher import check_room
from sagemaker_rl.training.search import pbt_settings, scheduling
from sagemaker_rl.training.search.population import Population
from sagemaker_rl.training.search.suggestions import Suggestions
from sagemaker_rl.training.sources import worker_services
from sagemaker_rl.training.trials import time_budget
from sagemaker_rl.training.workspace import Workspace

_NO_STOP_RULE = (
    "There is no stop rule, so training goes on until SIGTERM or Ctrl-C, which saves the model."
)
_IN_RAYS_CACHE = (
    "The model would go to Ray's copy of the submitted folder, which Ray may delete after the "
    "job. Set `rl.launcher.model_uri`, or give --output a folder that lasts."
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
    plan = fair_ranking.with_score(plan)
    fair_ranking.check_test_is_apart(plan)
    scheduling.new_scheduler(plan)
    pbt = None
    if scheduling.is_pbt(plan):
        plan, pbt = pbt_settings.read(plan)
    worker_services.check(job, plan)
    workspace.open_s3(plan.launcher)
    if "/_ray_pkg_" in str(job.model_dir) and not plan.launcher.model_uri:
        raise UserError(_IN_RAYS_CACHE)
    location = plan.get(*TRAINING, "restore")
    maker = TrialMaker(workspace, plan, room, location and restore_point(workspace, plan, location))
    specs = _checked_trials(workspace, plan, maker, pbt)
    _check_finished_trials(specs, maker)
    with workspace.fingerprints.watching():
        fair_ranking.check_no_rivals(specs[0], is_sweep=maker.preflight.trials > 1)
    check_room(specs[0], job.model_dir)
    _announce(maker, plan, specs)
    workspace.take_up_earlier_work()
    return specs


def restore_point(
    workspace: Workspace, plan: Plan | None, location: str | None
) -> Checkpoint | None:
    """A job that resumes needs it no more, so by then it may be gone."""
    earlier = workspace.earlier_trials()
    is_resuming = bool(earlier.trials)
    if plan:
        is_resuming = not plan.is_sweep and bool(earlier.matches(plan.flat_json(), ()))
    with contextlib.suppress(*([ModelError] if is_resuming else [])):
        return workspace.restore_point(location)
    return None


def _check_finished_trials(specs: list[TrialSpec], maker: TrialMaker) -> None:
    is_out_of_time = time_budget.is_spent(specs)
    for spec in specs:
        latest = maker.earlier.latest(spec.index)
        if latest and (is_out_of_time or spec.is_finished_at(latest)):
            resume.check_finished_as_asked(spec, latest)


def _without_logger_callbacks(workspace: Workspace, plan: Plan) -> Plan:
    """Only their names stay."""
    path = (*TRAINING, "callbacks")
    workspace.logger_callbacks = plan.get(*path) or ()
    if not workspace.logger_callbacks:
        return plan
    names = [type(callback).__name__ for callback in workspace.logger_callbacks]
    return plan.adjusted(Adjustment(path, names, plan.settings[path].source))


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
        print(sweep.noted(*(notice for plan in plans for notice in plan.notices)).describe())
    else:
        print(plans[0].describe())
    for spec in specs:
        maker.announce(spec, is_sweep)
