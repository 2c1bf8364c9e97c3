"""Scores over the latest episodes.

RLlib averages only the episodes of one iteration, whatever `metrics_num_episodes_for_smoothing`
says, so a single lucky episode could meet a stop rule.
"""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np

EPISODES_KEY = "finished_episodes"
"""Where runners log arrays with a row for each episode: its return and its length."""


class EpisodeWindow:
    def __init__(self, size: int, episodes: Sequence[Sequence[float]] = ()) -> None:
        self._size = max(1, size)
        self.episodes = [list(episode) for episode in episodes]

    def update(self, result: dict[str, Any]) -> None:
        """Takes the iteration's episodes out of RLlib's result, and puts the smoothed scores in."""
        runners = result.setdefault("env_runners", {})
        # A list of arrays, which RLlib unwraps if there is one.
        logged = runners.pop(EPISODES_KEY, [])
        new = np.vstack(logged).tolist() if len(logged) else []
        self.episodes = (
            [*self.episodes, *new][-max(self._size, len(new)) :] if new else self.episodes
        )
        if self.episodes:
            returns, lengths = zip(*self.episodes, strict=True)
            runners["episode_return_mean"] = statistics.fmean(returns)
            runners["episode_return_min"] = min(returns)
            runners["episode_return_max"] = max(returns)
            result["hist_stats"] = {
                "episode_reward": list(returns),
                "episode_lengths": list(lengths),
            }
            runners["episode_len_mean"] = statistics.fmean(lengths)
