"""Decides whether a trial takes the fast path, and suits what the user left open to the machine."""

from __future__ import annotations

import os
from dataclasses import replace

from sagemaker_rl.algorithms.catalogue import CATALOGUE
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.config.derived import learners_and_gpus
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, LAUNCHER
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.hosts import resources
from sagemaker_rl.training.prepare.fast_eligibility import obstacle

_SOURCE = "suited to the machine"
_MAX_THREADS = 8
_MAX_ENVS = 8
_SHORTEST_FRAGMENT = 200
"""Advantages are cut off at a fragment's end, so we never make one shorter than this."""


def chosen(algorithm_spec: AlgorithmSpec, host: resources.Host, trials: int) -> AlgorithmSpec:
    plan = algorithm_spec.plan
    algorithm = plan.algorithm
    reason = obstacle(algorithm_spec)
    if reason and not CATALOGUE[algorithm.built_in].has_stock_path:
        other = "" if algorithm.learns_from_logged_data else " PPO can."
        raise UserError(
            f"{algorithm.built_in} runs only on the fast path, which cannot take this job: "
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
            plan=plan.noted(f"Training uses RLlib's own classes, not the fast path: {reason}."),
        )
    cpus = max(1, host.cpus // trials)
    if algorithm.built_in == "PPO" and host.others == ():
        plan = resources.fit(_with_samplers(plan, cpus, algorithm_spec.creator.custom), host)
    plan = plan.noted("Training takes the fast path.")
    return replace(
        algorithm_spec,
        plan=plan,
        is_fast=True,
        threads=_threads(plan, 1 if host.is_in_shared_cluster else cpus),
    )


def _with_samplers(plan: Plan, cpus: int, is_custom_env: bool) -> Plan:
    if (
        plan.is_set_by_user(*CONFIG, "rollout_fragment_length")
        or plan.option("batch_mode") != "truncate_episodes"
    ):
        return plan
    batch = plan.option("train_batch_size_per_learner") or plan.option("train_batch_size")
    fragments = max(1, batch // _SHORTEST_FRAGMENT)
    if not plan.is_set_by_user(*CONFIG, "num_env_runners"):
        count = min(cpus - 1, fragments // plan.option("num_envs_per_env_runner"))
        # The trainer would only wait for a single worker.
        plan = _changed(plan, "num_env_runners", count if count > 1 else 0)
    # A script's own env may hold a port, a licence or a lot of memory, so only the script may ask
    # for more copies.
    if not plan.is_set_by_user(*CONFIG, "num_envs_per_env_runner") and not is_custom_env:
        runners = max(1, plan.option("num_env_runners"))
        counts = [
            count
            for count in range(1, min(_MAX_ENVS, fragments // runners) + 1)
            if batch % (count * runners) == 0
        ]
        plan = _changed(plan, "num_envs_per_env_runner", max(counts, default=1))
    return plan


def _changed(plan: Plan, key: str, value: int) -> Plan:
    return plan if plan.option(key) == value else plan.changed((*CONFIG, key), value, _SOURCE)


def _threads(plan: Plan, cpus: int) -> int:
    """Runners wait while the learners work, so those may have every CPU."""
    learners, _ = learners_and_gpus(plan)
    key = "num_cpus_per_learner" if learners else "num_cpus_for_main_process"
    if plan.is_set_by_user(*CONFIG, key) and plan.option(key) != "auto":
        return max(1, int(plan.option(key)))
    if (asked := os.environ.get("OMP_NUM_THREADS", "")).isdigit():
        return max(1, int(asked))
    return max(1, min(_MAX_THREADS, cpus // max(1, learners)))
