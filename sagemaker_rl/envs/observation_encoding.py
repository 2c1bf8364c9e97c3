"""How a raw observation becomes the network's input.

`export.traceable_policy` builds the same steps into the graph.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import gymnasium
import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.gym_spaces import to_gymnasium
from sagemaker_rl.errors import UserError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.manifest import MASK_KEY
from sagemaker_rl.model.spaces import Array, Leaf

_MIN_IMAGE_SIDE = 8
_MAX_CHANNELS_FIRST = 4


class Style(Enum):
    DEFAULT = "an image, or one vector with the action mask last"
    MODEL_V2 = "a Box as it is, and anything else as one vector"
    FLAT = "one vector"
    RAW = "the observation as it is"


@dataclass(frozen=True)
class ObservationEncoding:
    agent: AgentSpaces
    style: Style
    filtered: bool = False
    has_conv_filters: bool = False

    @cached_property
    def leaves(self) -> list[Leaf]:
        return [leaf for _, leaf in spaces.leaves(self.agent.observation)]

    @cached_property
    def mask_index(self) -> int | None:
        """Which leaf is the action mask, if we are to apply one."""
        paths = [path for path, _ in spaces.leaves(self.agent.observation)]
        choices = [leaf for _, leaf in spaces.leaves(self.agent.action)]
        if (
            self.style is not Style.DEFAULT
            or (MASK_KEY,) not in paths
            or any(leaf.kind == "box" for leaf in choices)
        ):
            return None
        index = paths.index((MASK_KEY,))
        needed = sum(sum(leaf.counts) for leaf in choices)
        if self.leaves[index].size != needed:
            raise UserError(
                f"The observation's '{MASK_KEY}' has {self.leaves[index].size} entries, but there "
                f"are {needed} actions. It needs a 1 (allowed) or a 0 for each."
            )
        return index

    @property
    def mask_size(self) -> int:
        return 0 if self.mask_index is None else self.leaves[self.mask_index].size

    @cached_property
    def image_shape(self) -> tuple[int, ...] | None:
        """Height, width and channels, if the observation is one image."""
        leaf = self.leaves[0]
        if self.style is not Style.DEFAULT or len(self.leaves) > 1 or leaf.kind != "box":
            return None
        if len(leaf.shape) == 2 and (is_pixels(leaf) or self.has_conv_filters):
            shape = (*leaf.shape, 1)
        elif len(leaf.shape) == 3:
            shape = (*leaf.shape[1:], leaf.shape[0]) if self.channels_first else leaf.shape
        else:
            return None
        return shape if self.has_conv_filters or min(shape[:2]) >= _MIN_IMAGE_SIDE else None

    @property
    def channels_first(self) -> bool:
        shape = self.leaves[0].shape
        return len(shape) == 3 and shape[0] <= _MAX_CHANNELS_FIRST < shape[2]

    @cached_property
    def is_unchanged(self) -> bool:
        is_box = isinstance(self.agent.observation, Leaf) and self.agent.observation.kind == "box"
        return self.style is Style.RAW or (self.style is Style.MODEL_V2 and is_box)

    @property
    def keeps_bytes(self) -> bool:
        """Images stay bytes up to the network, which makes a replay buffer four times smaller."""
        return self.image_shape is not None and is_pixels(self.leaves[0]) and not self.filtered

    @cached_property
    def _is_vector(self) -> bool:
        space = self.agent.observation
        return isinstance(space, Leaf) and space.is_float and len(space.shape) == 1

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
        vectors = [self._vector(leaf, part) for leaf, part in zip(self.leaves, parts, strict=True)]
        if self.mask_index is not None:
            del vectors[self.mask_index]
            allowed = parts[self.mask_index].ravel() > 0
            # The last observation of an episode often allows nothing, and still goes through the
            # network.
            vectors.append((allowed | ~allowed.any()).astype(np.float32))
        return vectors[0] if len(vectors) == 1 else np.concatenate(vectors)

    def encode_batch(self, columns: Sequence[Array]) -> Array:
        """Takes an array for each leaf, with a row for each observation."""
        if self._is_vector:
            return columns[0]
        return np.array([self.encode(parts) for parts in zip(*columns, strict=True)])

    def _vector(self, leaf: Leaf, part: Array) -> Array:
        if leaf.is_float:
            return part.ravel()
        if not is_one_hot(leaf):
            return part.ravel().astype(np.float32) * np.float32(self.scale_of(leaf))
        vector = np.zeros(sum(leaf.counts), np.float32)
        choices = (part - leaf.low).ravel().astype(np.int64)
        vector[leaf.offsets + choices] = 1
        return vector


def is_one_hot(leaf: Leaf) -> bool:
    return leaf.kind in ("discrete", "multi_discrete")


def is_pixels(leaf: Leaf) -> bool:
    return leaf.kind == "box" and leaf.dtype == "uint8" and leaf.high.flat[0] == 255
