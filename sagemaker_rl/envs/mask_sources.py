"""Reads an action mask that is no part of the observation."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from sagemaker_rl.errors import SettingError, UserError
from sagemaker_rl.model import masks
from sagemaker_rl.model.spaces import Array

METHOD = "action_masks()"
INFO = "info"
_METHOD_NAME = "action_masks"


def method_of(layers: Iterable[Any]) -> Callable[[], Any] | None:
    """The outermost one. That of Gymnasium's vector envs asks each copy."""
    for layer in layers:
        if callable(method := getattr(layer, _METHOD_NAME, None)):
            return method
        if hasattr(layer, "num_envs") and hasattr(layer, "call"):
            if all(layer.call("has_wrapper_attr", _METHOD_NAME)):
                return lambda vector=layer: vector.call(_METHOD_NAME)  # type: ignore[misc]
    return None


def required_method(layers: Iterable[Any]) -> Callable[[], Any]:
    if method := method_of(layers):
        return method
    raise UserError(
        f"The policy takes its action mask from the env's `{METHOD}`, and this env has no such "
        "method. Give the env that it was trained in."
    )


def unapplied(reason: str) -> SettingError:
    return SettingError(
        f"The env's action mask cannot be applied. {reason} To train without it, set "
        "`use_action_mask` to false.",
        "use_action_mask",
    )


def in_info(info: Any) -> Any:
    """None if there is none."""
    if not isinstance(info, Mapping):
        return None
    return next((info[key] for key in masks.MASK_KEYS if info.get(key) is not None), None)


def checked(mask: Any, size: int, source: str) -> Array:
    """An env that gives none allows every action."""
    if mask is None:
        return np.ones(size, np.int8)
    flat = masks.flat(mask)
    if flat.dtype != np.int8 or flat.size != size:
        raise UserError(
            f"The action mask from the env's `{source}` is {mask!r:.80}, and there are {size} "
            "actions. It needs a 1 (allowed) or a 0 for each."
        )
    return flat


def checked_rows(rows: Any, count: int, size: int, source: str) -> Array:
    """For the copies of a vector env."""
    if isinstance(rows, np.ndarray) and rows.dtype != object and rows.shape == (count, size):
        return (rows > 0).astype(np.int8)
    return np.stack(
        [checked(row, size, source) for row in ([None] * count if rows is None else rows)]
    )
