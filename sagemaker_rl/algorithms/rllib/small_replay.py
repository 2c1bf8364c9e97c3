"""Lets RLlib's replay buffers take episodes that are longer than they are.

They evict only whole episodes and never the last, so they would outgrow their capacity or fail.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

from ray.rllib.utils import force_list

from sagemaker_rl.errors import SettingError


def check_capacity(config: Any) -> None:
    steps = max(force_list(config.n_step))
    envs = config.num_envs_per_env_runner * max(1, config.num_env_runners)
    settings = config.replay_buffer_config
    least = 2 * steps * (envs + 1)
    if (
        "MultiAgentPrioritized" in settings["type"]
        and settings["capacity"] < config.total_train_batch_size
    ):
        raise SettingError(
            "The replay buffer is smaller than a batch. Raise `buffer_size` to hold several "
            "episodes."
        )
    # RLlib would search for ever if no episode in the buffer had `n_step` steps.
    if steps > 1 and settings["capacity"] < least:
        raise SettingError(
            f"The replay buffer is too small for an `n_step` of {steps}. Set `buffer_size` to "
            f"{least} or more."
        )


def fit_episodes_to(buffer: Any) -> None:
    # Evicting a piece must not empty the buffer.
    add, size = (
        buffer.add,
        max(1, buffer.capacity // 2),
    )

    def add_in_pieces(episodes: Any, **options: Any) -> None:
        episodes = force_list(episodes)
        if sum(episode.t_started + len(episode) for episode in episodes) <= size:
            add(episodes, **options)
            return
        for episode in episodes:
            for piece in _pieces(episode, size):
                add([piece], **options)

    buffer.add = add_in_pieces


def explain_overflow(buffer: Any) -> None:
    """For several agents, whose episodes RLlib cannot cut without losing track of their steps."""
    add = buffer.add

    def add_or_explain(episodes: Any, **options: Any) -> None:
        try:
            add(episodes, **options)
        except IndexError as error:
            if "empty deque" not in str(error):
                raise
            raise SettingError(
                f"The running episodes do not fit into a replay buffer of {buffer.capacity} "
                "steps. Raise `buffer_size`."
            ) from None

    buffer.add = add_or_explain


def _pieces(episode: Any, size: int) -> Iterator[Any]:
    """Each `size` steps of an episode become an episode of their own."""
    start = episode.t_started
    if start + len(episode) <= size:
        yield episode
        return
    cuts = range(size - start % size, len(episode), size)
    for first, last in itertools.pairwise([0, *cuts, len(episode)]):
        piece = episode[first:last]
        if number := (start + first) // size:
            piece.id_ = f"{episode.id_}-{number}"
        yield piece
