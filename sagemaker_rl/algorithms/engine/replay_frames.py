"""A replay buffer for images that are stacks of frames. It holds each frame once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from sagemaker_rl.algorithms.engine.replay import NONE, ArrayReplay, resized
from sagemaker_rl.experience.batch import Array, Experience

FORMAT_VERSION = 2
_FRAME_CHANNELS = (1, 3)


def frame_channels(before: Array, after: Array) -> int:
    """How many channels each stack drops to become the next, or 0 if they are no stacks."""
    if before.ndim != 4 or before.dtype != np.uint8:
        return 0
    depth = before.shape[-1]
    sizes = [size for size in _FRAME_CHANNELS if depth > size and depth % size == 0]
    return next((size for size in sizes if _continues(before, after, size).mean() > 0.5), 0)


def _continues(before: Array, after: Array, size: int) -> Array:
    same: Array = (before[..., size:] == after[..., :-size]).all(axis=(1, 2, 3))
    return same


class FrameReplay(ArrayReplay):
    """A row holds its oldest frame. The rest are in the rows that follow, which outlive it.

    An observation that the next one does not continue is kept whole, so nothing is ever lost.
    """

    def __init__(self, capacity: int, alpha: float | None) -> None:
        super().__init__(capacity, alpha)
        self._size: int | None = None
        """The channels of a frame, once the first steps have shown them. 0 for plain images."""
        self._whole: dict[int, Array] = {}

    def get_state(self) -> dict[str, Any]:
        state = super().get_state()
        if self._size:
            state |= {"array_format_version": FORMAT_VERSION, "frames": (self._size, self._whole)}
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state := resized(state, self.capacity))
        self._size, whole = state.get("frames", (0 if state["columns"] else None, {}))
        self._whole = dict(whole)

    def _write_observations(self, rows: Array, batch: Experience) -> None:
        observations = batch.observations
        if self._size != 0:
            following = np.roll(observations, -1, axis=0)
            following[np.cumsum(batch.lengths) - 1] = batch.last_observations
        if self._size is None:
            self._size = frame_channels(observations, following)
        if not self._size:
            super()._write_observations(rows, batch)
            return
        self._keep_changed_cuts(batch)
        self._write(rows, observations=observations[..., : self._size])
        continues = _continues(observations, following, self._size)
        for row, observation, is_continued in zip(
            rows.tolist(), observations, continues, strict=True
        ):
            if is_continued:
                self._whole.pop(row, None)
            else:
                self._whole[row] = observation.copy()

    def _keep_changed_cuts(self, batch: Experience) -> None:
        """A callback may have changed the observation at which a fragment was cut."""
        starts = np.cumsum(batch.lengths) - batch.lengths
        oldest = max(0, self._added + len(batch) - self.capacity)
        for episode, start in zip(batch.episode_ids.tolist(), starts.tolist(), strict=True):
            earlier = self._open.get(episode, NONE)
            row = earlier % self.capacity
            if earlier >= oldest and not np.array_equal(
                self._last_observations[row], batch.observations[start]
            ):
                self._whole[row] = self._observations_at(np.array([row]))[0]

    def _observations_at(self, rows: Array) -> Array:
        if not self._size:
            return super()._observations_at(rows)
        frames = self._columns["observations"]
        following = self._columns["next"]
        shape = next(iter(self._last_observations.values())).shape
        # Channel by channel, since NumPy writes whole planes many times faster than strided bytes.
        stacks = np.empty((len(rows), shape[-1], *shape[:-1]), np.uint8)
        for stack, row in zip(stacks, rows.tolist(), strict=True):
            done = 0
            rest = self._whole.get(row)
            while rest is None and done < len(stack):
                stack[done : done + self._size] = frames[row].transpose(2, 0, 1)
                done += self._size
                after = int(following[row])
                rest = self._last_observations[row] if after == NONE else self._whole.get(after)
                row = after
            if rest is not None:
                stack[done:] = rest[..., : len(stack) - done].transpose(2, 0, 1)
        return stacks.transpose(0, 2, 3, 1)


def with_whole_observations(state: Mapping[str, Any], capacity: int) -> Mapping[str, Any]:
    """A saved buffer in the form that holds each observation whole."""
    if "frames" not in state:
        return state
    replay = FrameReplay(capacity, alpha=None)
    replay.set_state(state)
    observations = replay._observations_at(np.arange(replay.get_num_timesteps()))
    return {**state, "columns": {**state["columns"], "observations": observations}}
