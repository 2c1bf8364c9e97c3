"""Gymnasium's vector envs, under each of their ways to reset a copy that has ended."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from sagemaker_rl.envs import mask_sources
from sagemaker_rl.envs.adapter import ALL, SOLO, AgentSpaces, EnvAdapter, Step
from sagemaker_rl.envs.checks import read_observation, read_reward, where
from sagemaker_rl.envs.exits import ExitsAsFaults
from sagemaker_rl.envs.preparation import AgentView, Preparation
from sagemaker_rl.errors import UserError
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.spaces import Array, Leaf, Space

_LARGEST_FLOAT32 = np.finfo(np.float32).max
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
        self.info: Mapping[str, Any] = {}
        self._own = AgentSpaces.from_gym(env.single_observation_space, env.single_action_space)
        self._own_leaves = spaces.leaves(self._own.observation)
        self._action_leaves = [leaf for _, leaf in spaces.leaves(self._own.action)]
        if isinstance(inner := env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
            # Theirs is that of the copies' class, which the next vector env writes over.
            inner.metadata = {**inner.metadata, "autoreset_mode": inner.autoreset_mode}
        self._mode = AutoresetMode(env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP))
        self._expected: Space | None = None
        self.prepare(Preparation())

    def prepare(self, preparation: Preparation) -> None:
        self._view = AgentView(self._own, preparation)
        self._spaces = self._view.spaces
        self._mask_source = preparation.mask_source
        self._mask_method = None
        if self._mask_source == mask_sources.METHOD:
            self._mask_method = mask_sources.required_method(self.layers())

    def expect(self, space: Space) -> None:
        """From now on, the columns are checked and have the types of this space's graph."""
        self._expected = space

    def possible_agents(self) -> list[Any]:
        return [SOLO]

    def spaces_of(self, agent: Any) -> AgentSpaces:
        return self._spaces

    def reset_all(self, seed: int | None) -> None:
        with ExitsAsFaults(), self.folder:
            observations, self.info = self.env.reset(seed=seed)
        self.observations = self._shown(self._columns(observations), self._masks(self.info), None)
        self.is_resetting = np.zeros(self.size, bool)

    def step_all(self, actions: Columns) -> VectorStep:
        typed = [
            column.astype(leaf.dtype, copy=False)
            for column, leaf in zip(actions, self._action_leaves, strict=True)
        ]
        with ExitsAsFaults(), self.folder:
            result = self.env.step(spaces.join(self._spaces.action, typed))
        observations, rewards, terminated, truncated, self.info = result
        columns = self._columns(observations)
        allowed = self._masks(self.info)
        terminated = np.array(terminated, bool)
        truncated = np.array(truncated, bool)
        has_ended = terminated | truncated
        before = self._forgetting(self.is_resetting)
        if self._mode is AutoresetMode.NEXT_STEP or not has_ended.any():
            last = self.observations = self._shown(columns, allowed, before)
            self.is_resetting = has_ended
        else:
            if self._mode is AutoresetMode.SAME_STEP:
                final_masks = self._final_masks(allowed, has_ended)
                last = self._shown(self._with_final(columns, has_ended), final_masks, before)
            else:
                last = self._shown(columns, allowed, before)
                columns, allowed = self._reset_ended(allowed, has_ended)
            self.observations = self._shown(columns, allowed, self._forgetting(has_ended))
        return VectorStep(last, self._checked_rewards(rewards), terminated, truncated)

    def idle_actions(self) -> Columns:
        """Legal ones, for the copies whose steps nobody uses."""
        actions = [np.stack([leaf.example()] * self.size) for leaf in self._action_leaves]
        if path := masks.find(self._spaces.observation, self._spaces.action):
            paths = [own for own, _ in spaces.leaves(self._spaces.observation)]
            allowed = self.observations[paths.index(path)].reshape(self.size, -1) > 0
            for column, leaf in zip(actions, self._action_leaves, strict=True):
                if leaf.kind == "box":
                    continue
                for place, count in zip(np.ndindex(leaf.shape), leaf.counts, strict=True):
                    column[:, *place] = allowed[:, :count].argmax(axis=1) + int(leaf.low[place])
                    allowed = allowed[:, count:]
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

    def _columns(self, observations: Any) -> Columns:
        """As the env gave them."""
        columns = [np.asarray(_leaf_at(observations, path)) for path, _ in self._own_leaves]
        for column, (_, leaf) in zip(columns, self._own_leaves, strict=True):
            if column.shape != (self.size, *leaf.shape):
                raise UserError(
                    f"The vector env returned observations of the shape {column.shape}"
                    f"{where(self, SOLO)}, and not {(self.size, *leaf.shape)}."
                )
        return columns

    def _masks(self, info: Mapping[str, Any], of_method: bool = True) -> Array | None:
        if not (self._mask_source and self._view.mask_size):
            return None
        size = self._view.mask_size
        if self._mask_method and of_method:
            with self.folder:
                rows = self._mask_method()
        else:
            rows = mask_sources.in_info(info)
        return mask_sources.checked_rows(rows, self.size, size, self._mask_source)

    def _final_masks(self, allowed: Array | None, has_ended: Array) -> Array | None:
        """A method can no longer be asked about the episode that has ended."""
        final = self._masks(self.info.get("final_info", {}), of_method=False)
        return _of_ended(has_ended, final, allowed)

    def _with_final(self, columns: Columns, has_ended: Array) -> Columns:
        if "final_obs" not in self.info:
            raise UserError(
                "The vector env resets in the same step, so its info must hold `final_obs`."
            )
        final = self.info["final_obs"]
        last = [column.copy() for column in columns]
        for index in has_ended.nonzero()[0].tolist():
            is_batched_by_leaf = isinstance(final, Mapping | tuple)
            for column, (path, _) in zip(last, self._own_leaves, strict=True):
                own = (
                    _leaf_at(final, path)[index]
                    if is_batched_by_leaf
                    else _leaf_at(final[index], path)
                )
                column[index] = own
        return last

    def _reset_ended(self, allowed: Array | None, has_ended: Array) -> tuple[Columns, Array | None]:
        with ExitsAsFaults(), self.folder:
            observations, info = self.env.reset(options={"reset_mask": has_ended.copy()})
        return self._columns(observations), _of_ended(has_ended, self._masks(info), allowed)

    def _forgetting(self, starting: Array) -> Columns:
        """What the copies showed, with no frames for those that start an episode."""
        before = list(self.observations)
        for index in self._view.preprocessor.stacks if self._view.preprocessor else ():
            before[index] = before[index].copy()
            before[index][starting] = 0
        return before

    def _shown(self, columns: Columns, allowed: Array | None, before: Columns | None) -> Columns:
        """New arrays, since a vector env may write over its own."""
        raw_space = self._view.raw_space
        if allowed is not None:
            observations = masks.with_mask(spaces.join(self._own.observation, columns), allowed)
            columns = [_leaf_at(observations, path) for path, _ in spaces.leaves(raw_space)]
        if preprocessor := self._view.preprocessor:
            typed = self._typed(raw_space, columns, preprocessor.by_leaf)
            columns = preprocessor.apply(typed, before)
        if self._expected is None:
            return [column.copy() for column in columns]
        return self._typed(self._expected, columns, range(len(columns)))

    def _typed(self, space: Space, columns: Columns, indices: Iterable[int]) -> Columns:
        leaves = spaces.leaves(space)
        typed = list(columns)
        for index in indices:
            _, leaf = leaves[index]
            for row in _suspect_rows(leaf, columns[index]):
                read_observation(self, SOLO, space, self._row(columns, row))
            typed[index] = columns[index].astype(leaf.graph_dtype)
        return typed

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


def _of_ended(has_ended: Array, theirs: Array | None, others: Array | None) -> Array | None:
    if theirs is None or others is None:
        return None
    return np.where(has_ended[:, np.newaxis], theirs, others)


def _leaf_at(batch: Any, path: tuple[Any, ...]) -> Any:
    return functools.reduce(operator.getitem, path, batch)


def _suspect_rows(leaf: Leaf, column: Array) -> list[int]:
    """For the check of one observation, which says what is wrong."""
    if leaf.is_float:
        is_fine = np.abs(column) <= _LARGEST_FLOAT32
    elif leaf.kind == "box":
        if not leaf.would_lose_fractions(column):
            return []
        is_fine = column % 1 == 0
    else:
        is_fine = (column >= leaf.low) & (column <= leaf.high)
    return [] if is_fine.all() else np.nonzero(~is_fine)[0][:1].tolist()
