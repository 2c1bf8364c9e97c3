"""Repairs gym 0.23.1 for today's NumPy, and gives it the ids that it has retired or never had."""

from __future__ import annotations

import copyreg
import functools
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from sagemaker_rl.envs import roboschool


def repair(gym: Any) -> None:
    if gym.__version__ != "0.23.1":
        return
    generator = gym.utils.seeding.RandomNumberGenerator
    # Its own way of pickling, which every space inherits, calls a NumPy function that has changed.
    copyreg.pickle(generator, lambda instance: (generator, (instance.bit_generator,)))
    gym.logger.set_level(gym.logger.ERROR)
    original = gym.make

    @functools.wraps(original)
    def make(id: str, **options: Any) -> Any:
        return _make(gym, original, id, **options)

    gym.wrappers.Monitor = _monitor
    gym.spaces.Box.__init__ = functools.partialmethod(_box, gym.spaces.Box.__init__)
    for module in (gym, gym.envs, gym.envs.registration):
        module.make = make


def has_module(name: str) -> bool:
    return name == "roboschool"


def fill(module: ModuleType) -> None:
    """Makes the stand-in for `roboschool`. PyBullet is needed only when one of its envs is made."""
    module.__doc__ = roboschool.NOTICE
    roboschool.say_once()
    for env_id in roboschool.BULLET_IDS:
        vars(module)[env_id.removesuffix("-v1")] = functools.partial(_made_by_gym, env_id)


def _made_by_gym(env_id: str) -> Any:
    return importlib.import_module("gym").make(env_id)


def _monitor(*arguments: Any, **options: Any) -> Any:
    from sagemaker_rl.compat.monitor import Monitor

    return Monitor(*arguments, **options)


def _box(
    space: Any,
    original: Callable[..., None],
    low: Any,
    high: Any,
    shape: Any = None,
    dtype: Any = np.float32,
    **options: Any,
) -> None:
    """NumPy no longer casts a bound that an unsigned type cannot hold."""
    is_unsigned = dtype is not None and np.dtype(dtype).kind == "u"
    if is_unsigned and (np.min(low) < 0 or np.isinf(high).any()):
        dtype = np.float32
    original(space, low, high, shape, dtype, **options)


def _make(gym: Any, original: Callable[..., Any], id: str, **options: Any) -> Any:
    if isinstance(id, str) and _works_in_gym(gym, id):
        return original(id, **options)
    from sagemaker_rl.compat.four_value_env import FourValueEnv
    from sagemaker_rl.envs.creators import find_creator

    if (
        not isinstance(id, str)
        or ":" in id
        or (id.startswith("Roboschool") and _has_real_roboschool())
    ):
        return original(id, **options)
    return FourValueEnv(find_creator(id).make(options))


def _works_in_gym(gym: Any, env_id: str) -> bool:
    """Its Pendulum cannot render, and its MuJoCo envs need a library that is gone."""
    if env_id.startswith("Pendulum-") or env_id not in gym.envs.registry.env_specs:
        return False
    is_mujoco = str(gym.spec(env_id).entry_point).startswith("gym.envs.mujoco")
    return not is_mujoco or importlib.util.find_spec("mujoco_py") is not None


def _has_real_roboschool() -> bool:
    return getattr(sys.modules.get("roboschool"), "__file__", None) is not None
