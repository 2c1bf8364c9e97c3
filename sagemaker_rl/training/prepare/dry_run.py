"""The rest of `sagemaker-rl check`: plays the untrained policy for a moment, with no cluster."""

from __future__ import annotations

import logging
import statistics
import time
from dataclasses import replace
from typing import Any, NoReturn

import ray

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.config.layer import DEFAULT
from sagemaker_rl.config.plan import Adjustment
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.errors import UserError
from sagemaker_rl.export.reference_runner import RecordedEnv
from sagemaker_rl.job.deadline import deadline

_MOST_STEPS = 1000
_PLAY_S = 2.0
_STEP_BY_STEP = (
    Adjustment((*CONFIG, "batch_mode"), "truncate_episodes", DEFAULT),
    Adjustment((*CONFIG, "_validate_config"), False, DEFAULT),
)


def forbid_ray() -> None:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise UserError(
            "`check` starts no cluster, but the script uses Ray itself. Train it for one "
            "iteration instead."
        )

    ray.init = refuse


def play(algorithm_spec: AlgorithmSpec) -> str:
    """Returns what it saw."""
    plan = algorithm_spec.plan.adjusted(*_STEP_BY_STEP)
    placement = algorithm_spec.placement.in_one_process()
    settings = plan.launcher
    creator = (
        settings.uses_rollout_workers and algorithm_spec.evaluation_creator
    ) or algorithm_spec.creator
    config = build_config(
        replace(algorithm_spec, plan=plan, placement=placement, vector_mode=None, creator=creator)
    )
    with deadline("Making the env", settings.startup_timeout_s):
        runner = config.env_runner_cls(config=config)
    (env,) = runner.checked_envs()
    if isinstance(env.adapter, RecordedEnv):
        return "The trainer has no env, so none was stepped."
    # It would print the env's error before we do.
    logging.getLogger("ray.rllib").setLevel(logging.CRITICAL)
    steps = 0
    started = time.monotonic()
    while steps < _MOST_STEPS and (not steps or time.monotonic() - started < _PLAY_S):
        with deadline("A step of the env", settings.stall_timeout_s):
            runner.sample(num_timesteps=1)
        steps += 1
    runner.stop()
    played = f"The untrained policy played {steps:,} steps of {creator.name}"
    if not env.finished:
        return (
            f"{played}, and no episode ended. If none ever does, set `rl.training.config.horizon`."
        )
    reward, length = map(statistics.fmean, zip(*env.finished, strict=True))
    return (
        f"{played}. {len(env.finished)} episode(s) ended, with a mean of {length:.0f} steps and "
        f"{reward:.4g} reward."
    )
