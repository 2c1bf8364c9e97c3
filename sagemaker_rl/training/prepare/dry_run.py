"""The rest of `sagemaker-rl check`: plays the untrained policy for a moment, with no cluster."""

from __future__ import annotations

import contextlib
import logging
import statistics
import time
from dataclasses import replace
from typing import Any, NoReturn

import ray
from ray.rllib.env.env_context import EnvContext

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.algorithms.rllib.checked_env import CheckedEnv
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


def _hold_copies(algorithm_spec: AlgorithmSpec) -> None:
    """Two of each kind that the job would hold at once. This process is its first runner."""
    config = build_config(algorithm_spec)
    training = config.env.recipe
    evaluation = config.evaluation_config["env"].recipe
    if not (training.for_one_copy and (training.creator.custom or evaluation.creator.custom)):
        return
    runners = config.num_env_runners
    here = [(training, EnvContext(config.env_config, min(runners, 1), num_workers=runners))]
    if config.num_envs_per_env_runner > 1 and not training.vector_mode:
        here *= 2
    apart = (
        [(training, EnvContext(config.env_config, 2, num_workers=runners))] if runners > 1 else []
    )
    if config.evaluation_interval or config.evaluation_num_env_runners:
        own = config.get_evaluation_config_object()
        for index in range(1, min(own.num_env_runners, 2) + 1) or [0]:
            context = EnvContext(own.env_config, index, num_workers=own.num_env_runners)
            (apart if runners or index else here).append((evaluation, context))
    forked = [(replace(recipe, vector_mode="async", copies=1), own) for recipe, own in apart]
    with contextlib.ExitStack() as held:
        # Those first, or they would inherit what the others hold.
        for recipe, context in forked + here:
            held.callback(CheckedEnv(recipe, context).close)


def play(algorithm_spec: AlgorithmSpec) -> str:
    """Returns what it saw."""
    plan = algorithm_spec.plan.adjusted(*_STEP_BY_STEP)
    placement = algorithm_spec.placement.in_one_process()
    settings = plan.launcher
    with deadline("Making copies of the env", settings.startup_timeout_s):
        _hold_copies(algorithm_spec)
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
