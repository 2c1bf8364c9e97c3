"""Fits what a job asks for to what the host gives, before anything can wait for it."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
import tree

from sagemaker_rl.algorithms.rllib.algorithm_settings import algorithm_class
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.cluster import hosts
from sagemaker_rl.cluster.startup import logical_cpus
from sagemaker_rl.config import stop
from sagemaker_rl.config.derived import learners_and_gpus
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, REPLAY, TRAINING
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import host_limits

_SOURCE = "fitted to the hosts"
_STEP_OVERHEAD_BYTES = 200
_PLACEMENT_KEYS = ("num_", "evaluation_num", "evaluation_interval", "placement_strategy")


@dataclass(frozen=True)
class Host:
    cpus: int
    gpus: float
    others: tuple[Host, ...] | None = ()
    """The job's other hosts, which take only workers. None until they have joined."""
    is_in_shared_cluster: bool = False
    """Then `shared_cluster` does the fitting."""


def cluster_of(head: Host, head_name: str) -> Host:
    """The head with the hosts that are alive now."""
    others = [has for name, has in hosts.alive_hosts().items() if name != head_name]
    return replace(
        head, others=tuple(Host(int(has.get("CPU", 0)), has.get("GPU", 0)) for has in others)
    )


def fit(plan: Plan, host: Host) -> Plan:
    """Scales the number of workers down to what fits. Refuses what cannot fit at all."""
    return _with_fitting_fragments(
        plan if host.is_in_shared_cluster else _with_fitting_workers(plan, host)
    )


def within(plan: Plan, room: int, reason: str) -> Plan:
    """Scales the workers, those for evaluation included, down to `room`."""
    return _with_fitting_fragments(_with_fewer_workers(plan, room, reason))


def _room_beside_learners(plan: Plan, host: Host) -> Host:
    """What is left of the head for workers."""
    learners, learner_gpus = learners_and_gpus(plan)
    learner_cpus = plan.option("num_cpus_per_learner")
    learner_cpus = (0 if learner_gpus else 1) if learner_cpus == "auto" else learner_cpus
    _check_cpus(plan, "num_cpus_for_main_process", plan.option("num_cpus_for_main_process"), [host])
    _check_cpus(plan, "num_cpus_per_learner", learner_cpus, [host])
    aggregators = plan.option("num_aggregator_actors_per_learner") * max(learners, 1)
    main_cpus = max(plan.option("num_cpus_for_main_process"), 0 if learners else learner_cpus)
    cpus = main_cpus + learners * learner_cpus + aggregators
    gpus = learner_gpus * max(learners, 1)
    _check_gpus(gpus, host)
    if cpus > logical_cpus(host.cpus):
        raise UserError(
            f"The trainer and its learners ask for {cpus:g} CPUs, but this host has {host.cpus}. "
            "Lower `num_learners`, or use a larger instance."
        )
    return Host(logical_cpus(host.cpus) - cpus, host.gpus - gpus)


def _check_cpus(plan: Plan, key: str, cpus: float, candidates: list[Host]) -> None:
    if cpus > (most := max(host.cpus for host in candidates)):
        which = "the largest" if len(candidates) > 1 else "this"
        raise UserError(
            f"One process asks for {cpus:g} CPUs with {_origin(plan, key)}, but "
            f"{which} host has {most}. Ask for fewer, or use a larger instance."
        )


def _with_fitting_workers(plan: Plan, host: Host) -> Plan:
    _refuse_custom_resources(plan)
    spare = _room_beside_learners(plan, host)
    if host.others is None:
        return plan
    worker_cpus = plan.option("num_cpus_per_env_runner")
    worker_gpus = plan.option("num_gpus_per_env_runner")
    room = sum(
        min(_how_many(h.cpus, worker_cpus), _how_many(h.gpus, worker_gpus))
        for h in (spare, *host.others)
    )
    evaluators = plan.option("evaluation_num_env_runners")
    if host.others and not plan.is_set_by_user(*CONFIG, "num_env_runners"):
        # With a replay buffer, more workers mean fewer updates for each step, so there one a host
        # will do.
        fills = room < math.inf and "replay_buffer_config" not in plan.algorithm.defaults
        count = max(1, int(room - evaluators)) if fills else len(host.others)
        plan = plan.changed(
            (*CONFIG, "num_env_runners"), count, _SOURCE, f"Training uses {count} workers."
        )
    workers = plan.option("num_env_runners")
    if workers + evaluators:
        _check_cpus(plan, "num_cpus_per_env_runner", worker_cpus, [host, *host.others])
        if worker_gpus > max((other.gpus for other in host.others), default=0):
            _check_gpus(host.gpus - spare.gpus + worker_gpus, host)
    return _with_fewer_workers(plan, room, _what_they_have(host))


