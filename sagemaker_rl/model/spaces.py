"""Observation and action spaces as plain data: the values they take, and their form as JSON."""

from __future__ import annotations

import itertools
import math
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from sagemaker_rl.errors import InputError

Array = np.ndarray[Any, Any]
MASK_KEY = "action_mask"


class NotFinite(InputError):
    """A value holds NaN or infinity."""


@dataclass(frozen=True, eq=False)
class Leaf:
    """One array. `low` and `high` are inclusive and have the array's shape, whatever the kind."""

    kind: str
    """box, discrete, multi_discrete or multi_binary"""
    dtype: str
    low: Array
    high: Array
    origin: Array | None = None
    """What is subtracted before values become float32, which could not hold their changes."""

    @cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.low.shape)

    @cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def is_float(self) -> bool:
        return self.dtype.startswith("float")

    @cached_property
    def graph_dtype(self) -> np.dtype[Any]:
        """The type that the ONNX graph takes for it."""
        if self.is_float:
            return np.dtype(np.float32 if self.origin is None else np.float64)
        return np.dtype(np.uint8 if self.kind == "box" and self.dtype == "uint8" else np.int64)

    @cached_property
    def counts(self) -> list[int]:
        """How many values each element can take, for the kinds other than box."""
        return [int(count) for count in (self.high - self.low + 1).ravel()]

    @cached_property
    def offsets(self) -> Array:
        """Where each element's values begin in a one-hot vector or a row of logits."""
        return np.cumsum([0, *self.counts[:-1]])

    def read(self, value: Any, name: str, batch: int | None = None) -> Array:
        """`value` as a new, checked array of `graph_dtype`: one item, or `batch` of them."""
        array = self.as_array(value, name, batch)
        if self.is_float and is_moderate(array):
            return array.astype(self.graph_dtype)
        narrow = array
        if self.is_float:
            with np.errstate(over="ignore"):
                narrow = array.astype(np.float32)
        if narrow.dtype.kind == "f" and not np.isfinite(narrow).all():
            index = np.argwhere(~np.isfinite(narrow))[0].tolist()
            is_nan = np.isnan(narrow[tuple(index)])
            what = "NaN" if is_nan else "infinity (or a number too large for float32)"
            where = f" at index {index}" if index else ""
            raise NotFinite(f"{name} holds {what}{where}; it must be finite.")
        if not self.is_float:
            self._check_whole_numbers(array, name)
        return array.astype(self.graph_dtype)

    def as_array(self, value: Any, name: str, batch: int | None = None) -> Array:
        """Numbers of the right shape, in the type that they came in."""
        shape = self.shape if batch is None else (batch, *self.shape)
        try:
            array = np.asarray(value)
        except ValueError:
            raise InputError(
                f"{name} has rows of uneven length; expected shape {self.shape}."
            ) from None
        if array.dtype.kind not in "fiub":
            raise InputError(
                f"{name} must be numbers of shape {self.shape}, not {reprlib.repr(value)}."
            )
        if array.shape != shape:
            given = array.shape if batch is None else array.shape[1:]
            if self.size != 1 or len(given) > 1 or array.size != math.prod(shape):
                raise InputError(f"{name} has shape {given}, but its space has shape {self.shape}.")
            array = array.reshape(shape)
        return array

    def would_lose_fractions(self, array: Array) -> bool:
        """For a leaf of whole numbers. An image from 0 to 255 loses nothing that matters."""
        if array.dtype.kind != "f" or not np.isfinite(array).all() or not (array % 1).any():
            return False
        if self.dtype != "uint8" or len(self.shape) < 2:
            return True
        images = array.reshape(-1, self.size)
        return bool(((images % 1).any(axis=1) & (images.max(axis=1) <= 1)).any())

    def _check_whole_numbers(self, array: Array, name: str) -> None:
        if self.kind == "box":
            # Envs often leave a Box's bounds, and the network copes. Only the type's own range is a
            # must.
            if array.dtype == self.graph_dtype:
                return
            if self.would_lose_fractions(array):
                raise InputError(
                    f"{name} holds {array[array % 1 != 0].flat[0]}, but its space has the type "
                    f"{self.dtype}. Give whole numbers, or train with a space of float32."
                )
            limits = np.iinfo(self.graph_dtype)
            low = limits.min
            high = limits.max
            wrong = (array < limits.min) | (array > limits.max)
        else:
            low = _compact(self.low)
            high = _compact(self.high)
            wrong = (array < self.low) | (array > self.high) | (array % 1 != 0)
        if wrong.any():
            raise InputError(
                f"{name} holds {array[wrong].flat[0]}; expected whole numbers from {low} to {high}."
            )

    @cached_property
    def bounds_to_watch(self) -> tuple[Array, Array] | None:
        """Those that a value which `read` takes can still be outside, in the type that it gives."""
        limits = np.finfo(self.graph_dtype) if self.is_float else np.iinfo(self.graph_dtype)
        low = np.maximum(self.low, limits.min)
        high = np.minimum(self.high, limits.max)
        if self.kind != "box" or ((low == limits.min).all() and (high == limits.max).all()):
            return None
        dtype = self.graph_dtype if self.is_float else np.float64
        return low.astype(dtype), high.astype(dtype)

    def to_python(self, array: Array) -> Any:
        """One value as an env takes it."""
        return int(array) if self.kind == "discrete" else np.asarray(array, self.dtype)

    def example(self) -> Array:
        # A MultiBinary may be an action mask, and ones allow every action.
        fill = 1 if self.kind == "multi_binary" else 0
        inside = np.clip(np.full(self.shape, fill), self.low, self.high)
        if self.origin is not None:
            inside = np.where(self.origin, self.origin, inside)
        return np.asarray(inside, self.graph_dtype)

    def to_json(self) -> dict[str, Any]:
        bounds = {"low": _compact(self.low), "high": _compact(self.high)}
        if self.origin is not None:
            bounds["origin"] = _compact(self.origin)
        return {"type": self.kind, "shape": list(self.shape), "dtype": self.dtype, **bounds}


