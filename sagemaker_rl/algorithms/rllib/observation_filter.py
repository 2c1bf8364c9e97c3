"""Normalises observations by their running mean and standard deviation, one set of statistics a
policy.
"""

from __future__ import annotations

import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2

from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.model.spaces import Array

_SMALLEST_STD = 1e-6


@dataclass
class Moments:
    count: int = 0
    mean: Any = 0.0
    squares: Any = 0.0
    """The sum of squared differences from the mean."""

    def add(self, value: Array) -> None:
        self.count += 1
        difference = value.astype(np.float64) - self.mean
        self.mean = self.mean + difference / self.count
        self.squares = self.squares + difference * (value - self.mean)

    def __add__(self, other: Moments) -> Moments:
        count = self.count + other.count
        difference = other.mean - self.mean
        share = other.count / max(count, 1)
        squares = self.squares + other.squares + difference**2 * self.count * share
        return Moments(count, self.mean + difference * share, squares)


class ObservationFilter(ConnectorV2):
    """Each runner keeps the moments of what it saw itself, and the state is the set of all of them.

    Merging keeps each runner's latest, so nothing is counted twice however often or late states
    arrive. RLlib's own `MeanStdFilter` adds every runner's whole history again at each merge.
    """

    def __init__(self, mask_sizes: Mapping[str, int], clip: float, update: bool) -> None:
        super().__init__()
        self.clip = clip
        self._mask_sizes = dict(mask_sizes)
        self._update = update
        self._name = secrets.token_hex(8)
        self._by_runner: dict[str, dict[str, Moments]] = {policy: {} for policy in mask_sizes}
        self._totals = {policy: Moments() for policy in mask_sizes}

    def __call__(self, *, rl_module: Any, batch: Any, episodes: Any, **_: Any) -> Any:
        for episode in self.single_agent_episode_iterator(episodes):
            policy = episode.module_id or DEFAULT_POLICY
            if not self.covers(policy):
                continue
            observation = episode.get_observations(-1)
            if self._update:
                self._by_runner[policy].setdefault(self._name, Moments()).add(observation)
                self._totals[policy].add(observation)
            shift, scale = self.shift_and_scale(policy, observation.shape)
            episode.set_observations(
                at_indices=-1,
                new_data=np.clip((observation - shift) * scale, -self.clip, self.clip),
            )
        return batch

    @property
    def is_empty(self) -> bool:
        return not any(total.count for total in self._totals.values())

    def covers(self, policy: str) -> bool:
        """A scripted policy sees the env's own values."""
        return policy in self._mask_sizes

    def add_policy(self, policy: str, original: str, state: Mapping[str, Any]) -> None:
        """It starts from the statistics that `original` has in `state`."""
        if self.covers(original):
            self._mask_sizes[policy] = self._mask_sizes[original]
            self._by_runner[policy] = {}
            self.set_state({policy: state[original]})

    def add(self, batch: Array, policy: str = DEFAULT_POLICY) -> None:
        """This and the next take many observations at a time."""
        if self._update and len(batch):
            mean = batch.mean(axis=0, dtype=np.float64)
            new = Moments(len(batch), mean, np.square(batch - mean).sum(axis=0))
            own = self._by_runner[policy]
            own[self._name] = own.get(self._name, Moments()) + new
            self._totals[policy] += new

    def normalised(self, batch: Array, policy: str = DEFAULT_POLICY) -> Array:
        shift, scale = self.shift_and_scale(policy, batch.shape[1:])
        normalised: Array = ((batch - shift) * scale).clip(-self.clip, self.clip)
        return normalised

    def restored(self, batch: Array, policy: str = DEFAULT_POLICY) -> Array:
        """Observations that `normalised` would now turn into these."""
        shift, scale = self.shift_and_scale(policy, batch.shape[1:])
        restored: Array = batch / scale + shift
        return restored

    def shift_and_scale(self, policy: str, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """In float32, as the exported graph holds them, so that both round alike far from zero."""
        total = self._totals[policy]
        shift = np.zeros(shape, np.float32)
        scale = np.ones(shape, np.float32)
        shift += total.mean
        if total.count > 1:
            scale /= np.sqrt(total.squares / (total.count - 1)) + _SMALLEST_STD
        if mask_size := self._mask_sizes[policy]:
            shift[-mask_size:] = 0
            scale[-mask_size:] = 1
        return shift, scale

    def get_state(
        self, components: Any = None, *, not_components: Any = None, **_: Any
    ) -> dict[str, Any]:
        return {
            policy: {
                runner: (moments.count, moments.mean, moments.squares)
                for runner, moments in runners.items()
            }
            for policy, runners in self._by_runner.items()
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        for policy, known in self._by_runner.items():
            for runner, (count, mean, squares) in state.get(policy, {}).items():
                if runner not in known or known[runner].count < count:
                    known[runner] = Moments(count, mean, squares)
            self._totals[policy] = sum(known.values(), Moments())

    def merge_states(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        for state in states:
            self.set_state(state)
        return self.get_state()
