"""Asks a goal env what a step would have earned if its goal had been another."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import EnvAdapter
from sagemaker_rl.model.spaces import Array

ACHIEVED = "achieved_goal"
DESIRED = "desired_goal"


def judges_goals(adapter: EnvAdapter) -> bool:
    return _method_of(adapter, "compute_reward") is not None


class GoalRules:
    def __init__(self, adapter: EnvAdapter) -> None:
        """The env must be one that `judges_goals`."""
        rewards = _method_of(adapter, "compute_reward")
        assert rewards
        self.rewards = rewards
        self.terminations = _method_of(adapter, "compute_terminated")


class _GoalMethod:
    """Takes batches, whether or not the user's method does."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method
        self._takes_batches: bool | None = None

    def __call__(self, achieved: Array, desired: Array) -> Array:
        if self._takes_batches:
            return self._at_once(achieved, desired)
        pairs = zip(achieved, desired, strict=True)
        one_by_one = np.array([self._method(*pair, {}) for pair in pairs], np.float32).ravel()
        # Equal results would not show a method that mixes the rows up.
        if self._takes_batches is None and len(set(one_by_one.tolist())) > 1:
            self._takes_batches = False
            with contextlib.suppress(Exception):
                at_once = self._at_once(achieved, desired)
                self._takes_batches = at_once.shape == one_by_one.shape and np.allclose(
                    at_once, one_by_one
                )
        return one_by_one

    def _at_once(self, achieved: Array, desired: Array) -> Array:
        infos = np.full(len(achieved), {})
        return np.asarray(self._method(achieved, desired, infos), np.float32)


def _method_of(adapter: EnvAdapter, name: str) -> _GoalMethod | None:
    methods = (getattr(layer, name, None) for layer in adapter.layers())
    return next((_GoalMethod(method) for method in methods if method), None)
