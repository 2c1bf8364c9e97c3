"""From a network's outputs to the actions that training takes.

Env runners and rollout workers share this.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from sagemaker_rl.model.actions import MASKED_OUT
from sagemaker_rl.model.distributions import Gaussian, distribution
from sagemaker_rl.model.sampling import SQUASHED_LOG_STD
from sagemaker_rl.model.spaces import Array

_TINY = 1e-6


@dataclass
class Exploration:
    """Arrays have a row for each env. `steps` is how many the whole job has taken so far."""

    kind: ClassVar[str]
    shape: Sequence[int]
    """Of one action as the network chooses it."""
    counts: Sequence[int] | None
    """How many values each part of the action can take. None for real numbers."""
    explores: bool
    random_steps: int
    """The heat-up."""

    def act(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        if not self.explores:
            return self.best(outputs)
        if steps >= self.random_steps:
            return self._explore(outputs, steps, envs, random)
        if self.counts is None:
            return random.uniform(-1, 1, (len(outputs), *self.shape)).astype(np.float32)
        actions: Array = np.where(outputs > MASKED_OUT, random.random(outputs.shape), -1).argmax(
            axis=1
        )
        return actions

    def log_probabilities(self, outputs: Array, actions: Array, steps: int) -> Array:
        """Of the latest actions.

        For real numbers it is the log-density before rescaling and clipping.
        """
        if (by_action := self.probabilities(outputs, steps)) is not None:
            chosen: Array = np.log(by_action[np.arange(len(actions)), actions])
            return chosen
        if not self.explores:
            return np.zeros(len(actions))
        if steps < self.random_steps:
            return np.full(len(actions), -math.log(2) * math.prod(self.shape))
        return self._log_densities(outputs, actions)

    def probabilities(self, outputs: Array, steps: int) -> Array | None:
        """Each action's, if the action is a single choice."""
        if self.counts is None or self.shape:
            return None
        if not self.explores:
            return _one_hot(self.best(outputs), outputs)
        return (
            _uniform(outputs) if steps < self.random_steps else self._probabilities(outputs, steps)
        )

    def begin_episode(self, env: int) -> None:
        """For exploration that has a state."""

    def best(self, outputs: Array) -> Array:
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    def _explore(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        raise NotImplementedError

    def _probabilities(self, outputs: Array, steps: int) -> Array:
        raise NotImplementedError

    def _log_densities(self, outputs: Array, actions: Array) -> Array:
        raise NotImplementedError


@dataclass
class Sampling(Exploration):
    """Draws from categorical distributions, or from a Gaussian."""

    kind = "sampling"

    def best(self, outputs: Array) -> Array:
        if self.counts is None:
            return outputs[:, : outputs.shape[1] // 2]
        if not self.shape:
            return outputs.argmax(axis=1)
        parts = itertools.pairwise([0, *itertools.accumulate(self.counts)])
        return np.stack([outputs[:, start:stop].argmax(axis=1) for start, stop in parts], axis=1)

    def _explore(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        if self.counts is not None:
            return self.best(outputs + random.gumbel(size=outputs.shape))
        mean = self.best(outputs)
        log_std = outputs[:, outputs.shape[1] // 2 :]
        return mean + np.exp(log_std) * random.standard_normal(mean.shape, np.float32)

    def _probabilities(self, outputs: Array, steps: int) -> Array:
        weights: Array = np.exp(outputs - outputs.max(axis=1, keepdims=True), dtype=np.float64)
        return weights / weights.sum(axis=1, keepdims=True)

    def _log_densities(self, outputs: Array, actions: Array) -> Array:
        return distribution(outputs.T, self.counts).log_probability(
            actions.reshape(len(actions), -1).T
        )[0]


@dataclass
class SquashedSampling(Exploration):
    kind = "squashed"

    def best(self, outputs: Array) -> Array:
        return np.tanh(outputs[:, : outputs.shape[1] // 2])

    def _explore(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        size = outputs.shape[1] // 2
        std = np.exp(outputs[:, size:].clip(*SQUASHED_LOG_STD))
        return np.tanh(outputs[:, :size] + std * random.standard_normal(std.shape, np.float32))

    def _log_densities(self, outputs: Array, actions: Array) -> Array:
        mean, log_std = np.split(outputs.T, 2)
        inside = actions.T.clip(_TINY - 1, 1 - _TINY)
        before, _ = Gaussian(
            np.concatenate([mean, log_std.clip(*SQUASHED_LOG_STD)])
        ).log_probability(np.arctanh(inside))
        after: Array = before - np.log1p(-inside * inside).sum(axis=0)
        return after


@dataclass
class EpsilonGreedy(Exploration):
    kind = "epsilon_greedy"
    schedule: Sequence[Sequence[float]]

    def __post_init__(self) -> None:
        self._steps, self._epsilons = np.array(self.schedule, np.float64).T.copy()

    def best(self, outputs: Array) -> Array:
        return outputs.argmax(axis=1)

    def _explore(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        explores = random.random((len(outputs), 1)) < np.interp(steps, self._steps, self._epsilons)
        if explores.any():
            outputs = np.where(
                explores & (outputs > MASKED_OUT), random.random(outputs.shape), outputs
            )
        return self.best(outputs)

    def _probabilities(self, outputs: Array, steps: int) -> Array:
        epsilon = float(np.interp(steps, self._steps, self._epsilons))
        return epsilon * _uniform(outputs) + (1 - epsilon) * _one_hot(self.best(outputs), outputs)


@dataclass
class ActionNoise(Exploration):
    """Adds noise to the best action: an Ornstein-Uhlenbeck process, which with a `theta` of 1 is
    Gaussian noise.
    """

    kind = "action_noise"
    theta: float
    sigma: float
    scales: Sequence[float]
    """At step 0, and from `scale_steps` on."""
    scale_steps: int

    def __post_init__(self) -> None:
        self._drift: dict[int, Any] = {}

    def begin_episode(self, env: int) -> None:
        self._drift.pop(env, None)

    def best(self, outputs: Array) -> Array:
        return np.tanh(outputs)

    def _explore(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        self._draws = np.asarray(random.standard_normal(outputs.shape, np.float32))
        self._scale = float(np.interp(steps, (0, self.scale_steps), self.scales))
        noise = self.sigma * self._draws
        for row, env in enumerate(envs) if self.theta < 1 else ():
            noise[row] += (1 - self.theta) * self._drift.get(env, 0)
            self._drift[env] = noise[row]
        actions: Array = (self.best(outputs) + self._scale * noise).clip(-1, 1)
        return actions

    def _log_densities(self, outputs: Array, actions: Array) -> Array:
        log_norm = math.log(max(self._scale * self.sigma, _TINY) * math.sqrt(math.tau))
        densities: Array = -(0.5 * self._draws**2 + log_norm).sum(axis=1)
        return densities


def exploration_from_json(document: Mapping[str, Any]) -> Exploration:
    kinds = {cls.kind: cls for cls in Exploration.__subclasses__()}
    return kinds[document["kind"]](
        **{key: value for key, value in document.items() if key != "kind"}
    )


def _uniform(outputs: Array) -> Array:
    allowed = outputs > MASKED_OUT
    shares: Array = allowed / allowed.sum(axis=1, keepdims=True)
    return shares


def _one_hot(actions: Array, outputs: Array) -> Array:
    return np.equal(np.arange(outputs.shape[1]), actions[:, None]).astype(np.float64)
