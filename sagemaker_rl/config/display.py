"""Values as they may appear in a log or a JSON file: plain, and without secrets."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from sagemaker_rl.job.secrecy.keys import entries, is_secret
from sagemaker_rl.job.secrecy.redaction import scrub
from sagemaker_rl.job.secrecy.syntax import HIDDEN


def shown(path: tuple[Any, ...], value: Any) -> Any:
    """`value` as JSON data. Objects become short descriptions that are the same in every run."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):
        value = value.item()
    if isinstance(value, Mapping):
        items = zip(value, entries(path, value), strict=True)
        return {shown((), str(key)): shown(*entry) for key, entry in items}
    if isinstance(value, list | tuple | set):
        ordered = sorted(value, key=str) if isinstance(value, set) else value
        return [shown(*entry) for entry in entries(path, ordered)]
    if is_secret(path, value):
        return HIDDEN
    if isinstance(value, str):
        return scrub(value, short_words=False)
    if value is None or isinstance(value, int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if hasattr(value, "domain_str"):
        return shown((), f"<search over {value.domain_str}>")
    name = str(getattr(value, "__name__", type(value).__name__))
    return f"<{name.strip('<>')}>"


def survives_json(key: Any, value: Any) -> bool:
    """Whether `shown` loses nothing of this entry."""
    return _survives((), {key: value})


def _survives(path: tuple[Any, ...], value: Any) -> bool:
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str) or shown((), key) != key:
                return False
    if isinstance(value, Mapping | list | tuple):
        return all(_survives(*entry) for entry in entries(path, value))
    plain = shown(path, value)
    if isinstance(value, str):
        return bool(plain == value)
    # Anything else that became text or a list is now only described.
    return not isinstance(plain, str | list)
