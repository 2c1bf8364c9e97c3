"""Fits a trial to a cluster that others may use, and that may grow or shrink."""

from __future__ import annotations

import functools
from collections.abc import Callable

from sagemaker_rl.cluster import capacity
from sagemaker_rl.cluster.startup import logical_cpus
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.hosts import resources

_SOURCE = "fitted to the cluster"
_TRAINERS_SHARE_OF_NODE = 0.9


class SharedCluster:
    def __init__(self, driver_cpus: int) -> None:
        self._driver_cpus = driver_cpus
        self._answers: dict[str, tuple[dict[str, str], int]] = {}
        """With the nodes that were alive then. The trials of a sweep mostly ask for the same."""

    def fit(
        self, plan: Plan, placement: Placement, stop_requested: Callable[[], bool]
    ) -> Placement:
        placement = self.beside_driver(plan, placement)
        default = plan.algorithm.defaults["num_env_runners"]
        if placement.is_open("num_env_runners") and placement.num_env_runners != default:
            notice = (
                f"Training asks the cluster for {default} workers. Set `num_workers` for another "
                "number."
            )
            placement = placement.choose("num_env_runners", default, _SOURCE, notice)
        worker = _worker_bundle(plan)
        wanted = placement.num_env_runners + placement.evaluation_num_env_runners
        room = self._room(plan, placement, wanted if worker else 0, worker, stop_requested)
        if wanted and not room and worker.keys() - {"CPU"} and not stop_requested():
            raise UserError(
                f"Each worker asks for {worker}, and no node has that free. Add a node, or ask for "
                "less."
            )
        reason = f"the cluster has room for {room}"
        return resources.within(plan, placement, room if worker else wanted, reason)

    def beside_driver(self, plan: Plan, placement: Placement) -> Placement:
        """The trainer writes to the driver's disk, so it runs on that node, even with no CPUs."""
        node = self._own_node
        # Sharing out the node's own resource limits a sweep's trainers, even if they hold no CPU.
        share = round(_TRAINERS_SHARE_OF_NODE / logical_cpus(self._driver_cpus), 4)
        pin = {f"node:{node.ip}": share, **(placement.custom_resources_for_main_process or {})}
        placement = placement.choose("custom_resources_for_main_process", pin, _SOURCE)
        cpu_keys = ["num_cpus_for_main_process"]
        if not placement.num_learners:
            cpu_keys.append("num_cpus_per_learner")
        for key in cpu_keys:
            if node.free_cpus < 1 and placement.is_open(key):
                placement = placement.choose(key, 0, _SOURCE)
        _check_trainer_fits(resources.resource_request(plan, placement).bundles[0], node.resources)
        return placement

    @functools.cached_property
    def _own_node(self) -> capacity.Node:
        return capacity.own_node()

    def _room(
        self,
        plan: Plan,
        placement: Placement,
        count: int,
        worker: capacity.Bundle,
        stop_requested: Callable[[], bool],
    ) -> int:
        """How many of `count` workers fit beside the trial's other processes."""
        for key in ("num_env_runners", "evaluation_num_env_runners"):
            placement = placement.choose(key, 0, _SOURCE)
        others = resources.resource_request(plan, placement).bundles
        request = repr([count, worker, others])
        if request not in self._answers or self._answers[request][0] != capacity.alive_nodes():
            timeout_s = plan.launcher.startup_timeout_s
            room = capacity.room_for(count, worker, others, timeout_s, stop_requested)
            self._answers[request] = capacity.alive_nodes(), room
        return self._answers[request][1]


def _worker_bundle(plan: Plan) -> dict[str, float]:
    bundle = {
        "CPU": plan.option("num_cpus_per_env_runner"),
        "GPU": plan.option("num_gpus_per_env_runner"),
        **(plan.config.get("custom_resources_per_env_runner") or {}),
    }
    return {name: amount for name, amount in bundle.items() if amount}


def _check_trainer_fits(trainer: capacity.Bundle, node: capacity.Bundle) -> None:
    for name, amount in trainer.items():
        if amount > node.get(name, 0):
            fix = "Ask for less"
            if name == "GPU":
                fix = "Set `num_learners` to 1 to learn on another node"
            raise UserError(
                f"The trainer asks for {amount:g} {name}, but the script's node has "
                f"{node.get(name, 0):g}. {fix}, or run the script on a node that has enough."
            )
