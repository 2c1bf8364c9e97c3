"""For `normalize_rewards`: the number that a policy's learner divides its rewards by."""

from __future__ import annotations

import math

import numpy as np

from sagemaker_rl.algorithms.rllib.observation_filter import Moments
from sagemaker_rl.experience.batch import Experience, clipped_rewards

_LARGEST_MEAN = 10.0
"""Of the scaled returns. Where they hardly vary, their spread alone would make them huge."""
LARGEST_REWARD = 10.0
"""Of the scaled rewards. A clip alone would make a rare loss cheap, so the scale grows until only
the one largest reward so far is beyond it. That one may be a glitch, and must not dwarf all others.
"""


class RewardScale:
    """The standard deviation of the discounted sum of an episode's rewards so far.

    No constant enters it, so rewards in any unit come out the same.
    """

    def __init__(self, moments: Moments | None = None) -> None:
        self.moments = moments or Moments()
        self.largest = [0.0, 0.0]
        """The sizes of the two largest rewards so far, the smaller first."""
        self._open_returns: dict[int, float] = {}

    @property
    def value(self) -> float:
        moments = self.moments
        spread = math.sqrt(moments.squares / max(1, moments.count))
        least = max(abs(moments.mean) / _LARGEST_MEAN, self.largest[0] / LARGEST_REWARD)
        return float(max(spread, least)) or 1.0

    def add(self, batch: Experience, gamma: float, clip_rewards: bool | float | None) -> None:
        earned = clipped_rewards(batch.rewards, clip_rewards)
        self.largest = np.sort(np.append(self.largest, np.abs(earned)))[-2:].tolist()
        rewards = iter(earned.tolist())
        has_ended = (batch.terminated | batch.truncated).tolist()
        returns = []
        for index, episode in enumerate(batch.episode_ids.tolist()):
            running = self._open_returns.pop(episode, 0.0)
            for _ in range(batch.lengths[index]):
                running = gamma * running + next(rewards)
                returns.append(running)
            if not has_ended[index]:
                self._open_returns[episode] = running
        values = np.array(returns)
        mean = float(values.mean())
        self.moments += Moments(len(values), mean, float(np.square(values - mean).sum()))
