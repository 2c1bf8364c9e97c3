"""Checks a job whose copies of the env are stepped as one vector."""

from __future__ import annotations

from dataclasses import replace

import gymnasium

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.algorithms.rllib.callbacks import follows_episodes
from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.errors import SettingError, UserError
from sagemaker_rl.training.prepare.env_probe import EnvProbe
from sagemaker_rl.training.prepare.fast_eligibility import obstacle

_MODE = "gym_env_vectorize_mode"
_COUNT = "num_envs_per_env_runner"
_DEFAULT_COPIES = 8


def vectorised(algorithm_spec: AlgorithmSpec, probe: EnvProbe) -> AlgorithmSpec:
    plan = algorithm_spec.plan
    placement = algorithm_spec.placement
    mode = str(plan.config.get(_MODE, "sync")).lower()
    if probe.vector_size:
        if mode != "sync":
            raise SettingError(f"The env is a vector env already. Leave `{_MODE}` out.", _MODE)
        notice = None
        if (
            _COUNT in placement.set_by_user
            and placement.num_envs_per_env_runner != probe.vector_size
        ):
            notice = f"Dropped `{_COUNT}`: the env is a vector of {probe.vector_size} copies."
        placement = placement.choose(_COUNT, probe.vector_size, "the vector env", notice)
        mode = "native"
    elif mode == "sync":
        return algorithm_spec
    elif placement.is_open(_COUNT):
        placement = placement.choose(_COUNT, _DEFAULT_COPIES, f"`{_MODE}`")
    if problem := _problem(algorithm_spec, mode):
        what = "A vector env" if mode == "native" else f"`{_MODE}` {mode}"
        raise UserError(f"{what} cannot be used in this job: {problem}.")
    return replace(algorithm_spec, placement=placement, vector_mode=mode)


def _problem(algorithm_spec: AlgorithmSpec, mode: str) -> str | None:
    plan = algorithm_spec.plan
    if algorithm_spec.is_multi_agent:
        return "the env has several agents. Use more env runners instead"
    if plan.launcher.uses_rollout_workers:
        return "each rollout worker plays one env. Start more workers instead"
    if mode == "vector_entry_point":
        if plan.config.get("env_wrappers"):
            return "`env_wrappers` would wrap single copies, which it lacks. Use async or sync"
        name = algorithm_spec.creator.name
        if name not in gymnasium.registry or not gymnasium.spec(name).vector_entry_point:
            return f"Gymnasium has no vector entry point for {name}. Use async or sync"
    if mode != "async" and plan.config.get("horizon"):
        return "`horizon` cannot end one of its copies alone. Let the env truncate its episodes"
    if plan.config.get("monitor"):
        return "`monitor` films only an env that runs by itself. Use `evaluate --video`"
    if plan.has_callbacks and follows_episodes(build_config(algorithm_spec).callbacks_class()):
        return "episode callbacks need each copy in the runner's own process"
    if reason := obstacle(algorithm_spec):
        return f"it needs the fast path, and {reason.replace('it has', 'that has', 1)}"
    return None
