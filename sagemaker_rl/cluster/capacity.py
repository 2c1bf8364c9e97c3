"""Finds out how much room a shared cluster has, by reserving it for a moment.

That also makes an autoscaler act.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import ray
from ray._private import ray_constants
from ray._private import state as ray_state
from ray.core.generated import autoscaler_pb2
from ray.experimental import internal_kv

from sagemaker_rl.job import clock

_POLL_S = 0.2
_SETTLE_S = 3.0
"""For the resources of a trial that has just ended to come back."""
_AUTOSCALER_REACTS_S = 20.0
"""It looks every 5 s."""
_REQUEST_TIMEOUT_S = 10

Bundle = Mapping[str, float]


@dataclass(frozen=True)
class Node:
    ip: str
    resources: Bundle
    free_cpus: float


def own_node() -> Node:
    node_id = ray.get_runtime_context().get_node_id()
    node = next(node for node in ray.nodes() if node["NodeID"] == node_id)
    free = ray_state.available_resources_per_node().get(node_id, {})
    return Node(node["NodeManagerAddress"], node["Resources"], free.get("CPU", 0))


def alive_nodes() -> dict[str, str]:
    """Each node's address, by id."""
    return {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}


def room_for(
    count: int,
    worker: Bundle,
    beside: Sequence[Bundle],
    timeout_s: float,
    stop_requested: Callable[[], bool],
) -> int:
    """How many of `count` workers fit beside the other bundles, once the cluster stops growing."""
    # A group for each worker, since an autoscaler does nothing for a group that it cannot serve in
    # full.
    groups = [ray.util.placement_group(list(map(dict, beside)))]
    groups += [ray.util.placement_group([dict(worker)]) for _ in range(count)]
    try:
        waiting = groups
        has_said = False
        started = grew_at = clock.awake_s()
        while waiting := [group for group in waiting if not _is_placed(group)]:
            is_growing = _is_growing()
            now = clock.awake_s()
            if is_growing:
                grew_at = now
                if not has_said:
                    has_said = True
                    print(
                        "Waiting for the nodes that the cluster's autoscaler is starting.",
                        flush=True,
                    )
            patience_s = _SETTLE_S if is_growing is None else _AUTOSCALER_REACTS_S
            if now - grew_at > patience_s or now - started > timeout_s or stop_requested():
                break
            time.sleep(_POLL_S)
        return count - sum(group is not groups[0] for group in waiting)
    finally:
        for group in reversed(groups):
            ray.util.remove_placement_group(group)


def _is_placed(group: object) -> bool:
    return bool(ray.util.placement_group_table(group)["state"] == "CREATED")


def _is_growing() -> bool | None:
    """Whether nodes are on their way.

    None if no autoscaler has reported. Its two versions report differently.
    """
    if status := internal_kv._internal_kv_get(ray_constants.DEBUG_AUTOSCALING_STATUS):
        if report := json.loads(status).get("autoscaler_report"):
            return bool(report.get("pending_nodes") or report.get("pending_launches"))
    reply = internal_kv.internal_kv_get_gcs_client().get_cluster_status(
        timeout_s=_REQUEST_TIMEOUT_S
    )
    state = autoscaler_pb2.GetClusterStatusReply.FromString(reply).autoscaling_state
    if not state.ByteSize():
        return None
    return bool(state.pending_instance_requests or state.pending_instances)
