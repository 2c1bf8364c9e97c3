"""From a network's outputs to the actions that training takes.

Env runners and rollout workers share this.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from sagemaker_rl.model import sampling
from sagemaker_rl.model.actions import MASKED_OUT
from sagemaker_rl.model.distributions import (
    distribution,
    gaussian_log_density,
    squashed_log_density,
)
from sagemaker_rl.model.spaces import Array

_TINY = 1e-6


@dataclass
class Exploration:
    """Arrays have a row for each env. `steps` is how many the whole job has taken so far."""

    kind: ClassVar[str]
    shape: Sequence[int]
    """The shape of one action as the network chooses it."""
    counts: Sequence[int] | None
    """How many values each part of the action can take. None for real numbers."""
    explores: bool
    random_steps: int
    """The warm-up: until this many steps, actions are uniformly random."""

    def act(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        if not self.explores:
            return self.best(outputs)
        if steps >= self.random_steps:
            return self._explore(outputs, steps, envs, random)
        if self.counts is None:
            return random.uniform(-1, 1, (len(outputs), *self.shape)).astype(np.float32)
        random_scores: Array = np.where(outputs > MASKED_OUT, random.random(outputs.shape), -1)
        return random_scores.argmax(axis=1)

    def log_probabilities(self, outputs: Array, actions: Array, steps: int) -> Array:
        """The log-probability of the actions that `act` last returned.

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
        """The probability of each action, if the action is a single choice."""
        if self.counts is None or self.shape:
            return None
        if not self.explores:
            return self._greedy_probabilities(outputs)
        if steps < self.random_steps:
            return sampling.uniform_over_allowed(outputs)
        return self._probabilities(outputs, steps)

    def begin_episode(self, env: int) -> None:
        """Clears the env's state, in exploration that has one."""

    def best(self, outputs: Array) -> Array:
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    def _greedy_probabilities(self, outputs: Array) -> Array:
        return sampling.one_hot(self.best(outputs), outputs.shape[1])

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
            mean, _ = sampling.mean_and_log_std(outputs, squashed=False)
            return mean
        if not self.shape:
            return outputs.argmax(axis=1)
        return sampling.best_choices(outputs, self.counts)

    def _explore(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        if self.counts is not None:
            return self.best(sampling.with_gumbel_noise(outputs, random))
        mean, log_std = sampling.mean_and_log_std(outputs, squashed=False)
        actions, _ = sampling.draw_gaussian(mean, log_std, random, np.float32)
        return actions

    def _probabilities(self, outputs: Array, steps: int) -> Array:
        return sampling.softmax(outputs)

    def _log_densities(self, outputs: Array, actions: Array) -> Array:
        flat_actions = actions.reshape(len(actions), -1)
        log_density, _ = distribution(outputs.T, self.counts).log_probability(flat_actions.T)
        return log_density


@dataclass
class CompositeSampling(Exploration):
    """For a Dict or a Tuple of actions. An action is one row of numbers, leaf after leaf."""

    kind = "composite"
    factors: Sequence[Sequence[int]]
    """For each, whether it is a choice, and among how many values, or else how many numbers."""

    def __post_init__(self) -> None:
        self._parts = []
        column = 0
        for is_choice, size in self.factors:
            width = size if is_choice else 2 * size
            part = Sampling([] if is_choice else [size], [size] if is_choice else None, True, 0)
            self._parts.append((part, slice(column, column + width)))
            column += width

    def best(self, outputs: Array) -> Array:
        leaves = [part.best(outputs[:, own]) for part, own in self._parts]
        return np.column_stack(leaves).astype(np.float32)

    def _explore(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        leaves = [part.act(outputs[:, own], steps, envs, random) for part, own in self._parts]
        return np.column_stack(leaves).astype(np.float32)

    def _log_densities(self, outputs: Array, actions: Array) -> Array:
        total = np.zeros(len(actions))
        column = 0
        for part, own in self._parts:
            width = math.prod(part.shape)
            chosen = actions[:, column : column + width]
            chosen = chosen.astype(np.int64) if part.counts else chosen
            total += part._log_densities(outputs[:, own], chosen)
            column += width
        return total


@dataclass
class SquashedSampling(Exploration):
    kind = "squashed"

    def best(self, outputs: Array) -> Array:
        mean, _ = sampling.mean_and_log_std(outputs, squashed=True)
        return np.tanh(mean)

    def _explore(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        mean, log_std = sampling.mean_and_log_std(outputs, squashed=True)
        unsquashed, _ = sampling.draw_gaussian(mean, log_std, random, np.float32)
        return np.tanh(unsquashed)

    def _log_densities(self, outputs: Array, actions: Array) -> Array:
        mean, log_std = sampling.mean_and_log_std(outputs, squashed=True)
        unsquashed = np.arctanh(actions.clip(_TINY - 1, 1 - _TINY))
        noise = (unsquashed - mean) * np.exp(-log_std)
        log_density: Array = squashed_log_density(noise, log_std, unsquashed).sum(axis=1)
        return log_density


@dataclass
class EpsilonGreedy(Exploration):
    kind = "epsilon_greedy"
    schedule: Sequence[Sequence[float]]

    def __post_init__(self) -> None:
        self._steps, self._epsilons = np.array(self.schedule, np.float64).T.copy()

    def _epsilon(self, steps: int) -> float:
        return float(np.interp(steps, self._steps, self._epsilons))

    def best(self, outputs: Array) -> Array:
        return outputs.argmax(axis=1)

    def _explore(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        is_random = random.random((len(outputs), 1)) < self._epsilon(steps)
        if is_random.any():
            allowed = outputs > MASKED_OUT
            outputs = np.where(is_random & allowed, random.random(outputs.shape), outputs)
        return self.best(outputs)

    def _probabilities(self, outputs: Array, steps: int) -> Array:
        greedy = self._greedy_probabilities(outputs)
        return sampling.with_epsilon(greedy, outputs, self._epsilon(steps))


@dataclass
class Boltzmann(Exploration):
    """Draws from the softmax of the Q-values over a temperature. RLlib called it SoftQ."""

    kind = "boltzmann"
    temperature: float

    def best(self, outputs: Array) -> Array:
        return outputs.argmax(axis=1)

    def _explore(self, outputs: Array, steps: int, envs: Sequence[int], random: Generator) -> Array:
        return self.best(sampling.with_gumbel_noise(self._logits(outputs), random))

    def _probabilities(self, outputs: Array, steps: int) -> Array:
        return sampling.softmax(self._logits(outputs))

    def _logits(self, outputs: Array) -> Array:
        return np.where(outputs > MASKED_OUT, outputs / self.temperature, -np.inf)


@dataclass
class ActionNoise(Exploration):
    """Adds Ornstein-Uhlenbeck noise to the best action. With a `theta` of 1 it is Gaussian."""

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
        if self.theta < 1:
            for row, env in enumerate(envs):
                noise[row] += (1 - self.theta) * self._drift.get(env, 0)
                self._drift[env] = noise[row]
        actions: Array = (self.best(outputs) + self._scale * noise).clip(-1, 1)
        return actions

    def _log_densities(self, outputs: Array, actions: Array) -> Array:
        log_std = math.log(max(self._scale * self.sigma, _TINY))
        densities: Array = gaussian_log_density(self._draws**2, log_std).sum(axis=1)
        return densities


def exploration_from_json(document: Mapping[str, Any]) -> Exploration:
    kinds = {cls.kind: cls for cls in Exploration.__subclasses__()}
    options = {key: value for key, value in document.items() if key != "kind"}
    return kinds[document["kind"]](**options)
