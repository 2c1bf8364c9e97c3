"""Recognises Ray Tune's search spaces without importing Ray."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

RANGES = ("uniform", "loguniform", "randint")


@dataclass(frozen=True)
class Range:
    """A search space as JSON can give it, such as `{"loguniform": [1e-5, 1e-2]}`."""

    name: str
    """That of Tune's function."""
    low: float
    high: float

    @property
    def domain_str(self) -> str:
        return f"({self.low}, {self.high})"


def looks_like_range(value: Any) -> bool:
    return isinstance(value, Mapping) and len(value) == 1 and next(iter(value)) in RANGES


def is_grid(value: Any) -> bool:
    return isinstance(value, Mapping) and list(value) == ["grid_search"]


def is_search(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(is_search(item) for item in value)
    modules = {kind.__module__ for kind in type(value).__mro__}
    return is_grid(value) or isinstance(value, Range) or "ray.tune.search.sample" in modules
