"""Refuses replay buffers that would outgrow the host's memory."""

from __future__ import annotations

import math

import numpy as np
import tree

from sagemaker_rl.algorithms.engine.replay_frames import frame_channels
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.cluster.startup import logical_cpus
from sagemaker_rl.config import stop
from sagemaker_rl.config.schema import REPLAY
from sagemaker_rl.errors import UserError
from sagemaker_rl.export.reference_runner import Recording
from sagemaker_rl.job.host_limits import memory_bytes, readable_size
from sagemaker_rl.model import spaces
from sagemaker_rl.training.hosts.resources import resource_request
from sagemaker_rl.training.hosts.room import Room

_STEP_OVERHEAD_BYTES = 200
_PRIORITY_BYTES = 40
"""For each row of the capacity, since the trees of priorities are allocated in full at once."""


def check(algorithm_spec: AlgorithmSpec, recording: Recording, room: Room, trials: int) -> None:
    """`trials` is how many the job would run at once, if the hosts had CPUs for all."""
    plan = algorithm_spec.plan
    defaults = plan.algorithm.defaults.get("replay_buffer_config")
    if defaults is None:
        return
    capacity = plan.get(*REPLAY, "capacity", default=defaults["capacity"])
    steps = min(capacity, plan.limits.get("timesteps_total", math.inf))
    needed = steps * _step_bytes(algorithm_spec, recording) + capacity * _PRIORITY_BYTES
    may_end_early = any(key in plan.limits for key in stop.BUDGET_KEYS if key != "timesteps_total")
    if may_end_early and not plan.is_set_by_user(*REPLAY, "capacity"):
        return
    if needed * trials <= memory_bytes():
        return
    request = resource_request(plan, algorithm_spec.placement)
    # Every trainer runs on the head, and workers may go to other hosts.
    bundles = request.bundles if room.is_one_host else request.bundles[:1]
    if cpus := sum(bundle.get("CPU", 0) for bundle in bundles):
        trials = min(trials, max(1, int(logical_cpus(room.cpus) / cpus)))
    if needed * trials > memory_bytes():
        each = f" in each of the {trials} trials that run at once" if trials > 1 else ""
        fewer = " or `max_concurrent_trials`" if needed <= memory_bytes() else ""
        raise UserError(
            f"A replay buffer of {capacity:,} steps needs about {readable_size(needed)} of memory"
            f"{each}, but this host has {readable_size(memory_bytes())}. Lower `buffer_size`"
            f"{fewer}, or use a larger instance."
        )


def _step_bytes(algorithm_spec: AlgorithmSpec, recording: Recording) -> int:
    total = 0
    for policy, agents in algorithm_spec.agents_at_once.items():
        design = algorithm_spec.policies[policy]
        space = design.encoding.agent.observation
        first = [design.encoding.encode(spaces.read(space, raw)) for raw in recording[policy][:2]]
        size = sum(np.asarray(part).nbytes for part in tree.flatten(first[0]))
        shares_frames = algorithm_spec.is_fast and not design.model_config.get("use_lstm")
        if shares_frames and design.encoding.image_shape and len(first) == 2:
            stacks = design.preprocessor.stacks.values() if design.preprocessor else ()
            frames = [own.frames for own in stacks if own.leaf.dtype == "uint8"]
            if frames:
                size //= frames[0]
            elif channels := frame_channels(first[0][None], first[1][None]):
                size = size * channels // design.encoding.image_shape[-1]
        total += agents * (size + _STEP_OVERHEAD_BYTES)
    return total
