"""Fits a trial to a cluster that the job did not start, that others may use, and that may grow or
shrink.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

import ray
from ray._private import state

from sagemaker_rl.cluster import capacity
from sagemaker_rl.cluster.startup import logical_cpus
from sagemaker_rl.config.derived import learners_and_gpus
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.hosts import resources

_SOURCE = "fitted to the cluster"
_TRAINERS_SHARE_OF_NODE = 0.9


class SharedCluster:
    def __init__(self, host: resources.Host) -> None:
        self._host = host
        self._rooms: dict[str, tuple[dict[str, str], int]] = {}
        """With the nodes that were alive then. The trials of a sweep mostly ask for the same."""

    def fit(self, plan: Plan, stop_requested: Callable[[], bool]) -> Plan:
        plan = self.beside_driver(plan)
        default = plan.algorithm.defaults["num_env_runners"]
        if (
            not plan.is_set_by_user(*CONFIG, "num_env_runners")
            and plan.option("num_env_runners") != default
        ):
            notice = (
                f"Training asks the cluster for {default} workers. Set `num_workers` for another "
                "number."
            )
            plan = plan.changed((*CONFIG, "num_env_runners"), default, _SOURCE, notice)
        worker = {
            "CPU": plan.option("num_cpus_per_env_runner"),
            "GPU": plan.option("num_gpus_per_env_runner"),
        }
        worker |= plan.config.get("custom_resources_per_env_runner") or {}
        worker = {name: amount for name, amount in worker.items() if amount}
        count = plan.option("num_env_runners") + plan.option("evaluation_num_env_runners")
        room = self._room(plan, count if worker else 0, worker, stop_requested)
        if count and not room and worker.keys() - {"CPU"} and not stop_requested():
            raise UserError(
                f"Each worker asks for {worker}, and no node has that free. Add a node, or ask "
                "for less."
            )
        return resources.within(plan, room if worker else count, f"the cluster has room for {room}")

    def beside_driver(self, plan: Plan) -> Plan:
        """The trainer writes checkpoints to the driver's disk, so it runs on that node, even if
        that has no CPUs.
        """
        ip, has, has_free_cpu = self._own_node
        # Sharing out the node's own resource limits a sweep's trainers, also where they hold no
        # CPU.
        share = round(_TRAINERS_SHARE_OF_NODE / logical_cpus(self._host.cpus), 4)
        pin = {f"node:{ip}": share, **(plan.config.get("custom_resources_for_main_process") or {})}
        plan = plan.changed((*CONFIG, "custom_resources_for_main_process"), pin, _SOURCE)
        learns_here = not learners_and_gpus(plan)[0]
        for key in (
            "num_cpus_for_main_process",
            *(["num_cpus_per_learner"] if learns_here else []),
        ):
            if not has_free_cpu and not plan.is_set_by_user(*CONFIG, key):
                plan = plan.changed((*CONFIG, key), 0, _SOURCE)
        for name, amount in resources.placement(plan).bundles[0].items():
            if amount > has.get(name, 0):
                fix = (
                    "Set `num_learners` to 1 to learn on another node, or"
                    if name == "GPU"
                    else "Ask for less, or"
                )
                raise UserError(
                    f"The trainer asks for {amount:g} {name}, but the script's node has "
                    f"{has.get(name, 0):g}. {fix} run the script on a node that has enough."
                )
        return plan

    @functools.cached_property
    def _own_node(self) -> tuple[str, dict[str, float], bool]:
        node_id = ray.get_runtime_context().get_node_id()
        node = next(node for node in ray.nodes() if node["NodeID"] == node_id)
        free = state.available_resources_per_node().get(node_id, {})
        return node["NodeManagerAddress"], node["Resources"], free.get("CPU", 0) >= 1

    def _room(
        self, plan: Plan, count: int, worker: capacity.Bundle, stop_requested: Callable[[], bool]
    ) -> int:
        without_workers = plan
        for key in ("num_env_runners", "evaluation_num_env_runners"):
            without_workers = without_workers.changed((*CONFIG, key), 0, _SOURCE)
        others = resources.placement(without_workers).bundles
        request = repr([count, worker, others])
        if request not in self._rooms or self._rooms[request][0] != capacity.alive_nodes():
            room = capacity.room_for(
                count, worker, others, plan.launcher.startup_timeout_s, stop_requested
            )
            self._rooms[request] = capacity.alive_nodes(), room
        return self._rooms[request][1]
