"""What the collector asks of any kind of env. Arrays have a row for each lane."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

from sagemaker_rl.experience.batch import Array, Experience


class Waiting(NamedTuple):
    """The lanes of one policy that must act now."""

    lanes: Array
    """Small whole numbers. One may be used again once its episode has ended."""
    observations: Array
    starting: Sequence[int]
    """Those of the lanes whose episode begins with this observation."""


class Acted(NamedTuple):
    actions: Array
    outputs: Array
    next_states: Array | None


class Outcome(NamedTuple):
    """What came of the latest action of some of one policy's lanes."""

    lanes: Array
    observations: Array
    rewards: Array
    terminated: Array
    truncated: Array


class Lanes(Protocol):
    env_count: int

    def start_episodes(self, restart: bool) -> int:
        """Returns how many envs are playing. Those that have ended sit out, unless `restart`."""

    def waiting(self) -> Mapping[str, Waiting]:
        """By policy."""

    def step(self, acted: Mapping[str, Acted]) -> Mapping[str, Outcome]:
        """Takes the answer to `waiting`. In a game of turns, an outcome comes some steps later."""

    def after_cut(self, experience: Experience) -> Experience:
        """The last word on the steps since the last cut."""
