"""Stand-ins for `rl_coach` and all its modules. Each offers every name."""

from __future__ import annotations

import functools
import importlib
import types
from typing import Any, NoReturn

from sagemaker_rl.compat.coach import agents
from sagemaker_rl.compat.coach.parameters import BY_NAME
from sagemaker_rl.errors import UserError

_SUBMODULES = ("logger", "core_types")


class _Screen:
    """Coach's printer of log lines."""

    def __getattr__(self, name: str) -> Any:
        return (lambda *_: None) if name.startswith("set_") else print


class _Missing(type):
    """A class that a preset may import, but not use."""

    def __call__(cls, *_: Any, **__: Any) -> NoReturn:
        known = ", ".join(name.removesuffix("AgentParameters") for name in agents.ALGORITHMS)
        fix = f"These agents have one: {known}." if "Agent" in cls.__name__ else "Leave it out."
        raise UserError(f"Coach's {cls.__name__} has no counterpart in sagemaker_rl. {fix}")

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls()


def has_module(name: str) -> bool:
    return name.islower()


def fill(module: types.ModuleType) -> None:
    vars(module).update(
        BY_NAME,
        __all__=list(BY_NAME),
        __getattr__=functools.partial(_other_name, module.__name__),
        screen=_Screen(),
    )


def _other_name(module: str, name: str) -> Any:
    if module == "rl_coach" and name in _SUBMODULES:
        return importlib.import_module(f"{module}.{name}")
    if name.startswith("_") or (name.islower() and module.count(".") < 2):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return _Missing(name, (), {})
