"""Decides whether a trial takes the fast path, and suits what the user left open to the machine."""

from __future__ import annotations

import os
from dataclasses import replace

from sagemaker_rl.algorithms.rllib.algorithm_settings import record_for
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.config.layer import AUTO
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG, LAUNCHER
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.hosts import resources
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.fast_eligibility import obstacle

_SOURCE = "suited to the machine"
_MAX_THREADS = 8
_ONLY_ON_THE_FAST_PATH = {
    "reward_multiplier": 1,
    "clip_param_schedule": None,
    "vf_clip_by": "error",
    "train_batch_episodes": None,
}
"""With the value that asks for nothing."""
_NO_LIMIT = 1e30
_MAX_ENVS = 8
_SHORTEST_FRAGMENT = 200
"""Advantages are cut off at a fragment's end, so we never make one shorter than this."""


def chosen(algorithm_spec: AlgorithmSpec, room: Room, trials: int) -> AlgorithmSpec:
    plan = algorithm_spec.plan
    algorithm = plan.algorithm
    reason = obstacle(algorithm_spec)
    if reason and not record_for(plan).has_stock_path:
        other = "" if algorithm.learns_from_logged_data else " PPO can."
        raise UserError(
            f"{record_for(plan).name} runs only on the fast path, which cannot take this job: "
            f"{reason}.{other}"
        )
    if reason:
        if plan.launcher.fast is True:
            message = (
                f"'rl.launcher.fast' is true, but the fast path cannot run this job: {reason}. "
                "Set it to auto."
            )
            raise plan.settings[(*LAUNCHER, "fast")].error(message)
        return replace(
            algorithm_spec,
            plan=_for_rllibs_path(plan, reason).noted(
                f"Training uses RLlib's own classes, not the fast path: {reason}."
            ),
        )
    cpus = max(1, room.cpus // trials)
    placement = algorithm_spec.placement
    if algorithm.built_in == "PPO" and room.is_one_host:
        placement = _with_samplers(plan, placement, cpus, algorithm_spec.creator.custom)
        placement = resources.fit(plan, placement, room)
    return replace(
        algorithm_spec,
        plan=plan.noted("Training takes the fast path."),
        placement=replace(placement, threads=_threads(placement, 1 if room.is_shared else cpus)),
        is_fast=True,
    )


def _for_rllibs_path(plan: Plan, reason: str) -> Plan:
    for key, neutral in _ONLY_ON_THE_FAST_PATH.items():
        if plan.is_set_by_user(*CONFIG, key) and plan.option(key) != neutral:
            setting = plan.settings[(*CONFIG, key)]
            raise setting.error(f"The setting {setting.origin} needs the fast path, and {reason}.")
    if plan.option("vf_clip_by") != "change":
        return plan
    notice = "RLlib's own PPO cannot limit a value's change, so the value loss is not clipped."
    unclipped = Adjustment((*CONFIG, "vf_clip_param"), _NO_LIMIT, "RLlib's own path", notice)
    return plan.without((*CONFIG, "vf_clip_by")).adjusted(unclipped)


def _with_samplers(plan: Plan, placement: Placement, cpus: int, is_custom_env: bool) -> Placement:
    if not placement.is_open("rollout_fragment_length"):
        return placement
    if plan.option("batch_mode") != "truncate_episodes":
        return placement
    batch = plan.option("train_batch_size_per_learner") or plan.option("train_batch_size")
    fragments = max(1, batch // _SHORTEST_FRAGMENT)
    runners_set = plan.settings.get((*CONFIG, "num_env_runners"))
    is_by_auto = runners_set is not None and runners_set.source.startswith(AUTO)
    if placement.is_open("num_env_runners") and not is_by_auto:
        count = min(cpus - 1, fragments // placement.num_envs_per_env_runner)
        # The trainer would only wait for a single worker.
        placement = _with_count(placement, "num_env_runners", count if count > 1 else 0)
    # A script's own env may hold a port, a licence or a lot of memory, so only the script may ask
    # for more copies.
    if placement.is_open("num_envs_per_env_runner") and not is_custom_env:
        runners = max(1, placement.num_env_runners)
        candidates = range(1, min(_MAX_ENVS, fragments // runners) + 1)
        envs = max((count for count in candidates if batch % (count * runners) == 0), default=1)
        placement = _with_count(placement, "num_envs_per_env_runner", envs)
    return placement


def _with_count(placement: Placement, key: str, count: int) -> Placement:
    return placement if getattr(placement, key) == count else placement.choose(key, count, _SOURCE)


def _threads(placement: Placement, cpus: int) -> int:
    """Runners wait while the learners work, so those may have every CPU."""
    key = "num_cpus_per_learner" if placement.num_learners else "num_cpus_for_main_process"
    if key in placement.set_by_user and getattr(placement, key) != "auto":
        return max(1, int(getattr(placement, key)))
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdigit():
        return max(1, int(asked))
    return max(1, min(_MAX_THREADS, cpus // max(1, placement.num_learners)))
