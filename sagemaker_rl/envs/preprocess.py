"""The steps of `preprocess`. Training runs them with NumPy, and the graph traces the same code.

Bytes go through sums of whole numbers, so that both give exactly the same pixels.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sagemaker_rl.errors import SettingError
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.spaces import Array, Leaf, Space

_LUMA = np.array([77, 150, 29, 0], np.float32)
"""ITU-R BT.601 in 256ths, and none for an alpha channel."""
_MIN_IMAGE_SIDE = 8
_MAX_CHANNELS_FIRST = 4
_UNBOUNDED = 1e30
_MAX_VALUES = 2**24


@dataclass(frozen=True)
class Steps:
    """They run in this order."""

    grey: bool = False
    resize: Sequence[int] | None = None
    """Height and width."""
    scale: bool = False
    frame_stack: int = 1
    scales_bytes: bool = False
    """Our own networks scale bytes themselves, which keeps replay four times smaller."""


class ArrayLibrary(NamedTuple):
    constant: Callable[[Array], Any]
    cast: Callable[[Any, np.dtype[Any]], Any]
    floor: Callable[[Any], Any]
    permute: Callable[[Any, tuple[int, ...]], Any]
    concatenate: Callable[[Sequence[Any], int], Any]


NUMPY = ArrayLibrary(
    np.asarray, lambda array, dtype: array.astype(dtype), np.floor, np.transpose, np.concatenate
)
_FLOAT = np.dtype(np.float32)


def is_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[0] <= _MAX_CHANNELS_FIRST < shape[2]


class LeafSteps:
    """What becomes of one Box. Arrays have the batch first."""

    def __init__(self, raw: Leaf, steps: Steps, is_stacked: bool) -> None:
        self.raw = raw
        self._shape = _image_shape(raw) or raw.shape or (1,)
        self._is_image = _image_shape(raw) is not None
        self._is_greyed = self._is_image and steps.grey and self._shape[2] in (3, 4)
        self._resize = steps.resize if self._is_image else None
        self._is_bytes = raw.dtype == "uint8"
        is_bounded = bool((np.abs([raw.low, raw.high]) < _UNBOUNDED).all())
        is_left_to_network = self._is_bytes and raw.high.flat[0] == 255 and not steps.scales_bytes
        self._is_scaled = steps.scale and is_bounded and not is_left_to_network
        self.frames = steps.frame_stack if is_stacked else 1
        self.is_needed = self._is_greyed or self._resize or self._is_scaled or self.frames > 1

    @functools.cached_property
    def leaf(self) -> Leaf:
        """What the network is built for."""
        *sides, depth = self._shape
        sides = list(self._resize or sides)
        shape = (*sides, (1 if self._is_greyed else depth) * self.frames)
        if math.prod(shape) > _MAX_VALUES:
            raise SettingError(
                f"`preprocess` would give observations of the shape {shape}, and the limit is "
                f"{_MAX_VALUES:,} values. Lower `resize` or `frame_stack`.",
                "preprocess",
            )
        low, high = (0, 1) if self._is_scaled else (self.raw.low.min(), self.raw.high.max())
        low, high = (min(low, 0), max(high, 0)) if self.frames > 1 else (low, high)
        dtype = "uint8" if self._is_bytes and not self._is_scaled else "float32"
        return Leaf("box", dtype, np.full(shape, low, float), np.full(shape, high, float))

    @property
    def past_shape(self) -> tuple[int, ...]:
        """Of the frames before the newest, which are zeros at an episode's start."""
        *sides, depth = self.leaf.shape
        return (*sides, depth - depth // self.frames)

    def past_of(self, stack: Any) -> Any:
        """What the next stack keeps of this one."""
        return stack[..., self.leaf.shape[-1] // self.frames :]

    def apply(self, batch: Any, past: Any, library: ArrayLibrary = NUMPY) -> Any:
        frame = self._frame(batch, library)
        if self.frames == 1:
            return frame
        return library.concatenate([library.cast(past, self.leaf.graph_dtype), frame], -1)

    def _frame(self, batch: Any, library: ArrayLibrary) -> Any:
        if self._is_image and is_channels_first(self.raw.shape):
            batch = library.permute(batch, (0, 2, 3, 1))
        batch = batch.reshape(-1, *self._shape)
        if not (self._is_greyed or self._resize or self._is_scaled):
            return library.cast(batch, self.leaf.graph_dtype)
        values = library.cast(batch, _FLOAT)
        if self._is_greyed:
            height, width, depth = self._shape
            sums = values.reshape(-1, depth) @ library.constant(_LUMA[:depth, np.newaxis])
            values = self._mean(sums, 256, library).reshape(-1, height, width, 1)
        if self._resize:
            values = self._resized(values, library)
        if self._is_scaled:
            low, span = self._range
            values = (values - library.constant(low)) / library.constant(span)
        return library.cast(values, self.leaf.graph_dtype)

    def _resized(self, images: Any, library: ArrayLibrary) -> Any:
        """Each new pixel is the mean of the area that it covers."""
        assert self._resize
        height, width, _ = self._shape
        rows = library.constant(_overlaps(height, self._resize[0]))
        columns = library.constant(_overlaps(width, self._resize[1]).T)
        planes = library.permute(images, (0, 3, 1, 2))
        planes = self._mean(rows @ planes, height, library)
        planes = self._mean(planes @ columns, width, library)
        return library.permute(planes, (0, 2, 3, 1))

    def _mean(self, sums: Any, weight: int, library: ArrayLibrary) -> Any:
        if not self._is_bytes:
            return sums / weight
        # The extra half keeps it clear of a tie, which libraries might round in different ways.
        return library.floor((sums + (weight // 2 + 0.5)) / weight)

    @functools.cached_property
    def _range(self) -> tuple[Array, Array]:
        """The lowest value and the span: one for a whole image, or else one for each value."""
        low, high = self.raw.low, self.raw.high
        if self._is_image:
            low, high = low.min(), high.max()
        return np.asarray(low, np.float32), np.where(high > low, high - low, 1).astype(np.float32)


class Preprocessor:
    """The steps for the leaves of one observation space."""

    def __init__(self, steps: Steps, space: Space) -> None:
        self.steps = steps
        boxes = {
            index: leaf
            for index, (path, leaf) in enumerate(spaces.leaves(space))
            if leaf.kind == "box" and not set(path) & {*masks.MASK_KEYS}
        }
        images = [index for index, leaf in boxes.items() if _image_shape(leaf)]
        if not boxes or ((steps.grey or steps.resize) and not images):
            needed = "an image" if boxes else "a Box"
            raise SettingError(
                f"`preprocess` needs {needed}, and the observation is {spaces.summary(space)}. "
                "Leave its steps out.",
                "preprocess",
            )
        every = {
            index: LeafSteps(leaf, steps, is_stacked=index in (images or boxes))
            for index, leaf in boxes.items()
        }
        self.by_leaf = {index: own for index, own in every.items() if own.is_needed}

    @property
    def stacks(self) -> dict[int, LeafSteps]:
        return {index: own for index, own in self.by_leaf.items() if own.frames > 1}

    def prepared_space(self, raw: Space) -> Space:
        return spaces.with_leaves(raw, {index: own.leaf for index, own in self.by_leaf.items()})

    def raw_space(self, prepared: Space) -> Space:
        return spaces.with_leaves(prepared, {index: own.raw for index, own in self.by_leaf.items()})

    def apply(
        self, columns: Sequence[Any], before: Mapping[int, Array] | Sequence[Array] | None
    ) -> list[Any]:
        """Takes a batch for each leaf, and what it gave a step before. Others pass untouched."""
        prepared = list(columns)
        for index, own in self.by_leaf.items():
            past = None
            if own.frames > 1:
                shape = (len(columns[index]), *own.past_shape)
                past = np.zeros(shape, np.uint8) if before is None else own.past_of(before[index])
            prepared[index] = own.apply(columns[index], past)
        return prepared


def _image_shape(leaf: Leaf) -> tuple[int, ...] | None:
    """Height, width and channels."""
    shape = leaf.shape
    if len(shape) == 2 and min(shape) >= _MIN_IMAGE_SIDE:
        return (*shape, 1)
    if len(shape) != 3:
        return None
    return (*shape[1:], shape[0]) if is_channels_first(shape) else shape


@functools.cache
def _overlaps(old: int, new: int) -> Array:
    """How much of each old pixel lies in each new one. A row adds up to `old`."""
    old_edges = np.arange(old + 1) * new
    new_edges = np.arange(new + 1)[:, np.newaxis] * old
    lengths = np.minimum(old_edges[1:], new_edges[1:]) - np.maximum(old_edges[:-1], new_edges[:-1])
    overlaps: Array = lengths.clip(min=0).astype(np.float32)
    return overlaps
