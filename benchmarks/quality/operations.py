"""Operations problems in their own units, each small enough to be solved by value iteration."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, ClassVar

import gymnasium
import numpy as np
from scipy import stats

State = tuple[int, ...]


class Tabular(gymnasium.Env[np.ndarray, int]):
    """Each step draws one number of luck, so all policies meet the same on the same seed."""

    sizes: ClassVar[State]
    """How many values each part of the state has."""
    units: ClassVar[Sequence[float]]
    """What the observation shows for 1 in each part."""
    actions: ClassVar[int]
    start: ClassVar[State]
    length: ClassVar[int] = 100

    def __init__(self) -> None:
        high = np.float32(self.units) * (np.float32(self.sizes) - 1)
        self.observation_space = gymnasium.spaces.Box(0 * high, high)
        self.action_space = gymnasium.spaces.Discrete(self.actions)

    def outcomes(self, state: State, action: int) -> list[tuple[float, State | None, float]]:
        """The probability, next state and reward of each. None is the end."""
        raise NotImplementedError

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self._state = self.start
        self._steps = 0
        return self._observation(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Any]:
        bounds, outcomes = _table(type(self), self._state, int(action))
        _, state, reward = outcomes[bounds.searchsorted(self.np_random.random())]
        self._state = state or self._state
        self._steps += 1
        return self._observation(), reward, state is None, self._steps == self.length, {}

    def _observation(self) -> np.ndarray:
        return np.float32(self._state) * np.float32(self.units)

    @classmethod
    def best_action(cls, observation: np.ndarray) -> int:
        return int(_best_actions(cls)[tuple(np.rint(observation / cls.units).astype(int))])


@functools.cache
def _table(problem: type[Tabular], state: State, action: int) -> tuple[np.ndarray, list[Any]]:
    outcomes = problem.outcomes(_instance(problem), state, action)
    return np.cumsum([outcome[0] for outcome in outcomes])[:-1], outcomes


@functools.cache
def _instance(problem: type[Tabular]) -> Tabular:
    return problem()


@functools.cache
def _best_actions(problem: type[Tabular]) -> np.ndarray:
    """Undiscounted, and with so many steps to go that the policy no longer changes."""
    states = list(itertools.product(*map(range, problem.sizes)))
    numbers = {state: number for number, state in enumerate([*states, None])}
    pairs = itertools.product(states, range(problem.actions))
    entries = [
        (pair, probability, numbers[following], reward)
        for pair, (state, action) in enumerate(pairs)
        for probability, following, reward in _table(problem, state, action)[1]
    ]
    pair, probability, following, reward = map(np.array, zip(*entries, strict=True))
    values = np.zeros(len(numbers))
    for _ in range(300):
        q_values = np.bincount(pair, probability * (reward + values[following]))
        values[:-1] = q_values.reshape(len(states), -1).max(axis=1)
    return q_values.reshape(len(states), -1).argmax(axis=1).reshape(problem.sizes)


@functools.cache
def _poisson(mean: float, most: int) -> list[tuple[int, float]]:
    """Each count with its probability. The last takes the tail."""
    probabilities = stats.poisson.pmf(np.arange(most + 1), mean)
    probabilities[-1] += 1 - probabilities.sum()
    return list(enumerate(probabilities.tolist()))


class Inventory(Tabular):
    """Lost sales with a lead time of two days, in pallets of 100 items. The reward is a cost."""

    sizes = (31, 11)
    units = (100, 100)
    actions = 11
    start = (10, 5)

    def outcomes(self, state: State, action: int) -> list[Any]:
        stock, arriving = state
        return [
            (
                probability,
                (min(30, max(0, stock - demand) + arriving), action),
                -100.0 * max(0, stock - demand) - 900.0 * max(0, demand - stock),
            )
            for demand, probability in _poisson(5, 15)
        ]


class Queue(Tabular):
    """Staff a help desk, hour by hour. Waiting costs, and so do wages and calling staff in."""

    sizes = (31, 5)
    units = (1, 1)
    actions = 5
    start = (0, 1)

    def outcomes(self, state: State, action: int) -> list[Any]:
        waiting, staff = state
        results = []
        for arrivals, probability in _poisson(4, 12):
            left = max(0, waiting + arrivals - 2 * action)
            cost = 40.0 * action + 12.0 * left + 30.0 * max(0, action - staff)
            results.append((probability, (min(30, left), action), -cost))
        return results


class Pricing(Tabular):
    """Sell 30 seats in 20 days, at one of nine prices from 100 to 500."""

    sizes = (31, 21)
    units = (1, 24)
    actions = 9
    start = (30, 20)

    def outcomes(self, state: State, action: int) -> list[Any]:
        seats, days = state
        price = 100.0 + 50 * action
        # Late customers will pay more.
        mean = 8 * np.exp(-price / (260 - 6 * days))
        return [
            (
                probability,
                (seats - demand, days - 1) if demand < seats and days > 1 else None,
                price * min(seats, demand),
            )
            for demand, probability in _poisson(mean, 12)
        ]


class Battery(Tabular):
    """Buy, hold or sell 500 kWh an hour, at a price that wanders about its mean. 10% is lost."""

    sizes = (9, 11)
    units = (500, 0.02)
    actions = 3
    start = (0, 5)

    def outcomes(self, state: State, action: int) -> list[Any]:
        charge, level = state
        change = min(8, max(0, charge + action - 1)) - charge
        price = 0.02 * (level + 1)
        reward = -500 * price * change * (1 if change > 0 else 0.9)
        moves = stats.norm.pdf(np.arange(11), 5 + 0.7 * (level - 5), 1.8)
        return [
            (probability, (charge + change, following), reward)
            for following, probability in enumerate((moves / moves.sum()).tolist())
        ]


class Maintenance(Tabular):
    """Run, service or replace a machine that wears, and that may break down when it is worn."""

    sizes = (21,)
    units = (250,)
    actions = 3
    start = (0,)

    def outcomes(self, state: State, action: int) -> list[Any]:
        wear = (state[0], max(0, state[0] - 4), 0)[action]
        cost = (0, 3000, 9000)[action] + 120.0 * wear
        risk = 0.3 * (wear / 20) ** 3
        return [
            *(
                ((1 - risk) * probability, (min(20, wear + more),), -cost)
                for more, probability in _poisson(1, 4)
            ),
            (risk, (0,), -cost - 25_000),
        ]
