"""Repairs gym 0.23.1 for today's NumPy, and gives it the ids that it has retired or never had."""

from __future__ import annotations

import copyreg
import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from sagemaker_rl.envs import roboschool


def repair(gym: Any) -> None:
    if gym.__version__ != "0.23.1":
        return
    generator = gym.utils.seeding.RandomNumberGenerator
    # Its own way of pickling, which every space inherits, calls a NumPy function that has changed.
    copyreg.pickle(generator, lambda instance: (generator, (instance.bit_generator,)))
    gym.logger.set_level(gym.logger.ERROR)
    make = functools.partial(_make, gym, gym.make)
    for module in (gym, gym.envs, gym.envs.registration):
        module.make = make


def fill(module: ModuleType) -> None:
    """Makes the stand-in for `roboschool`. PyBullet is needed only when one of its envs is made."""
    module.__doc__ = roboschool.NOTICE
    roboschool.say_once()


def _make(gym: Any, original: Callable[..., Any], id: str, **options: Any) -> Any:
    # Pendulum is taken from Gymnasium in any version, because gym's cannot render.
    if isinstance(id, str) and not id.startswith("Pendulum-") and id in gym.envs.registry.env_specs:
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


def _has_real_roboschool() -> bool:
    return getattr(sys.modules.get("roboschool"), "__file__", None) is not None
