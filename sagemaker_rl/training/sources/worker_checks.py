"""Checks a job that learns from rollout workers."""

from __future__ import annotations

from dataclasses import replace

from sagemaker_rl.algorithms.rllib import multi_agent
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.algorithms.rllib.callbacks import follows_episodes
from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG, LAUNCHER
from sagemaker_rl.errors import SettingError, UserError
from sagemaker_rl.model import spaces
from sagemaker_rl.training.prepare.env_probe import EnvProbe
from sagemaker_rl.training.prepare.fast_eligibility import obstacle
from sagemaker_rl.training.sources import no_env

_SOURCE = "rollout workers"
_SWITCH = "`rl.launcher.rollout_workers` or `rl.launcher.redis_url`"
_MAPPING_DRAWS = 30
_FIXED_PLACEMENT = {
    "num_env_runners": (0, "rollout workers take the place of Ray's"),
    "num_envs_per_env_runner": (1, "each rollout worker plays one env"),
}


def is_synchronous(plan: Plan) -> bool:
    return plan.algorithm.family == "PPO"


def checked_plan(plan: Plan, trials: int) -> Plan:
    if not plan.launcher.uses_rollout_workers:
        for key in ("policy_store", "max_staleness_steps"):
            if plan.get(*LAUNCHER, key):
                raise SettingError(
                    f"`rl.launcher.{key}` applies only to rollout workers. Also set {_SWITCH}.", key
                )
        return plan
    if trials > 1:
        raise UserError(
            "Rollout workers serve a single trial, and this job is a sweep. Start one job for "
            "each trial."
        )
    if not is_synchronous(plan) and plan.option("batch_mode") == "complete_episodes":
        raise SettingError(
            f"With rollout workers, {plan.algorithm.name} takes only truncate_episodes.",
            "batch_mode",
        )
    notice = _dropped(plan, "monitor", False, "rollout workers record no video")
    plan = plan.adjusted(Adjustment((*CONFIG, "monitor"), False, _SOURCE, notice))
    if plan.option("seed") is not None:
        plan = plan.noted(
            "`seed` sets the first weights only. Rollout workers come and go, so no run is "
            "repeatable."
        )
    return plan


def placement(plan: Plan) -> Placement:
    asked = Placement.asked_by(plan)
    if plan.launcher.uses_rollout_workers:
        for key, (value, reason) in _FIXED_PLACEMENT.items():
            asked = asked.choose(key, value, _SOURCE, _dropped(plan, key, value, reason))
    return asked


def _dropped(plan: Plan, key: str, value: int, reason: str) -> str | None:
    """A notice, if the user asked for another value."""
    if plan.is_set_by_user(*CONFIG, key) and plan.option(key) != value:
        return f"Dropped {plan.settings[(*CONFIG, key)].origin}: {reason}."
    return None


def declared_probe(plan: Plan) -> tuple[Plan, EnvProbe | None]:
    """If the script declares both spaces, the trainer needs no env."""
    plan, agent = (
        no_env.declared_spaces(plan) if plan.launcher.uses_rollout_workers else (plan, None)
    )
    if agent is None:
        return plan, None
    if plan.option("evaluation_interval"):
        raise SettingError(
            "`evaluation_interval` needs the env, which declared spaces replace.",
            "evaluation_interval",
        )
    probe = no_env.probe_without_env(plan, agent, [spaces.example(agent.observation)])
    return plan.noted("The spaces are declared, so the trainer makes no env."), probe


def checked_spec(algorithm_spec: AlgorithmSpec, probe: EnvProbe) -> AlgorithmSpec:
    plan = algorithm_spec.plan
    if not plan.launcher.uses_rollout_workers:
        return algorithm_spec
    if reason := _needs_the_script(algorithm_spec):
        raise UserError(
            f"Rollout workers run only networks, each for its own agents, and {reason}. Remove "
            f"{_SWITCH}."
        )
    if reason := obstacle(algorithm_spec):
        raise UserError(
            f"Rollout workers need the fast path, which cannot take this job: {reason}. Remove "
            f"{_SWITCH}."
        )
    if plan.has_callbacks and follows_episodes(build_config(algorithm_spec).callbacks_class()):
        plan = plan.noted("Dropped the episode callbacks: rollout workers do not run them.")
    mode = "synchronously" if is_synchronous(plan) else "asynchronously"
    plan = plan.noted(f"Training learns {mode} from rollout workers.")
    return no_env.with_recorded_env(replace(algorithm_spec, plan=plan), probe)


def _needs_the_script(algorithm_spec: AlgorithmSpec) -> str | None:
    if (mapping := algorithm_spec.policy_mapping) is None:
        return None
    assigned = algorithm_spec.agent_policies
    if any(multi_agent.draw_policies(mapping, assigned) != assigned for _ in range(_MAPPING_DRAWS)):
        return "`policy_mapping_fn` changes from episode to episode"
    for name, design in algorithm_spec.policies.items():
        if design.is_scripted:
            return f"the policy '{name}' is scripted"
        if name not in assigned.values():
            return f"no agent that the env has shown is played by the policy '{name}'"
    return None
