"""Gymnasium's vector envs, under each of their ways to reset a copy that has ended."""

from __future__ import annotations

import functools
import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from sagemaker_rl.envs.adapter import ALL, SOLO, AgentSpaces, EnvAdapter, Step
from sagemaker_rl.envs.checks import read_observation, read_reward, where
from sagemaker_rl.envs.exits import ExitsAsFaults
from sagemaker_rl.errors import UserError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.manifest import MASK_KEY
from sagemaker_rl.model.spaces import Array, Leaf

Columns = list[Array]
"""An array for each leaf of a space, with a row for each copy."""


class VectorStep(NamedTuple):
    observations: Columns
    """For a copy that has just ended, the true last one."""
    rewards: Array
    terminated: Array
    truncated: Array


class VectorAdapter(EnvAdapter):
    """Training steps all copies at once. As a plain adapter it plays the first, and the
    rest idle.
    """

    is_multi_agent = False

    def __init__(self, env: VectorEnv[Any, Any, Any], horizon: int | None) -> None:
        super().__init__(env, horizon)
        self.size = env.num_envs
        self.observations: Columns = []
        """What each copy shows now."""
        self.is_resetting = np.zeros(self.size, bool)
        """The copies that will ignore their next action, and begin a new episode."""
        self._spaces = AgentSpaces.from_gym(env.single_observation_space, env.single_action_space)
        self._observation_leaves = list(spaces.leaves(self._spaces.observation))
        self._action_leaves = [leaf for _, leaf in spaces.leaves(self._spaces.action)]
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))

    def possible_agents(self) -> list[Any]:
        return [SOLO]

    def spaces_of(self, agent: Any) -> AgentSpaces:
        return self._spaces

    def reset_all(self, seed: int | None) -> None:
        with ExitsAsFaults(), self.folder:
            observations, _ = self.env.reset(seed=seed)
        self.observations = self._checked(observations)
        self.is_resetting = np.zeros(self.size, bool)

    def step_all(self, actions: Columns) -> VectorStep:
        typed = [
            column.astype(leaf.dtype, copy=False)
            for column, leaf in zip(actions, self._action_leaves, strict=True)
        ]
        with ExitsAsFaults(), self.folder:
            result = self.env.step(spaces.join(self._spaces.action, typed))
        observations, rewards, terminated, truncated, info = result
        last = self.observations = self._checked(observations)
        terminated = np.array(terminated, bool)
        truncated = np.array(truncated, bool)
        has_ended = terminated | truncated
        if self._mode is AutoresetMode.NEXT_STEP:
            self.is_resetting = has_ended
        elif has_ended.any() and self._mode is AutoresetMode.SAME_STEP:
            last = self._with_final(info, has_ended)
        elif has_ended.any():
            with ExitsAsFaults(), self.folder:
                observations, _ = self.env.reset(options={"reset_mask": has_ended.copy()})
            self.observations = self._checked(observations)
        return VectorStep(last, self._checked_rewards(rewards), terminated, truncated)

    def idle_actions(self) -> Columns:
        """Legal ones, for the copies whose steps nobody uses."""
        actions = [np.stack([leaf.example()] * self.size) for leaf in self._action_leaves]
        paths = [path for path, _ in self._observation_leaves]
        if (MASK_KEY,) in paths and self._action_leaves[0].kind == "discrete":
            masks = self.observations[paths.index((MASK_KEY,))].reshape(self.size, -1)
            actions[0] = (masks > 0).argmax(axis=1) + int(self._action_leaves[0].low)
        return actions

    def _reset(self, seed: int | None) -> Step:
        self.reset_all(seed)
        return Step({SOLO: self._row(self.observations, 0)}, {SOLO: {}})

    def _step(self, actions: Mapping[Any, Any]) -> Step:
        columns = self.idle_actions()
        parts = spaces.split(self._spaces.action, actions[SOLO], "action")
        for column, (_, value, _) in zip(columns, parts, strict=True):
            column[0] = value
        step = self.step_all(columns)
        return Step(
            observations={SOLO: self._row(step.observations, 0)},
            infos={SOLO: {}},
            rewards={SOLO: step.rewards[0]},
            terminated={ALL: bool(step.terminated[0])},
            truncated={ALL: bool(step.truncated[0])},
        )

    def _row(self, columns: Columns, index: int) -> Any:
        return spaces.join(self._spaces.observation, [column[index] for column in columns])

    def _with_final(self, info: Mapping[str, Any], has_ended: Array) -> Columns:
        if "final_obs" not in info:
            raise UserError(
                "The vector env resets in the same step, so its info must hold `final_obs`."
            )
        last = [column.copy() for column in self.observations]
        for index in has_ended.nonzero()[0].tolist():
            final = info["final_obs"]
            if isinstance(final, Mapping | tuple):  # Batched leaf by leaf.
                final = self._row(
                    [_leaf_at(final, path) for path, _ in self._observation_leaves], index
                )
            else:
                final = final[index]
            parts = read_observation(self, SOLO, self._spaces.observation, final)
            for column, part in zip(last, parts, strict=True):
                column[index] = part
        return last

    def _checked(self, observations: Any) -> Columns:
        """Copies them, since a vector env may write over its arrays."""
        raw = [np.asarray(_leaf_at(observations, path)) for path, _ in self._observation_leaves]
        columns = []
        for column, (_, leaf) in zip(raw, self._observation_leaves, strict=True):
            if column.shape != (self.size, *leaf.shape):
                raise UserError(
                    f"The vector env returned observations of the shape {column.shape}"
                    f"{where(self, SOLO)}, and not {(self.size, *leaf.shape)}."
                )
            columns.append(column.astype(leaf.graph_dtype))
            for index in _suspect_rows(leaf, columns[-1]):
                read_observation(self, SOLO, self._spaces.observation, self._row(raw, index))
        return columns

    def _checked_rewards(self, rewards: Any) -> Array:
        values = np.array(rewards, np.float64)
        if values.shape != (self.size,):
            raise UserError(
                f"The vector env returned rewards of the shape {values.shape}{where(self, SOLO)}, "
                f"and not {(self.size,)}."
            )
        for value in values[~np.isfinite(values)]:
            read_reward(self, SOLO, value)
        return values


def _leaf_at(batch: Any, path: tuple[Any, ...]) -> Any:
    return functools.reduce(operator.getitem, path, batch)


def _suspect_rows(leaf: Leaf, column: Array) -> list[int]:
    """For the check of one observation, which says what is wrong."""
    if leaf.is_float:
        is_fine = np.isfinite(column)
    elif leaf.kind == "box":
        return []
    else:
        is_fine = (column >= leaf.low) & (column <= leaf.high)
    return [] if is_fine.all() else np.nonzero(~is_fine)[0][:1].tolist()
