"""A replay buffer for each policy, where RLlib expects a single one."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Protocol

import numpy as np

from sagemaker_rl.experience.batch import DEFAULT_POLICY, Experience

BY_POLICY = "by_policy"
"""The key of a saved state with several policies. A lone policy's state is saved as it is."""


class Replay(Protocol):
    rng: np.random.Generator

    def add(self, batch: Experience) -> None: ...

    def get_num_timesteps(self) -> int: ...

    def get_state(self) -> dict[str, Any]: ...

    def set_state(self, state: Mapping[str, Any]) -> None: ...


class PolicyReplays:
    def __init__(self, new_replay: Callable[[str], Replay]) -> None:
        self._new_replay = new_replay
        self._replays: dict[str, Replay] = {}
        self.rng = np.random.default_rng()
        """Set it before the first step is added."""

    def __getitem__(self, policy: str) -> Any:
        if policy not in self._replays:
            self._replays[policy] = self._new_replay(policy)
            self._replays[policy].rng = self.rng
        return self._replays[policy]

    def remove(self, policy: str) -> None:
        self._replays.pop(policy, None)

    def filled(self) -> dict[str, Any]:
        return {policy: own for policy, own in self._replays.items() if own.get_num_timesteps()}

    def get_num_timesteps(self) -> int:
        return sum(replay.get_num_timesteps() for replay in self._replays.values())

    def get_state(self) -> dict[str, Any]:
        states = {policy: replay.get_state() for policy, replay in self._replays.items()}
        return states[DEFAULT_POLICY] if set(states) == {DEFAULT_POLICY} else {BY_POLICY: states}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for policy, own in state.get(BY_POLICY, {DEFAULT_POLICY: state}).items():
            self[policy].set_state(own)
