"""The problems of the benchmark. `auto`'s rules are chosen on those that are not held out."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from operations import Battery, Inventory, Maintenance, Pricing, Queue, Tabular

EPISODES = 200
EVALUATION_SEED = 1000


@dataclass(frozen=True)
class Problem:
    make: Callable[[], gymnasium.Env[Any, Any]]
    budget: int
    is_held_out: bool
    bar: float = -np.inf

    @property
    def best_action(self) -> Callable[[np.ndarray], int] | None:
        is_solved = isinstance(self.make, type) and issubclass(self.make, Tabular)
        return self.make.best_action if is_solved else None


def _rescaled(name: str, observations: float, rewards: float) -> gymnasium.Env[Any, Any]:
    env = gymnasium.wrappers.TransformReward(gymnasium.make(name), lambda reward: rewards * reward)
    space = gymnasium.spaces.Box(-np.inf, np.inf, env.observation_space.shape)
    return gymnasium.wrappers.TransformObservation(env, lambda seen: observations * seen, space)


def _plain(name: str) -> Callable[[], gymnasium.Env[Any, Any]]:
    return functools.partial(gymnasium.make, name)


PROBLEMS = {
    "inventory": Problem(Inventory, 200_000, False),
    "queue": Problem(Queue, 200_000, False),
    "pendulum": Problem(_plain("Pendulum-v1"), 50_000, False, bar=-175),
    "cartpole_large": Problem(functools.partial(_rescaled, "CartPole-v1", 1e3, 1e3), 50_000, False),
    "cartpole_small": Problem(
        functools.partial(_rescaled, "CartPole-v1", 1e-3, 1e-3), 50_000, False
    ),
    "lunar_lander": Problem(_plain("LunarLander-v3"), 200_000, False),
    "pricing": Problem(Pricing, 200_000, True),
    "battery": Problem(Battery, 200_000, True),
    "maintenance": Problem(Maintenance, 200_000, True),
    "acrobot": Problem(_plain("Acrobot-v1"), 100_000, True),
}


def make(config: dict[str, str]) -> gymnasium.Env[Any, Any]:
    return PROBLEMS[config["problem"]].make()


def score(problem: Problem, act: Callable[[np.ndarray], Any]) -> float:
    """Every contender plays the same episodes, with its best actions."""
    env = problem.make()
    total = 0.0
    for episode in range(EPISODES):
        observation, _ = env.reset(seed=EVALUATION_SEED + episode)
        has_ended = False
        while not has_ended:
            observation, reward, terminated, truncated, _ = env.step(act(observation))
            total += float(reward)
            has_ended = terminated or truncated
    return total / EPISODES
