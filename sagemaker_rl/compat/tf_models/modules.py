"""The names that 2019 TensorFlow models import. TensorFlow is loaded only on their use."""

from __future__ import annotations

import functools
import importlib
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from sagemaker_rl.errors import import_extra

_STAND_INS = (
    "tf_slim",
    "tensorflow.contrib",
    "tensorflow.contrib.slim",
    "tensorflow.contrib.layers",
    "ray.rllib.models.misc",
    "ray.rllib.models.model",
    "ray.rllib.models.tf.fcnet_v2",
)
_BY_MODULE = {
    "ray.rllib.models": ("Model",),
    "ray.rllib.models.model": ("Model",),
    "ray.rllib.models.tf.tf_modelv2": ("TFModelV2",),
    "ray.rllib.models.tf": ("TFModelV2", "FullyConnectedNetwork"),
    "ray.rllib.models.tf.fcnet": ("FullyConnectedNetwork",),
    "ray.rllib.models.tf.fcnet_v2": ("FullyConnectedNetwork",),
}
_HELPERS = ("normc_initializer", "get_activation_fn")
_SLIM = ("fully_connected", "conv2d", "max_pool2d", "flatten")


def tensorflow() -> Any:
    return import_extra("tensorflow", "tensorflow", "A TensorFlow model")


class _OneOrThree:
    """What `try_import_tf` gives: TensorFlow 1 until Ray 1.0, and then three values."""

    def __getattr__(self, name: str) -> Any:
        return getattr(tensorflow().compat.v1, name)

    def __iter__(self) -> Iterator[Any]:
        return iter((tensorflow().compat.v1, tensorflow(), 2))

    def __reduce__(self) -> tuple[Any, ...]:
        return _OneOrThree, ()


def has_module(name: str) -> bool:
    return name in _STAND_INS


def fill(module: ModuleType) -> None:
    name = module.__name__
    if name in _BY_MODULE:
        repair(module)
    elif name == "ray.rllib.models.misc":
        _offer(module, "layers", _HELPERS)
    else:
        _offer(module, "layers", _SLIM)
        vars(module).update(slim=module, layers=module)


def repair(module: ModuleType) -> None:
    name = module.__name__
    names = vars(module)
    if name in _BY_MODULE:
        _offer(module, "bases", _BY_MODULE[name])
    elif name == "ray.rllib.models.tf.misc":
        _offer(module, "layers", _HELPERS)
    elif name == "tensorflow":
        names["__getattr__"] = functools.partial(_from_version_1, module)
    elif name == "ray.rllib.utils.framework":
        names["try_import_tf"] = functools.partial(_try_import_tf, names["try_import_tf"])
        _offer(module, "layers", ["get_activation_fn"])
    else:
        names["try_import_tf"] = names["framework"].try_import_tf


def _offer(module: ModuleType, source: str, names: Any) -> None:
    ours = importlib.import_module(f"{__package__}.{source}")
    vars(module).update({name: getattr(ours, name) for name in names})


def _from_version_1(tf: Any, name: str) -> Any:
    if name == "contrib":
        return importlib.import_module("tensorflow.contrib")
    if name.startswith("_") or not hasattr(tf.compat.v1, name):
        raise AttributeError(f"module 'tensorflow' has no attribute {name!r}")
    return getattr(tf.compat.v1, name)


def _try_import_tf(original: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """RLlib's own modules go on without TensorFlow."""
    if sys._getframe(1).f_globals.get("__name__", "").startswith("ray."):
        return original(*arguments, **options)
    return _OneOrThree()
