"""Names that `ray.tune` has lost."""

from __future__ import annotations

from types import ModuleType
from typing import Any


def repair(tune: ModuleType) -> None:
    if not hasattr(tune, "function"):
        vars(tune)["function"] = _unchanged


def _unchanged(function: Any) -> Any:
    """Before Ray 0.8, `tune.function` marked a function as a value and not a search space."""
    return function
