"""Finds the stop limits and the score that a trial can never reach."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sagemaker_rl.config import stop
from sagemaker_rl.config.derived import learners_and_gpus
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, EVALUATION, STOP, TRAINING
from sagemaker_rl.errors import suggestion


@dataclass(frozen=True)
class Reach:
    """What bounds a trial's results, besides its settings."""

    policies: Collection[str]
    is_multi_agent: bool
    env_step_limit: int | None
    """Where the env itself cuts an episode off, if that is known."""
    trains_on: bool
    """Whether the counters start from an earlier job's."""


def warnings(plan: Plan, reach: Reach) -> list[str]:
    """Refuses a stop rule of which no limit can be reached, since that job would never end."""
    unreachable = {}
    for key, limit in plan.limits.items():
        if why := _why_unreachable(plan, reach, key, limit):
            unreachable[key] = why
    # A callback can end a trial, or write any result.
    if (
        unreachable
        and len(unreachable) == len(plan.limits)
        and not plan.stopper
        and not plan.get(*TRAINING, "time_budget_s")
        and not plan.has_callbacks
    ):
        key, why = next(iter(unreachable.items()))
        setting = plan.settings[(*STOP, key)]
        raise setting.error(
            f"The job could never end, because {setting.origin} cannot be reached: {why} "
            "Change it, or add a limit such as `timesteps_total`."
        )
    found = [
        f"Warning: {plan.settings[(*STOP, key)].origin} cannot be reached: {why}"
        for key, why in unreachable.items()
    ]
    if plan.score and (why := _why_unreachable(plan, reach, plan.score.key, -math.inf)):
        setting = plan.settings[(*TRAINING, "checkpoint_score_attr")]
        # A short try of a longer job publishes its last checkpoint, with no score.
        if not plan.score.key.startswith("evaluation"):
            raise setting.error(f"The setting {setting.origin} ranks nothing: {why}")
        found.append(f"Warning: {setting.origin} ranks nothing: {why}")
    return [*found, *_beyond_the_budget(plan, reach)]


def _why_unreachable(plan: Plan, reach: Reach, key: str, limit: float) -> str | None:
    if key.startswith("evaluation") and _ends_before_evaluation(plan, reach):
        return "the job ends before its first evaluation."
    if key in ("episode_len_mean", "evaluation_length_mean"):
        return _why_too_long(plan, reach, key, limit)
    if key.startswith((stop.POLICY_RETURNS, stop.AGENT_RETURNS)) and not reach.is_multi_agent:
        return "this job has a single agent, whose score is `episode_reward_mean`."
    if plan.has_callbacks:  # A callback may add policies.
        return None
    for section, others in ((stop.POLICY_RETURNS, ()), (stop.LOSSES, ("__all_modules__",))):
        if not key.startswith(section):
            continue
        rest = key.removeprefix(section)
        if not any(f"{rest}/".startswith(f"{name}/") for name in (*reach.policies, *others)):
            name = rest.partition("/")[0]
            return f"there is no policy '{name}'. {suggestion(name, reach.policies)}"
    return None


def _why_too_long(plan: Plan, reach: Reach, key: str, limit: float) -> str | None:
    horizon = plan.option("horizon")
    env_step_limit = reach.env_step_limit
    if key == "evaluation_length_mean":
        if plan.option("custom_evaluation_function"):
            return None
        evaluation = plan.section(*EVALUATION)
        horizon = evaluation.get("horizon", horizon)
        if "env" in evaluation or "env_config" in evaluation:
            env_step_limit = None
    for longest, cause in ((horizon, "`horizon`"), (env_step_limit, "the env's time limit")):
        if longest and longest < limit:
            return f"{cause} ends every episode after {longest:,} steps."
    return None


def _beyond_the_budget(plan: Plan, reach: Reach) -> Iterator[str]:
    interval = plan.settings.get((*CONFIG, "evaluation_interval"))
    if interval and interval.is_given and _ends_before_evaluation(plan, reach):
        yield (
            f"Warning: {interval.origin} is {interval.value:,}, but the job ends within "
            f"{_most_iterations(plan):,} iteration(s), so it never evaluates."
        )


def _ends_before_evaluation(plan: Plan, reach: Reach) -> bool:
    # An earlier job may have passed the limit already, and then one more iteration runs.
    if reach.trains_on:
        return False
    interval = plan.option("evaluation_interval") or 0
    return interval > _most_iterations(plan)


def _most_iterations(plan: Plan) -> float:
    most = plan.limits.get("training_iteration", math.inf)
    budget = plan.limits.get("timesteps_total", math.inf)
    steps = plan.option("min_sample_timesteps_per_iteration")
    if plan.algorithm.family == "PPO" and not plan.algorithm.learns_from_logged_data:
        if per_learner := plan.option("train_batch_size_per_learner"):
            learners, _ = learners_and_gpus(plan)
            batch_size = per_learner * max(1, learners)
        else:
            batch_size = plan.option("train_batch_size")
        steps = max(steps, batch_size)
    if budget == math.inf or not steps or plan.option("count_steps_by") != "env_steps":
        return most
    return min(most, math.ceil(budget / steps))
