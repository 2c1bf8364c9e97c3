"""Recognises Ray Tune's search spaces without importing Ray."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def is_grid(value: Any) -> bool:
    return isinstance(value, Mapping) and list(value) == ["grid_search"]


def is_search(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(is_search(item) for item in value)
    modules = {kind.__module__ for kind in type(value).__mro__}
    return is_grid(value) or "ray.tune.search.sample" in modules
