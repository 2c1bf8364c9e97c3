"""Takes Gymnasium's normalising wrappers out of an env, since no model could hold their statistics.

`observation_filter` and `normalize_rewards` do their work.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sagemaker_rl.envs.gym_spaces import class_names
from sagemaker_rl.envs.wrappers import inner_envs
from sagemaker_rl.errors import UserError

OBSERVATIONS = "NormalizeObservation"
REWARDS = "NormalizeReward"
_TEST_VALUES = (-0.01, 0.0, 0.01)


@dataclass
class Removal:
    names: list[str] = field(default_factory=list)
    """Of the wrappers that were taken out, from the innermost."""
    left_above: list[Any] = field(default_factory=list)
    """The wrappers that would have got normalised observations, and now get raw ones."""


def without_normalisers(env: Any, removal: Removal) -> Any:
    """A wrapper that only clips or rescales their results goes too."""
    below = Removal()
    if "AsyncVectorEnv" in class_names(env):
        _refuse_in_other_processes(env)
    for inner in inner_envs(env):
        below = Removal()
        bare = without_normalisers(inner, below)
        if vars(env).get("env") is inner:
            env.env = bare
        else:
            env.envs[:] = [bare if own is inner else own for own in env.envs]
    removal.names += below.names
    removal.left_above += below.left_above
    if "env" in getattr(env, "__dict__", ()) and (name := _name_if_removed(env, below.names)):
        removal.names.append(name)
        return env.env
    if OBSERVATIONS in below.names:
        removal.left_above.append(env)
    return env


def _name_if_removed(layer: Any, below: list[str]) -> str | None:
    names = class_names(layer)
    if normaliser := names & {OBSERVATIONS, REWARDS}:
        return normaliser.pop()
    is_vector = hasattr(layer, "num_envs")
    plural = "s" if is_vector else ""
    batch = (layer.num_envs,) if is_vector else ()
    if OBSERVATIONS in below and (function := _own_method(layer, f"observation{plural}")):
        shape = layer.env.observation_space.shape
    elif REWARDS in below and (function := _own_method(layer, f"reward{plural}")):
        shape = batch
    else:
        return None
    return type(layer).__name__ if shape is not None and _only_rescales(function, shape) else None


def _own_method(layer: Any, name: str) -> Callable[[Any], Any] | None:
    """Old gym's wrappers seem to have every attribute of what they wrap."""
    return getattr(layer, name) if callable(getattr(type(layer), name, None)) else None


def _only_rescales(function: Callable[[Any], Any], shape: tuple[int, ...]) -> bool:
    """Whether each result rises with its own input, and depends on nothing else."""
    choices = np.random.default_rng(0).integers(len(_TEST_VALUES), size=shape)
    inputs = [np.full(shape, value) for value in _TEST_VALUES] + [np.take(_TEST_VALUES, choices)]
    try:
        *rising, mixed = (np.asarray(function(own[()]), np.float64) for own in inputs)
    except Exception:  # It was made for real values, so it does more than that.
        return False
    if mixed.shape != shape:
        return False
    return bool((np.diff(rising, axis=0) > 0).all() and (np.choose(choices, rising) == mixed).all())


def _refuse_in_other_processes(vector: Any) -> None:
    for name in (OBSERVATIONS, REWARDS):
        if any(f"<{name}<" in text for text in vector.call("__str__")):
            raise UserError(
                f"The copies of the AsyncVectorEnv are wrapped in {name}, whose statistics cannot "
                "become part of the model from there. Return one copy from the env creator, and "
                "set `gym_env_vectorize_mode` to async."
            )
