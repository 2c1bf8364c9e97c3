"""Which actions an agent may take: those in its space that its mask allows."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import InputError
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.actions import ActionPart, action_parts
from sagemaker_rl.model.spaces import MASK_KEY, Array


class LegalActions:
    def __init__(self, agent: AgentSpaces) -> None:
        self.observation_space = agent.observation
        self.mask_size = masks.size_for(agent.action)
        self.mask_path = masks.find(agent.observation, agent.action)
        self._space = agent.action
        self._parts = action_parts(agent.action, normalize=False, clip=True)
        self._counts = masks.counts_of(agent.action)

    def draw(self, observation: Any, random: np.random.Generator, mask: Any = None) -> Any:
        """Uniformly. A real number with no bound is drawn from the standard normal.

        `mask` is for an observation that holds none.
        """
        allowed = self._allowed(observation, mask)
        choices = iter([random.choice(np.flatnonzero(own)) for own in allowed])
        values = []
        for part in self._parts:
            if part.is_choice:
                flat = np.array([next(choices) for _ in part.leaf.counts])
            else:
                flat = _draw_numbers(part, random)
            values.append(part.leaf.to_python(part.to_env(flat)))
        return spaces.join(self._space, values)

    def checked(self, observation: Any, action: Any) -> Any:
        """In the types of its space. Raises `InputError` if it is not legal."""
        allowed = iter(self._allowed(observation))
        values = []
        pieces = spaces.split(self._space, action, "the action")
        for part, (leaf, value, name) in zip(self._parts, pieces, strict=True):
            if part.is_choice or leaf.is_float:
                array = leaf.read(value, name)
            if part.is_choice:
                for choice, low in zip(array.flat, leaf.low.flat, strict=True):
                    if not next(allowed)[int(choice - low)]:
                        raise InputError(f"{name} holds {choice}, which `{MASK_KEY}` forbids.")
            else:
                # Not the array that was read, which has been cut to float32.
                array = leaf.as_array(value, name)
                _check_bounds(part, array, name)
            values.append(leaf.to_python(array))
        return spaces.join(self._space, values)

    def _allowed(self, observation: Any, mask: Any = None) -> list[Array]:
        """For each choice of the action, which of its values may be taken."""
        mask = np.ones(self.mask_size, bool) if mask is None else mask > 0
        if self.mask_path:
            mask = np.ravel(functools.reduce(operator.getitem, self.mask_path, observation)) > 0
        groups = np.split(mask, np.cumsum(self._counts, dtype=int))[:-1]
        return [group if group.any() else ~group for group in groups]


def _draw_numbers(part: ActionPart, random: np.random.Generator) -> Array:
    low, high = part.bounds
    is_bounded = np.isfinite(low) & np.isfinite(high)
    # Whole numbers are rounded, so those at the ends need as wide a range as the others.
    margin = 0.0 if part.leaf.is_float else 0.5
    numbers = random.standard_normal(len(low))
    numbers[is_bounded] = random.uniform(low[is_bounded] - margin, high[is_bounded] + margin)
    return numbers


def _check_bounds(part: ActionPart, array: Array, name: str) -> None:
    numbers = array.ravel().astype(np.float32)
    for number, low, high in zip(numbers, *part.bounds, strict=True):
        if not low <= number <= high:
            raise InputError(f"{name} holds {number:g}; expected from {low:g} to {high:g}.")
        if not part.leaf.is_float and number % 1:
            raise InputError(f"{name} holds {number:g}; expected a whole number.")
