"""Imports a module of the user's that is named in a flag or a setting."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType

from sagemaker_rl.job.diagnosis import is_users


def import_users(name: str) -> ModuleType | None:
    """`name` is dotted, or the path of a `.py` file. None if there is no such module.

    A module that it imports in turn and that is missing raises as usual.
    """
    if name.endswith(".py"):
        folder, _, name = name.removesuffix(".py").rpartition("/")
        sys.path.insert(0, folder or ".")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise
        return None


def imported_modules() -> list[ModuleType]:
    """Those of the user's that this process has imported."""
    return [
        module
        for module in list(sys.modules.values())
        if type(module) is ModuleType
        and str(file := vars(module).get("__file__")).endswith(".py")
        and is_users(str(file))
    ]


def public_names(module: ModuleType) -> list[str]:
    return [name for name in vars(module) if not name.startswith("_")]
