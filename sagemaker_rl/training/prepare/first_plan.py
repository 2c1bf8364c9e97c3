"""The plan that a job starts from, with the choices of `auto` if it names no algorithm."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from sagemaker_rl.config import merge, plan_secrets
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import TRAINING
from sagemaker_rl.training.auto.choose import chosen_plan
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.workspace import Workspace


def first_plan(
    workspace: Workspace, experiment: Any, hyperparameters: Mapping[str, Any], cpus: int
) -> Plan:
    resolve = functools.partial(make_plan, experiment, hyperparameters, cpus)
    plan = resolve(())
    if not merge.awaits_auto(plan):
        return plan
    plan_secrets.check(plan)
    workspace.open_s3(plan.launcher)
    earlier = [trial.latest for trial in workspace.earlier_trials().trials.values()]
    start = earlier[0] if earlier else workspace.restore_point(plan.get(*TRAINING, "restore"))
    workspace.fingerprints.note_inputs(plan)
    return chosen_plan(plan, resolve, start, workspace.fingerprints)
