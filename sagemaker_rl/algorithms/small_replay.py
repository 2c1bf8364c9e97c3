"""Lets RLlib's replay buffers take episodes that are longer than they are.

They evict only whole episodes and never the last, so they would outgrow their capacity or fail.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ray.rllib.utils import force_list


def fit_episodes_to(buffer: Any) -> None:
    add = buffer.add

    def add_in_pieces(episodes: Any, **options: Any) -> None:
        episodes = force_list(episodes)
        if sum(_start_of(episode) + len(episode) for episode in episodes) <= buffer.capacity:
            add(episodes, **options)
            return
        for episode in episodes:
            for piece in _pieces(episode, buffer.capacity):
                add([piece], **options)

    buffer.add = add_in_pieces


def _start_of(episode: Any) -> int:
    return int(episode.env_t_started if hasattr(episode, "agent_episodes") else episode.t_started)


def _pieces(episode: Any, size: int) -> Iterator[Any]:
    """Each `size` steps of an episode become an episode of their own."""
    start = _start_of(episode)
    if start + len(episode) <= size:
        yield episode
        return
    cuts = range(size - start % size, len(episode), size)
    for first, last in itertools.pairwise([0, *cuts, len(episode)]):
        piece = episode[first:last]
        if number := (start + first) // size:
            piece.id_ = f"{episode.id_}-{number}"
        yield piece
