"""Tells the checks of the settings what a trial's env, networks and hosts turned out to be."""

from __future__ import annotations

from dataclasses import replace

import gymnasium

from sagemaker_rl.algorithms.rllib.algorithm_settings import (
    ALGORITHMS,
    class_for,
)
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec, PolicyDesign
from sagemaker_rl.config import reachability, review
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.config.situation import Situation
from sagemaker_rl.envs.observation_encoding import Style
from sagemaker_rl.model.spaces import Leaf
from sagemaker_rl.training.hosts.room import Room


def reviewed(algorithm_spec: AlgorithmSpec, room: Room, trains_on: bool) -> AlgorithmSpec:
    """Adds a notice for each setting that cannot matter, and for each limit out of reach."""
    plan = algorithm_spec.effective_plan
    situations = {
        name: _situation(algorithm_spec, design, room)
        for name, design in algorithm_spec.networks.items()
    }
    reach = reachability.Reach(
        policies=list(algorithm_spec.policies),
        is_multi_agent=algorithm_spec.is_multi_agent,
        env_step_limit=_env_step_limit(algorithm_spec),
        trains_on=trains_on,
    )
    notices = [*review.notices(plan, situations), *reachability.warnings(plan, reach)]
    return replace(algorithm_spec, plan=algorithm_spec.plan.noted(*notices))


def _situation(algorithm_spec: AlgorithmSpec, design: PolicyDesign, room: Room) -> Situation:
    plan = algorithm_spec.effective_plan
    placement = algorithm_spec.placement
    action = design.encoding.agent.action
    is_subclass = class_for(plan) not in ALGORITHMS.values()
    awaits_runners = room.awaits_others and placement.is_open("num_env_runners")
    return Situation(
        plan=plan,
        model=design.model_config,
        overrides=design.overrides or {},
        is_fast=algorithm_spec.is_fast,
        is_multi_agent=algorithm_spec.is_multi_agent,
        sees_an_image=design.encoding.image_shape is not None,
        has_nested_images=design.encoder is not None and design.encoding.has_nested_images,
        has_real_actions=not all(part.is_choice for part in design.actions),
        has_box_actions=isinstance(action, Leaf) and action.kind == "box",
        has_default_network=design.encoding.style is Style.DEFAULT,
        has_own_learner=is_subclass or plan.option("learner_class") is not None,
        has_runners=awaits_runners or placement.num_env_runners > 0,
    )


def _env_step_limit(algorithm_spec: AlgorithmSpec) -> int | None:
    creator = algorithm_spec.creator
    plan = algorithm_spec.plan
    # Rollout workers may have made their envs in another way.
    if (
        creator.custom
        or creator.name not in gymnasium.registry
        or plan.launcher.uses_rollout_workers
    ):
        return None
    if "max_episode_steps" in plan.section(*CONFIG, "env_config"):
        return None
    return gymnasium.spec(creator.name).max_episode_steps
