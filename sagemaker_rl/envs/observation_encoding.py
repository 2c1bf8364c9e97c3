"""How a raw observation becomes the network's input.

`export.traceable_policy` builds the same steps into the graph.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.gym_spaces import to_gymnasium
from sagemaker_rl.envs.preprocess import is_channels_first
from sagemaker_rl.errors import UserError
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.spaces import Array, Leaf, Space

_MIN_IMAGE_SIDE = 8


class Style(Enum):
    DEFAULT = "an image, or one vector with the action mask last"
    MODEL_V2 = "a Box as it is, and anything else as one vector"
    FLAT = "one vector"
    RAW = "the observation as it is"


@dataclass(frozen=True)
class Image:
    shape: tuple[int, ...]
    """Height, width and channels."""
    channels_first: bool
    """How the env gives it."""


@dataclass(frozen=True)
class Slot:
    """Where a leaf lies in the encoded observation, and the form in which an encoder gets it."""

    shape: tuple[int, ...]
    bounds: tuple[Any, Any]
    is_pixels: bool
    image: Image | None
    columns: slice
    bytes: slice
    """Its place if the observation is packed into bytes."""


@dataclass(frozen=True)
class ObservationEncoding:
    agent: AgentSpaces
    style: Style
    filtered: bool = False
    has_conv_filters: bool = False
    has_encoder: bool = False
    """Whether the network takes the leaves apart again."""
    applies_mask: bool = True

    @cached_property
    def leaves(self) -> list[Leaf]:
        return [leaf for _, leaf in spaces.leaves(self.agent.observation)]

    @cached_property
    def mask_path(self) -> masks.Path | None:
        """Where the action mask is, if we are to apply one."""
        if self.style is not Style.DEFAULT or not self.applies_mask:
            return None
        return masks.find(self.agent.observation, self.agent.action)

    @cached_property
    def mask_index(self) -> int | None:
        """Which leaf that is."""
        paths = [path for path, _ in spaces.leaves(self.agent.observation)]
        return paths.index(self.mask_path) if self.mask_path else None

    @property
    def mask_size(self) -> int:
        return 0 if self.mask_index is None else self.leaves[self.mask_index].size

    @cached_property
    def image_shape(self) -> tuple[int, ...] | None:
        """Height, width and channels, if the observation is one image."""
        if self.style is not Style.DEFAULT or len(self.leaves) > 1:
            return None
        image = self._as_image(self.leaves[0])
        return image.shape if image else None

    @property
    def channels_first(self) -> bool:
        return is_channels_first(self.leaves[0].shape)

    @property
    def has_nested_images(self) -> bool:
        return len(self.leaves) > 1 and any(slot.image for slot in self.slots)

    @cached_property
    def slots(self) -> list[Slot]:
        """For each leaf but the mask."""
        slots = []
        column = byte = 0
        for index, leaf in enumerate(self.leaves):
            if index == self.mask_index:
                continue
            shape = (sum(leaf.counts),) if is_one_hot(leaf) else leaf.shape or (1,)
            size = math.prod(shape)
            size_in_bytes = size if is_pixels(leaf) else 4 * size
            slots.append(
                Slot(
                    shape=shape,
                    bounds=self._encoded_bounds(leaf, shape),
                    is_pixels=is_pixels(leaf),
                    image=self._as_image(leaf),
                    columns=slice(column, column + size),
                    bytes=slice(byte, byte + size_in_bytes),
                )
            )
            column += size
            byte += size_in_bytes
        return slots

    @cached_property
    def without_mask(self) -> Space:
        space = self.agent.observation
        return masks.space_without(space, self.mask_path) if self.mask_path else space

    @cached_property
    def is_unchanged(self) -> bool:
        is_box = isinstance(self.agent.observation, Leaf) and self.agent.observation.kind == "box"
        return self.style is Style.RAW or (self.style is Style.MODEL_V2 and is_box)

    @cached_property
    def keeps_bytes(self) -> bool:
        """Images stay bytes up to the network, which makes a replay buffer four times smaller."""
        if self.filtered:
            return False
        if self.image_shape:
            return is_pixels(self.leaves[0])
        return self.has_encoder and any(slot.is_pixels and slot.image for slot in self.slots)

    @cached_property
    def _is_vector(self) -> bool:
        space = self.agent.observation
        is_floats = isinstance(space, Leaf) and space.is_float and len(space.shape) == 1
        return is_floats and not self.has_origins

    @cached_property
    def has_origins(self) -> bool:
        return any(leaf.origin is not None for leaf in self.leaves)

    def scale_of(self, leaf: Leaf) -> float:
        return 1 / 255 if self.style is Style.DEFAULT and is_pixels(leaf) else 1.0

    @cached_property
    def space(self) -> gymnasium.Space[Any]:
        if self.is_unchanged and not self.filtered:
            return to_gymnasium(self.agent.observation)
        encoded = self.encode([leaf.example() for leaf in self.leaves])
        if not isinstance(encoded, np.ndarray):
            raise UserError(
                "With a custom RLModule, `observation_filter` needs a Box observation space."
            )
        if self.keeps_bytes:
            return gymnasium.spaces.Box(0, 255, encoded.shape, np.uint8)
        return gymnasium.spaces.Box(-np.inf, np.inf, encoded.shape, np.float32)

    def encode(self, parts: Sequence[Array]) -> Any:
        """Takes what `spaces.read` returns."""
        if self._is_vector:
            return parts[0]
        if self.has_origins:
            parts = [
                _from_origin(leaf, part) for leaf, part in zip(self.leaves, parts, strict=True)
            ]
        if self.is_unchanged:
            if self.filtered:
                parts = [part.astype(np.float32) for part in parts]
            return spaces.join(self.agent.observation, parts)
        if self.image_shape:
            if self.channels_first:
                image = parts[0].transpose(1, 2, 0)
            else:
                image = parts[0].reshape(self.image_shape)
            if self.keeps_bytes:
                return image
            return image.astype(np.float32) * np.float32(self.scale_of(self.leaves[0]))
        vector_of = self._bytes if self.keeps_bytes else self._vector
        vectors = [vector_of(leaf, part) for leaf, part in zip(self.leaves, parts, strict=True)]
        if self.mask_index is not None:
            del vectors[self.mask_index]
            allowed = parts[self.mask_index].ravel() > 0
            # The last observation of an episode often allows nothing, and still goes through the
            # network.
            vectors.append(
                (allowed | ~allowed.any()).astype(np.uint8 if self.keeps_bytes else np.float32)
            )
        return vectors[0] if len(vectors) == 1 else np.concatenate(vectors)

    def encode_batch(self, columns: Sequence[Array]) -> Array:
        """Takes an array for each leaf, with a row for each observation."""
        if self._is_vector:
            return columns[0]
        return np.array([self.encode(parts) for parts in zip(*columns, strict=True)])

    def decode_batch(self, encoded: Any) -> list[Array]:
        """The inverse of `encode_batch`."""
        if self.is_unchanged:
            columns = [part for _, part, _ in spaces.split(self.agent.observation, encoded, "")]
        elif self.image_shape:
            image = encoded.transpose(0, 3, 1, 2) if self.channels_first else encoded
            columns = [image if self.keeps_bytes else image / self.scale_of(self.leaves[0])]
        else:
            leaves = [leaf for index, leaf in enumerate(self.leaves) if index != self.mask_index]
            pairs = zip(leaves, self.slots, strict=True)
            columns = [self._decoded(leaf, slot, encoded) for leaf, slot in pairs]
            if self.mask_index is not None:
                columns.insert(self.mask_index, encoded[:, -self.mask_size :])
        return [_as_given(leaf, column) for leaf, column in zip(self.leaves, columns, strict=True)]

    def place_of(self, key: str) -> slice:
        """Where an entry of a Dict lies in an encoded observation."""
        _, slot = self._entries[key,]
        return slot.bytes if self.keeps_bytes else slot.columns

    def decode_entry(self, key: str, encoded: Array) -> Array:
        """That entry of a batch, in the env's own type."""
        leaf, slot = self._entries[key,]
        return _as_given(leaf, self._decoded(leaf, slot, encoded)).astype(leaf.dtype)

    @cached_property
    def _entries(self) -> dict[tuple[Any, ...], tuple[Leaf, Slot]]:
        pairs = zip(spaces.leaves(self.without_mask), self.slots, strict=True)
        return {path: (leaf, slot) for (path, leaf), slot in pairs}

    def _decoded(self, leaf: Leaf, slot: Slot, encoded: Array) -> Array:
        if self.keeps_bytes and slot.is_pixels:
            return encoded[:, slot.bytes]
        if self.keeps_bytes:
            vectors = encoded[:, slot.bytes].copy().view(np.float32)
        else:
            vectors = encoded[:, slot.columns]
        if not is_one_hot(leaf):
            return vectors / self.scale_of(leaf)
        choices = vectors.nonzero()[1].reshape(len(vectors), -1) - leaf.offsets
        values: Array = choices + leaf.low.ravel()
        return values

    def _as_image(self, leaf: Leaf) -> Image | None:
        if leaf.kind != "box":
            return None
        channels_first = is_channels_first(leaf.shape)
        if len(leaf.shape) == 2 and (is_pixels(leaf) or self.has_conv_filters):
            shape = (*leaf.shape, 1)
        elif len(leaf.shape) == 3:
            shape = (*leaf.shape[1:], leaf.shape[0]) if channels_first else leaf.shape
        else:
            return None
        is_large_enough = self.has_conv_filters or min(shape[:2]) >= _MIN_IMAGE_SIDE
        return Image(shape, channels_first) if is_large_enough else None

    def _encoded_bounds(self, leaf: Leaf, shape: tuple[int, ...]) -> tuple[Any, Any]:
        if self.filtered or leaf.origin is not None:
            return -np.inf, np.inf
        if is_one_hot(leaf) or is_pixels(leaf):
            return 0.0, 1.0
        with np.errstate(over="ignore"):
            low, high = (bound.astype(np.float32).reshape(shape) for bound in (leaf.low, leaf.high))
        return low, high

    def _bytes(self, leaf: Leaf, part: Array) -> Array:
        """Beside an image, other values travel as the bytes of their floats."""
        return part.ravel() if is_pixels(leaf) else self._vector(leaf, part).view(np.uint8)

    def _vector(self, leaf: Leaf, part: Array) -> Array:
        if leaf.is_float:
            return part.ravel()
        if not is_one_hot(leaf):
            return part.ravel().astype(np.float32) * np.float32(self.scale_of(leaf))
        vector = np.zeros(sum(leaf.counts), np.float32)
        choices = (part - leaf.low).ravel().astype(np.int64)
        vector[leaf.offsets + choices] = 1
        return vector


def _from_origin(leaf: Leaf, part: Array) -> Array:
    if leaf.origin is None:
        return part
    return np.asarray(part - leaf.origin.astype(leaf.graph_dtype), np.float32)


def _as_given(leaf: Leaf, column: Array) -> Array:
    whole = column if leaf.is_float else column.round()
    values = whole.astype(leaf.graph_dtype).reshape(-1, *leaf.shape)
    return values if leaf.origin is None else values + leaf.origin.astype(leaf.graph_dtype)


def is_one_hot(leaf: Leaf) -> bool:
    return leaf.kind in ("discrete", "multi_discrete")


def is_pixels(leaf: Leaf) -> bool:
    return leaf.kind == "box" and leaf.dtype == "uint8" and leaf.high.flat[0] == 255
