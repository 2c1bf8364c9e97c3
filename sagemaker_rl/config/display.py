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
        return [
            shown(*entry)
            for entry in entries(path, sorted(value, key=str) if isinstance(value, set) else value)
        ]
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
    return f"<{str(getattr(value, '__name__', type(value).__name__)).strip('<>')}>"


def survives_json(key: Any, value: Any) -> bool:
    """Whether `shown` loses nothing of this entry."""
    return _survives((), {key: value})


def _survives(path: tuple[Any, ...], value: Any) -> bool:
    if isinstance(value, Mapping) and not all(
        isinstance(key, str) and shown((), key) == key for key in value
    ):
        return False
    if isinstance(value, Mapping | list | tuple):
        return all(_survives(*entry) for entry in entries(path, value))
    plain = shown(path, value)
    return plain == value if isinstance(value, str) else not isinstance(plain, str | list)
