"""Small names that Ray has lost, and that 2019 scripts import."""

from __future__ import annotations

import os
from types import ModuleType
from typing import Any


class MultiAgentEpisode:
    """Scripts name it in the annotations of their callbacks."""


def repair(module: Any) -> None:
    names = vars(module)
    name = module.__name__
    if name == "ray.tune.result":
        names["DEFAULT_RESULTS_DIR"] = os.path.expanduser("~/ray_results")
    elif name == "ray.tune.experiment":
        names["convert_to_experiment_list"] = names["_convert_to_experiment_list"]
    elif name == "ray.tune.tune":
        names["_make_scheduler"] = _make_scheduler
    elif name == "ray.rllib.evaluation":
        fill(module)
    else:
        # Scripts set these two, which have become properties.
        for attribute in ("num_agents", "max_num_agents"):
            _make_settable(module.MultiAgentEnv, attribute)


def has_module(name: str) -> bool:
    return name == "ray.rllib.evaluation.episode"


def fill(module: ModuleType) -> None:
    vars(module).update(MultiAgentEpisode=MultiAgentEpisode, Episode=MultiAgentEpisode)


def _make_scheduler(arguments: Any) -> Any:
    from ray.tune.schedulers import create_scheduler

    return create_scheduler(arguments.scheduler, **arguments.scheduler_config)


def _make_settable(owner: type, name: str) -> None:
    getter = vars(owner)[name].fget

    def get(env: Any) -> Any:
        return vars(env)[name] if name in vars(env) else getter(env)

    setattr(owner, name, property(get, lambda env, value: vars(env).update({name: value})))