@dataclass(frozen=True, eq=False)
class Composite:
    kind: str
    """dict (with keys in sorted order) or tuple"""
    children: tuple[tuple[Any, Space], ...]
    mask_source: str | None = None
    """Where the env gives `action_mask`, if that is no part of its own observation."""

    def to_json(self) -> dict[str, Any]:
        return {
            "type": self.kind,
            "spaces": [{"key": key, **child.to_json()} for key, child in self.children],
            **({"mask_source": self.mask_source} if self.mask_source else {}),
        }


Space = Leaf | Composite


def is_moderate(array: Array) -> bool:
    """True only if all values are finite in float32.

    It takes a fraction of the time of `np.isfinite(...).all()`.
    """
    return array.dtype.kind != "f" or float(np.vdot(array, array)) < 1e76


def space_from_json(document: Mapping[str, Any]) -> Space:
    if document["type"] in ("dict", "tuple"):
        children = tuple((item["key"], space_from_json(item)) for item in document["spaces"])
        return Composite(document["type"], children, document.get("mask_source"))
    arrays = {
        key: np.broadcast_to(np.array(document[key], np.float64), document["shape"])
        for key in ("low", "high", "origin")
        if key in document
    }
    return Leaf(document["type"], document["dtype"], **arrays)


def dictionary(children: Mapping[Any, Space], mask_source: str | None = None) -> Composite:
    keys = sorted(children, key=lambda key: (isinstance(key, str), key))
    return Composite("dict", tuple((key, children[key]) for key in keys), mask_source)


def with_leaves(space: Space, by_index: Mapping[int, Leaf]) -> Space:
    """With these in the place of some of its leaves."""
    indices = itertools.count()

    def build(node: Space) -> Space:
        if isinstance(node, Leaf):
            return by_index.get(next(indices), node)
        return replace(node, children=tuple((key, build(child)) for key, child in node.children))

    return build(space)