def _with_fewer_workers(plan: Plan, room: float, reason: str) -> Plan:
    workers = plan.option("num_env_runners")
    evaluators = plan.option("evaluation_num_env_runners")
    if workers + evaluators <= room:
        return plan
    fitting_evaluators = int(min(evaluators, max(room - workers, room // 2)))
    plan = _scaled(plan, "evaluation_num_env_runners", fitting_evaluators, reason)
    if evaluators and not fitting_evaluators:
        plan = plan.changed((*CONFIG, "evaluation_parallel_to_training"), False, _SOURCE)
    return _scaled(plan, "num_env_runners", int(min(workers, room - fitting_evaluators)), reason)


def placement(plan: Plan) -> Any:
    """The placement group that RLlib asks for, which depends only on counts and sizes."""
    sizes = {
        key: value
        for key, value in plan.config.items()
        if key.startswith(_PLACEMENT_KEYS) and key != "num_gpus"
    }
    sizes["num_learners"], sizes["num_gpus_per_learner"] = learners_and_gpus(plan)
    sizes |= {
        key: value for key, value in plan.config.items() if _asks_for_custom_resources(key, value)
    }
    # The trainer writes checkpoints to the head's disk. Workers spread out, so that every host is
    # used.
    own = {
        "custom_resources_for_main_process": {"node:__internal_head__": 0.001},
        "placement_strategy": "SPREAD",
    }
    return algorithm_class(plan.get(*TRAINING, "run")).default_resource_request(
        own | sizes | {"_validate_config": False}
    )


def check_replay_buffer(algorithm_spec: AlgorithmSpec) -> None:
    plan = algorithm_spec.plan
    if "replay_buffer_config" not in plan.algorithm.defaults:
        return
    capacity = plan.get(
        *REPLAY, "capacity", default=plan.algorithm.defaults["replay_buffer_config"]["capacity"]
    )
    step_bytes = 0
    for policy in algorithm_spec.agent_policies.values():
        encoding = algorithm_spec.policies[policy].encoding
        encoded = encoding.encode([leaf.example() for leaf in encoding.leaves])
        step_bytes += (
            sum(np.asarray(part).nbytes for part in tree.flatten(encoded)) + _STEP_OVERHEAD_BYTES
        )
    steps = min(capacity, plan.limits.get("timesteps_total", math.inf))
    # The prioritised buffer's two trees are allocated in full at the start.
    needed = steps * step_bytes + capacity * 40
    ends_early = any(key in plan.limits for key in stop.BUDGET_KEYS if key != "timesteps_total")
    if needed > host_limits.memory_bytes() and (
        plan.is_set_by_user(*REPLAY, "capacity") or not ends_early
    ):
        raise UserError(
            f"A replay buffer of {capacity:,} steps needs about "
            f"{host_limits.readable_size(needed)} of memory, but this host has "
            f"{host_limits.readable_size(host_limits.memory_bytes())}. Lower `buffer_size`, or "
            "use a larger instance."
        )


def _check_gpus(needed: float, host: Host) -> None:
    if needed > host.gpus:
        raise UserError(
            f"The job asks for {needed:g} GPU(s), but this host has {host.gpus:g}. "
            "Set `rl.training.config.num_gpus` to 0, or use an instance with more GPUs."
        )
    if needed and not torch.cuda.is_available():
        raise UserError(
            f"The job asks for {needed:g} GPU(s), but torch {torch.__version__} can use 0 here. "
            "Install a CUDA build of torch that suits the driver, or set "
            "`rl.training.config.num_gpus` to 0."
        )


def _asks_for_custom_resources(key: str, value: Any) -> bool:
    return key.startswith("custom_resources") and bool(value) and any(value.values())


def _refuse_custom_resources(plan: Plan) -> None:
    for key, wanted in plan.config.items():
        if _asks_for_custom_resources(key, wanted):
            raise UserError(
                f"`{key}` asks for {wanted}, but this host has 0 of them. Remove the setting."
            )


def _how_many(available: float, each: float) -> float:
    return math.floor(available / each + 1e-9) if each else math.inf


def _what_they_have(host: Host) -> str:
    everyone = [host, *(host.others or ())]
    cpus = sum(member.cpus for member in everyone)
    gpus = sum(member.gpus for member in everyone)
    subject = "the hosts have" if host.others else "this host has"
    return f"{subject} {cpus} CPU(s){f' and {gpus:g} GPU(s)' if gpus else ''}"


def _scaled(plan: Plan, key: str, count: int, reason: str) -> Plan:
    if count == plan.option(key):
        return plan
    notice = (
        f"Scaled {_origin(plan, key)} down from {plan.option(key)} to {count} workers: {reason}."
    )
    return plan.changed((*CONFIG, key), count, _SOURCE, notice)


def _with_fitting_fragments(plan: Plan) -> Plan:
    """PPO refuses fragments that overshoot its batch by a tenth, where the 2019 RLlib
    just went on.
    """
    length = plan.get(*CONFIG, "rollout_fragment_length")
    workers = max(1, plan.option("num_env_runners"))
    if plan.algorithm.family != "PPO" or not isinstance(length, int):
        return plan
    each = plan.get(*CONFIG, "train_batch_size_per_learner")
    batch = each * max(1, learners_and_gpus(plan)[0]) if each else plan.option("train_batch_size")
    if -batch % (length * workers * plan.option("num_envs_per_env_runner")) <= batch / 10:
        return plan
    origin = _origin(plan, "rollout_fragment_length")
    notice = (
        f"Dropped {origin}: fragments of {length} from {workers} worker(s) do not add up to a "
        f"batch of {batch}."
    )
    return plan.changed((*CONFIG, "rollout_fragment_length"), "auto", _SOURCE, notice)


def _origin(plan: Plan, key: str) -> str:
    return plan.settings[(*CONFIG, key)].origin if plan.is_set_by_user(*CONFIG, key) else f"`{key}`"
