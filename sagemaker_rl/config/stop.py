"""The names of results, and the stop rule that is written in them."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from typing import Any

from sagemaker_rl.config import value_types
from sagemaker_rl.errors import nearest_name

# Our name for each result (the 2019 one), and where current RLlib reports it.
RESULT_PATHS = {
    "training_iteration": "training_iteration",
    "timesteps_total": "num_env_steps_sampled_lifetime",
    "episodes_total": "env_runners/num_episodes_lifetime",
    "time_total_s": "time_total_s",
    "episode_reward_mean": "env_runners/episode_return_mean",
    "episode_reward_max": "env_runners/episode_return_max",
    "episode_reward_min": "env_runners/episode_return_min",
    "episode_len_mean": "env_runners/episode_len_mean",
    "num_steps_trained": "learners/__all_modules__/num_module_steps_trained_lifetime",
    "evaluation_return_mean": "evaluation/env_runners/episode_return_mean",
    "evaluation_length_mean": "evaluation/env_runners/episode_len_mean",
}
BUDGET_KEYS = (
    "training_iteration",
    "timesteps_total",
    "episodes_total",
    "time_total_s",
    "num_steps_trained",
)
_ALIASES = {path: name for name, path in RESULT_PATHS.items()} | {
    "env_runners/num_env_steps_sampled_lifetime": "timesteps_total",
    "num_env_steps_sampled": "timesteps_total",
    "info/num_steps_sampled": "timesteps_total",
    "info/num_steps_trained": "num_steps_trained",
    "num_env_steps_trained_lifetime": "num_steps_trained",
    "num_episodes_lifetime": "episodes_total",
    "episode_return_mean": "episode_reward_mean",
    "env_runners/episode_reward_mean": "episode_reward_mean",
    "sampler_results/episode_reward_mean": "episode_reward_mean",
    "evaluation/episode_reward_mean": "evaluation_return_mean",
    "evaluation/sampler_results/episode_reward_mean": "evaluation_return_mean",
}
EVALUATION_SCORE = "evaluation_return_mean"
ESTIMATES = "estimates"
_WITH_INTERVALS = (
    "logged_return",
    "importance_sampling",
    "weighted_importance_sampling",
    "direct_method",
    "doubly_robust",
    "sequential_doubly_robust",
)
# Only training from logged data reports these.
LOGGED_RESULTS = (
    "epochs",
    f"{ESTIMATES}/effective_sample_size",
    *(f"{ESTIMATES}/{name}{end}" for name in _WITH_INTERVALS for end in ("", "_low", "_high")),
)
RESULT_NAMES = (*RESULT_PATHS, *_ALIASES, *LOGGED_RESULTS)
# Names below these depend on the job, so they can be checked only against its first results.
LOSSES = "learners/"
POLICY_RETURNS = "env_runners/module_episode_returns_mean/"
AGENT_RETURNS = "env_runners/agent_episode_returns_mean/"
_COUNTED_IN_ONES = ("training_iteration", "episodes_total")
_NAME_OF_A_LIMIT = re.compile("step|iter|epoch|episode|budget|stop|time|total", re.IGNORECASE)


def result_name(key: str, has_callbacks: bool, has_own_evaluation: bool = False) -> str | None:
    """Our name for a stop key or a score attribute, or None if the job can never report it."""
    if key in RESULT_NAMES:
        return _ALIASES.get(key, key)
    if key.startswith("policy_reward_mean/"):
        return key.replace("policy_reward_mean/", POLICY_RETURNS, 1)
    if key.startswith((LOSSES, POLICY_RETURNS, AGENT_RETURNS)):
        return key
    if has_own_evaluation and key.startswith("evaluation/"):
        return key
    looks_like_a_typo = nearest_name(key, RESULT_NAMES, cutoff=0.85) is not None
    return key if has_callbacks and not looks_like_a_typo else None


def limit_kind(name: str) -> value_types.Kind:
    """A score's limit may be any number, but a budget must be above 0.

    Null and infinity set no limit.
    """

    def convert(value: Any) -> Any:
        if name in _COUNTED_IN_ONES and value_types.number()(value) != math.inf:
            return value_types.integer(1)(value)
        is_budget = name in (*BUDGET_KEYS, "epochs")
        number = value_types.number(0, above=True) if is_budget else value_types.number()
        return value_types.like(0, number(value))

    return value_types.optional(convert)


def reached(limits: Mapping[str, float], metrics: Mapping[str, Any]) -> str | None:
    """Describes the first limit that has been reached."""
    if metrics.get("ended_by_callback"):
        return "a callback set `done`"
    for key, limit in limits.items():
        if metrics.get(key) is not None and metrics[key] >= limit:
            return f"{key} reached {limit:.10g}"
    return None


def may_hold_a_limit(name: Any, value: Any) -> bool:
    """Whether a script's stop rule may come from this argument or variable."""
    return isinstance(value, int | float) and bool(_NAME_OF_A_LIMIT.search(str(name)))


def fraction_done(limits: Mapping[str, float], metrics: Mapping[str, Any]) -> float | None:
    """How much of the nearest budget is spent. None if the rule has no budget, only scores."""
    budgets = [key for key in BUDGET_KEYS if limits.get(key, 0) > 0]
    shares = [(metrics.get(key) or 0) / limits[key] for key in budgets]
    return min(1.0, max(shares)) if shares else None
