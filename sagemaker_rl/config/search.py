"""Recognises Ray Tune's search spaces without importing Ray."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def is_grid(value: Any) -> bool:
    return isinstance(value, Mapping) and list(value) == ["grid_search"]


def is_search(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(is_search(item) for item in value)
    return is_grid(value) or any(
        kind.__module__ == "ray.tune.search.sample" for kind in type(value).__mro__
    )
