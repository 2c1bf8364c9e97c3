"""Tells the checks of the settings what a trial's env, networks and hosts turned out to be."""

from __future__ import annotations

from dataclasses import replace

import gymnasium

from sagemaker_rl.algorithms.blueprint import Blueprint, PolicyDesign
from sagemaker_rl.algorithms.registry import ALGORITHMS, algorithm_class
from sagemaker_rl.config import reachability, review
from sagemaker_rl.config.schema import CONFIG, TRAINING
from sagemaker_rl.config.situation import Situation
from sagemaker_rl.envs.features import Style
from sagemaker_rl.model.spaces import Leaf
from sagemaker_rl.training.resources import Host


def reviewed(blueprint: Blueprint, host: Host, trains_on: bool) -> Blueprint:
    """Adds a notice for each setting that cannot matter, and a warning for each limit that cannot be reached."""
    plan = blueprint.plan
    situations = {name: _situation(blueprint, design, host) for name, design in blueprint.policies.items()}
    reach = reachability.Reach(
        policies=list(blueprint.policies),
        is_multi_agent=blueprint.is_multi_agent,
        env_step_limit=_env_step_limit(blueprint),
        trains_on=trains_on,
    )
    notices = [*review.notices(plan, situations), *reachability.warnings(plan, reach)]
    return replace(blueprint, plan=plan.noted(*notices))


def _situation(blueprint: Blueprint, design: PolicyDesign, host: Host) -> Situation:
    plan, action = blueprint.plan, design.features.agent.action
    is_subclass = algorithm_class(plan.get(*TRAINING, "run")) not in ALGORITHMS.values()
    awaits_runners = host.others is None and not plan.is_set_by_user(*CONFIG, "num_env_runners")
    return Situation(
        plan=plan,
        model=design.model_config,
        overrides=design.overrides or {},
        is_fast=blueprint.is_fast,
        is_multi_agent=blueprint.is_multi_agent,
        sees_an_image=design.features.image_shape is not None,
        has_real_actions=not all(part.is_choice for part in design.actions),
        has_box_actions=isinstance(action, Leaf) and action.kind == "box",
        has_default_network=design.features.style is Style.DEFAULT,
        has_own_learner=is_subclass or plan.option("learner_class") is not None,
        has_runners=awaits_runners or plan.option("num_env_runners") > 0,
    )


def _env_step_limit(blueprint: Blueprint) -> int | None:
    creator, plan = blueprint.creator, blueprint.plan
    # Rollout workers may have made their envs in another way.
    if creator.custom or creator.name not in gymnasium.registry or plan.launcher.uses_rollout_workers:
        return None
    if "max_episode_steps" in plan.section(*CONFIG, "env_config"):
        return None
    return gymnasium.spec(creator.name).max_episode_steps
