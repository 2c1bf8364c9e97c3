"""Finds what has changed in the plain data of some objects, and makes the same change in others."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import json
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from sagemaker_rl.job.secrecy.redaction import scrub_data
from sagemaker_rl.job.secrecy.syntax import HIDDEN

_MOST_VALUES = 10_000
"""In one attribute. A larger one is data, and not a state."""
_DEPTH = 4
_MOST_KEYS_TO_ENTER = 100
_CONTAINERS = {kind.__name__: kind for kind in (list, tuple, set, dict)}
_DELETED = '{"deleted": true}'

Path = tuple[str | int, ...]
Values = dict[Path, str | None]
"""As JSON text. None stands for a value that JSON cannot hold."""


def values_in(parts: dict[Any, Any], path: Path = ()) -> Values:
    """Dictionaries and the user's objects are entered, so that a change is as small as can be."""
    values: Values = {}
    for key, value in list(parts.items()):
        own = (*path, key)
        kind: type = type(value)
        inner = getattr(value, "__dict__", value) if _is_users(kind) else value
        enters = (
            isinstance(inner, dict)
            and (not path or (len(own) <= _DEPTH and len(inner) <= _MOST_KEYS_TO_ENTER))
            and all(type(name) in (str, int) for name in inner)
        )
        values[own] = None
        with contextlib.suppress(TypeError, RecursionError):
            shell = {} if enters and isinstance(value, dict) else value
            values[own] = json.dumps(_encoded(shell, itertools.count()))
        if enters:
            values |= values_in(inner, own)
    return values


def changes_between(before: Values, after: Values) -> Values:
    gone: Values = {
        path: _DELETED
        for path in before
        if path not in after and before.get(path[:-1]) == after.get(path[:-1])
    }
    return gone | {path: text for path, text in after.items() if before.get(path) != text}


def stored(changes: Values) -> list[Any]:
    """As JSON data, without any value that holds a secret."""
    pairs = [[list(path), json.loads(text)] for path, text in changes.items() if text]
    return [[path, value] for path, value in pairs if not _holds_secret(path, value)]


def apply(changes: list[Any], parts: dict[Any, Any]) -> None:
    """Takes what `stored` gave. It leaves out what belongs in an object that is not there."""
    for (*way, key), value in changes:
        owner: Any = parts
        for name in way:
            owner = owner.get(name)
            owner = owner if isinstance(owner, dict) else getattr(owner, "__dict__", {})
        if value == json.loads(_DELETED):
            owner.pop(key, None)
        elif isinstance(new := _decoded(value), dict) and isinstance(owner.get(key), dict):
            owner[key].clear()  # It may be a `Counter`, say.
            owner[key].update(new)
        else:
            owner[key] = new


def _holds_secret(path: list[Any], value: Any) -> bool:
    """Only the decoded value has its keys, and only the encoded one shows what a set holds."""
    named = scrub_data(_decoded(value), tuple(path)) if value != json.loads(_DELETED) else None
    return HIDDEN in repr([named, scrub_data([path, value])])


def _decoded(value: Any) -> Any:
    if not isinstance(value, dict) or "items" not in value:
        return value
    if value["type"] == "array":
        return np.array(value["items"], value["dtype"]).reshape(value["shape"])
    items = map(_decoded, value["items"])
    if value["type"] == "deque":
        return collections.deque(items, value["maxlen"])
    return _CONTAINERS[value["type"]](items)


def _encoded(value: Any, count: Iterator[int]) -> Any:
    if next(count) > _MOST_VALUES:
        raise TypeError
    value = value.item() if isinstance(value, np.generic) else value
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        if (
            next(itertools.islice(count, min(value.size, _MOST_VALUES + 1), None))
            > _MOST_VALUES + 1
        ):
            raise TypeError
        layout = {"dtype": value.dtype.name, "shape": value.shape}
        return {"type": "array", **layout, "items": value.ravel().tolist()}
    name = "dict" if isinstance(value, dict) else type(value).__name__
    if name not in (*_CONTAINERS, "deque"):
        raise TypeError
    items = [_encoded(item, count) for item in (value.items() if name == "dict" else value)]
    return {"type": name, **({"maxlen": value.maxlen} if name == "deque" else {}), "items": items}


@functools.cache
def _is_users(kind: type) -> bool:
    """A library's object, such as a client or a logger, must not get another process's state."""
    package = kind.__module__.partition(".")[0]
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    is_library = package in (*sys.stdlib_module_names, "sagemaker_rl") or "-packages" in file
    return not issubclass(kind, dict) and (package == "__main__" or not is_library)
