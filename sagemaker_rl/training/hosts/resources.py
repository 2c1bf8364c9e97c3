"""Fits a trial's placement to the hosts, before anything can wait for resources."""

from __future__ import annotations

import math
from typing import Any

import torch
from ray.tune import PlacementGroupFactory

from sagemaker_rl.algorithms.rllib.algorithm_settings import class_for
from sagemaker_rl.cluster.startup import logical_cpus
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.hosts.room import Host, Room

_SOURCE = "fitted to the hosts"
_SIZE_PREFIXES = ("num_", "evaluation_num", "evaluation_interval", "placement_strategy")


def fit(plan: Plan, placement: Placement, room: Room) -> Placement:
    """Scales the number of workers down to what fits. Refuses what cannot fit at all."""
    if not room.is_shared:
        placement = _with_fitting_workers(plan, placement, room)
    return _with_fitting_fragments(plan, placement)


def within(plan: Plan, placement: Placement, most_workers: int, reason: str) -> Placement:
    """Scales the workers down to `most_workers`, those for evaluation included."""
    placement = _with_fewer_workers(plan, placement, most_workers, reason)
    return _with_fitting_fragments(plan, placement)


def resource_request(plan: Plan, placement: Placement) -> PlacementGroupFactory:
    """The placement group that RLlib asks for, which depends only on counts and sizes."""
    request: dict[str, Any] = {
        # The trainer writes checkpoints to the head's disk.
        "custom_resources_for_main_process": {"node:__internal_head__": 0.001},
        # Workers spread out, so that every host is used.
        "placement_strategy": "SPREAD",
    }
    for key, value in plan.adjusted(*placement.choices).config.items():
        is_size = key.startswith(_SIZE_PREFIXES) and key != "num_gpus"
        if is_size or _asks_for_custom_resources(key, value):
            request[key] = value
    request["num_learners"] = placement.num_learners
    request["num_gpus_per_learner"] = placement.num_gpus_per_learner
    request["_validate_config"] = False
    return class_for(plan).default_resource_request(request)


def _with_fitting_workers(plan: Plan, placement: Placement, room: Room) -> Placement:
    _refuse_custom_resources(plan)
    spare = _left_of_head(plan, placement, room)
    if room.awaits_others:
        return placement
    worker = Host(plan.option("num_cpus_per_env_runner"), plan.option("num_gpus_per_env_runner"))
    most_workers = sum(_how_many_fit(worker, host) for host in (spare, *room.others))
    evaluators = placement.evaluation_num_env_runners
    if room.others and placement.is_open("num_env_runners"):
        # With a replay buffer, more workers mean fewer updates for each step.
        has_replay = "replay_buffer_config" in plan.algorithm.defaults
        if has_replay or most_workers == math.inf:
            count = len(room.others)
        else:
            count = max(1, int(most_workers - evaluators))
        notice = f"Training uses {count} workers."
        placement = placement.choose("num_env_runners", count, _SOURCE, notice)
    if placement.num_env_runners + evaluators:
        _check_cpus(plan, "num_cpus_per_env_runner", worker.cpus, room.hosts)
        if worker.gpus > max((host.gpus for host in room.others), default=0):
            _check_gpus(room.gpus - spare.gpus + worker.gpus, room)
    return _with_fewer_workers(plan, placement, most_workers, room.describe())


def _left_of_head(plan: Plan, placement: Placement, room: Room) -> Host:
    """What the trainer and the learners leave for workers."""
    learners = placement.num_learners
    trainer_cpus = placement.num_cpus_for_main_process
    learner_cpus = placement.num_cpus_per_learner
    if isinstance(learner_cpus, str):  # "auto"
        learner_cpus = 0 if placement.num_gpus_per_learner else 1
    head = room.hosts[:1]
    _check_cpus(plan, "num_cpus_for_main_process", trainer_cpus, head)
    _check_cpus(plan, "num_cpus_per_learner", learner_cpus, head)
    if not learners:
        trainer_cpus = max(trainer_cpus, learner_cpus)
    aggregators = plan.option("num_aggregator_actors_per_learner") * max(learners, 1)
    cpus = trainer_cpus + learners * learner_cpus + aggregators
    gpus = placement.num_gpus_per_learner * max(learners, 1)
    _check_gpus(gpus, room)
    if cpus > logical_cpus(room.cpus):
        raise UserError(
            f"The trainer and its learners ask for {cpus:g} CPUs, but this host has {room.cpus}. "
            "Lower `num_learners`, or use a larger instance."
        )
    return Host(logical_cpus(room.cpus) - cpus, room.gpus - gpus)


def _with_fewer_workers(
    plan: Plan, placement: Placement, most_workers: float, reason: str
) -> Placement:
    workers = placement.num_env_runners
    evaluators = placement.evaluation_num_env_runners
    if workers + evaluators <= most_workers:
        return placement
    evaluators = int(min(evaluators, max(most_workers - workers, most_workers // 2)))
    workers = int(min(workers, most_workers - evaluators))
    for key, count in (("evaluation_num_env_runners", evaluators), ("num_env_runners", workers)):
        before = getattr(placement, key)
        if count != before:
            notice = f"Scaled {_origin(plan, key)} down from {before} to {count} workers: {reason}."
            placement = placement.choose(key, count, _SOURCE, notice)
    return placement


def _with_fitting_fragments(plan: Plan, placement: Placement) -> Placement:
    """PPO refuses fragments that overshoot its batch by a tenth, where the 2019 RLlib went on."""
    key = "rollout_fragment_length"
    length = placement.rollout_fragment_length
    if plan.algorithm.family != "PPO" or key not in placement.set_by_user:
        return placement
    if not isinstance(length, int):
        return placement
    batch = plan.option("train_batch_size")
    if batch_of_each := plan.get(*CONFIG, "train_batch_size_per_learner"):
        batch = batch_of_each * max(1, placement.num_learners)
    workers = max(1, placement.num_env_runners)
    overshoot = -batch % (length * workers * placement.num_envs_per_env_runner)
    if overshoot <= batch / 10:
        return placement
    notice = (
        f"Dropped {_origin(plan, key)}: fragments of {length} from {workers} worker(s) do not add "
        f"up to a batch of {batch}."
    )
    return placement.choose(key, "auto", _SOURCE, notice)


def _how_many_fit(worker: Host, host: Host) -> float:
    pairs = ((host.cpus, worker.cpus), (host.gpus, worker.gpus))
    counts = [math.floor(available / each + 1e-9) for available, each in pairs if each]
    return min(counts, default=math.inf)


def _check_cpus(plan: Plan, key: str, cpus: float, candidates: list[Host]) -> None:
    most = max(host.cpus for host in candidates)
    if cpus > most:
        which = "the largest" if len(candidates) > 1 else "this"
        raise UserError(
            f"One process asks for {cpus:g} CPUs with {_origin(plan, key)}, but "
            f"{which} host has {most}. Ask for fewer, or use a larger instance."
        )


def _check_gpus(needed: float, room: Room) -> None:
    if needed > room.gpus:
        raise UserError(
            f"The job asks for {needed:g} GPU(s), but this host has {room.gpus:g}. "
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


def _origin(plan: Plan, key: str) -> str:
    return plan.settings[(*CONFIG, key)].origin if plan.is_set_by_user(*CONFIG, key) else f"`{key}`"