def leaves(space: Space, path: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], Leaf]]:
    if isinstance(space, Leaf):
        return [(path, space)]
    return [leaf for key, child in space.children for leaf in leaves(child, (*path, key))]


def split(space: Space, value: Any, name: str) -> list[tuple[Leaf, Any, str]]:
    """Each leaf of `space` with its part of `value` and a name for messages."""
    if isinstance(space, Leaf):
        return [(space, value, name)]
    keys = [key for key, _ in space.children]
    if space.mask_source and not (isinstance(value, Mapping) and MASK_KEY in value):
        raise InputError(
            f"{name} has no action mask, and the policy was trained with the one from the env's "
            f"`{space.mask_source}`. Pass it to `act` as `{MASK_KEY}`, or send "
            f'{{"observations": ..., "{MASK_KEY}": ...}}.'
        )
    if space.kind == "tuple":
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(value, list | tuple) or len(value) != len(keys):
            raise InputError(
                f"{name} must be a tuple of {len(keys)} parts, not {reprlib.repr(value)}."
            )
        parts = list(value)
    else:
        if not isinstance(value, Mapping):
            raise InputError(
                f"{name} must be a dictionary with the keys {keys}, not {reprlib.repr(value)}."
            )
        # JSON turns every key into text.
        given = {str(key): part for key, part in value.items()}
        if given.keys() != {str(key) for key in keys}:
            raise InputError(
                f"{name} has the keys {reprlib.repr(list(value))}, but its space has the keys "
                f"{keys}."
            )
        parts = [given[str(key)] for key in keys]
    found = []
    for (key, child), part in zip(space.children, parts, strict=True):
        found += split(child, part, f"{name}[{key!r}]")
    return found


def read(space: Space, value: Any, name: str = "The observation") -> list[Array]:
    if isinstance(space, Leaf):
        return [space.read(value, name)]
    return [leaf.read(part, part_name) for leaf, part, part_name in split(space, value, name)]


def join(space: Space, parts: Sequence[Any]) -> Any:
    """The inverse of `split`."""

    def build(node: Space, remaining: Iterator[Any]) -> Any:
        if isinstance(node, Leaf):
            return next(remaining)
        built = {key: build(child, remaining) for key, child in node.children}
        return built if node.kind == "dict" else tuple(built.values())

    return build(space, iter(parts))


def example(space: Space) -> Any:
    return join(space, [leaf.example() for _, leaf in leaves(space)])


def tensor_names(space: Space, stem: str) -> list[str]:
    """`stem`, or `<stem>_<key>` for each leaf, in characters that TensorFlow accepts."""
    names: list[str] = []
    for path, _ in leaves(space):
        name = re.sub(r"\W", "_", "_".join([stem, *map(str, path)]), flags=re.ASCII)
        while name.lower() in map(str.lower, names):
            name += "_"
        names.append(name)
    return names


def summary(space: Space) -> str:
    """What must agree for a network to fit a space. A Box's bounds need not."""
    if isinstance(space, Composite):
        children = ", ".join(f"{key}: {summary(child)}" for key, child in space.children)
        return f"{space.kind}({children})"
    return f"box{list(space.shape)}" if space.kind == "box" else f"{space.kind}{space.counts}"


def _compact(bound: Array) -> Any:
    """One number where all are the same. JSON has no infinity, so that is written as text."""

    def plain(number: float) -> Any:
        if not math.isfinite(number):
            return str(number)
        return int(number) if number == int(number) and abs(number) < 2**53 else number

    if bound.size and (bound == bound.flat[0]).all():
        return plain(float(bound.flat[0]))
    numbers = [plain(float(number)) for number in bound.flat]
    return np.array(numbers, object).reshape(bound.shape).tolist()
