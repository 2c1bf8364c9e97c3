"""Refuses a replay buffer that would outgrow the host's memory."""

from __future__ import annotations

import math

import numpy as np
import tree

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.config import stop
from sagemaker_rl.config.schema import REPLAY
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.host_limits import memory_bytes, readable_size

_STEP_OVERHEAD_BYTES = 200
_PRIORITY_BYTES = 40
"""For each row of the capacity, since the trees of priorities are allocated in full at once."""


def check(algorithm_spec: AlgorithmSpec) -> None:
    plan = algorithm_spec.plan
    defaults = plan.algorithm.defaults.get("replay_buffer_config")
    if defaults is None:
        return
    capacity = plan.get(*REPLAY, "capacity", default=defaults["capacity"])
    steps = min(capacity, plan.limits.get("timesteps_total", math.inf))
    needed = steps * _step_bytes(algorithm_spec) + capacity * _PRIORITY_BYTES
    may_end_early = any(key in plan.limits for key in stop.BUDGET_KEYS if key != "timesteps_total")
    if may_end_early and not plan.is_set_by_user(*REPLAY, "capacity"):
        return
    if needed > memory_bytes():
        raise UserError(
            f"A replay buffer of {capacity:,} steps needs about {readable_size(needed)} of memory, "
            f"but this host has {readable_size(memory_bytes())}. Lower `buffer_size`, or use a "
            "larger instance."
        )


def _step_bytes(algorithm_spec: AlgorithmSpec) -> int:
    total = 0
    for policy in algorithm_spec.agent_policies.values():
        encoding = algorithm_spec.policies[policy].encoding
        encoded = encoding.encode([leaf.example() for leaf in encoding.leaves])
        total += sum(np.asarray(part).nbytes for part in tree.flatten(encoded))
        total += _STEP_OVERHEAD_BYTES
    return total
