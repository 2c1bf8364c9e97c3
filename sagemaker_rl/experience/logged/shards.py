"""Deals episodes out to scratch files, each of which fits in memory and is a fair sample."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from sagemaker_rl.experience.logged.episodes import Episodes
from sagemaker_rl.experience.logged.rows import row_type
from sagemaker_rl.model.spaces import Array

if TYPE_CHECKING:
    from sagemaker_rl.experience.logged.inventory import Inventory

MAX_SHARDS = 500
"""Each is an open file."""
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_COPIES = 4
"""Of each row of a shard, while it is sorted or estimated from."""
_WORKING_BYTES = 200
"""For each row's indices and sums."""


def is_held_out(episodes: Array, fraction: float) -> Array:
    """Spreads them evenly over the data, and falls in with no pattern of it."""
    held: Array = (episodes + 1) * _GOLDEN_RATIO % 1 < fraction
    return held


def disk_bytes(inventory: Inventory) -> int:
    return (
        max(inventory.rows, inventory.steps + inventory.episodes)
        * row_type(inventory.source.agent).itemsize
    )


def shard_count(inventory: Inventory, memory_mb: float) -> int:
    needed = _COPIES * disk_bytes(inventory) + _WORKING_BYTES * (
        inventory.steps + inventory.episodes
    )
    return math.ceil(needed / (memory_mb * 2**20))


class Shards:
    def __init__(self, count: int, kind: np.dtype[Any], no_done_at_end: bool) -> None:
        # They have no name, so even a killed process leaves none behind.
        self._files = [tempfile.TemporaryFile() for _ in range(count)]  # noqa: SIM115 (`close` does it)
        self._kind = kind
        self._no_done_at_end = no_done_at_end
        self._only: Episodes | None = None

    def add(self, rows: Array) -> None:
        owners = rows["episode"] % max(1, len(self._files))
        for owner in np.unique(owners):
            self._files[owner].write(rows[owners == owner].tobytes())

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: int) -> Episodes:
        if self._only is not None:
            return self._only
        self._files[index].seek(0)
        episodes = Episodes.sorted_from(
            np.frombuffer(self._files[index].read(), self._kind), self._no_done_at_end
        )
        self._only = episodes if len(self) == 1 else None
        return episodes

    def __iter__(self) -> Iterator[Episodes]:
        return (self[index] for index in range(len(self)))

    def close(self) -> None:
        for file in self._files:
            file.close()


def split(
    inventory: Inventory,
    holdout: float,
    memory_mb: float,
    no_done_at_end: bool,
    on_progress: Callable[[], None],
) -> tuple[Shards, Shards]:
    """Those to learn from, and those that are held out."""
    count = shard_count(inventory, memory_mb)
    kind = row_type(inventory.source.agent)
    training, held_out = (
        Shards(math.ceil(count * share), kind, no_done_at_end) for share in (1 - holdout, holdout)
    )
    for chunk in inventory.source.chunks():
        held = is_held_out(chunk["episode"], holdout)
        training.add(chunk[~held])
        held_out.add(chunk[held])
        on_progress()
    return training, held_out
