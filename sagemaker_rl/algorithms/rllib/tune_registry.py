"""Reads what the script has registered with Tune: envs, custom models and trainables."""

from __future__ import annotations

from typing import Any

from ray.tune.registry import _global_registry


def lookup(category: str, name: str) -> Any:
    """None if nothing has that name."""
    # Once Ray is up, asking for a name that is not ASCII raises.
    is_there = name.isascii() and _global_registry.contains(category, name)
    return _global_registry.get(category, name) if is_there else None


def names(category: str) -> list[str]:
    return [
        name
        for kind, name in (*_global_registry._to_flush, *_global_registry._registered)
        if kind == category
    ]
