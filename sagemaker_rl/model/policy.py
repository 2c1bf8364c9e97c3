"""What `load_policy` returns."""

from __future__ import annotations

from typing import Any

import numpy as np

from sagemaker_rl.errors import InputError
from sagemaker_rl.model import masks, spaces
from sagemaker_rl.model.graph import Graph
from sagemaker_rl.model.spaces import Array


class Policy:
    """Takes raw observations and gives the actions for `env.step`. Get one from `load_policy`."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._state: Array | None = None
        self._random = np.random.default_rng()

    @property
    def is_recurrent(self) -> bool:
        return self._graph.entry.state_size > 0

    def reset(self, seed: int | None = None) -> None:
        """Starts an episode: clears the state that `act` carries.

        `seed` makes sampled actions repeatable.
        """
        self._state = None
        if seed is not None:
            self._random = np.random.default_rng(seed)

    def act(self, observation: Any, *, deterministic: bool = True, action_mask: Any = None) -> Any:
        """The action for one observation.

        A recurrent policy keeps its state between calls, until `reset`. `action_mask` is for a
        policy whose env gives its mask in `info` or from `action_masks()`.
        """
        action, self._state = self.step(
            observation, self._state, deterministic=deterministic, action_mask=action_mask
        )
        return action

    def step(
        self,
        observation: Any,
        state: Any = None,
        *,
        deterministic: bool = True,
        action_mask: Any = None,
    ) -> tuple[Any, Array | None]:
        """Like `act`, but the caller carries the state.

        Pass None at an episode's start, and after that the state that the last call returned.
        """
        graph = self._graph
        space = graph.entry.observation_space
        if action_mask is not None:
            observation = masks.given_apart(space, observation, action_mask)
        parts = spaces.read(space, observation)
        columns = [part[np.newaxis] for part in parts]
        graph.check_mask(columns)
        if deterministic not in (True, False):
            raise InputError(f"`deterministic` must be True or False, not {deterministic!r:.50}.")
        random = None if deterministic else self._random
        prediction = graph.run(columns, graph.read_states([state]), random).row(0)
        return graph.env_action(prediction.action_parts), prediction.state
