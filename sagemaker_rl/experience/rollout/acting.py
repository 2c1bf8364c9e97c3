"""One policy in a rollout worker: its graph, with the algorithm's exploration."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from sagemaker_rl.errors import NotFiniteFault
from sagemaker_rl.experience.lanes.interface import Acted
from sagemaker_rl.experience.rollout.task import PolicyTask
from sagemaker_rl.model import spaces
from sagemaker_rl.model.actions import action_parts
from sagemaker_rl.model.exploration import exploration_from_json
from sagemaker_rl.model.graph import open_session
from sagemaker_rl.model.manifest import STATE_IN
from sagemaker_rl.model.spaces import Array

NOT_FINITE = "The policy gave NaN or infinity. Lower `lr`, or set `grad_clip`."


class WorkerPolicy:
    """It keeps each lane's recurrent state, which is empty without memory."""

    def __init__(self, task: PolicyTask) -> None:
        self.task = task
        self.exploration = exploration_from_json(task.exploration)
        self._actions = action_parts(task.action_space, task.normalize_actions, task.clip_actions)
        self._leaf_starts = np.cumsum([part.leaf.size for part in self._actions])[:-1]
        self._inputs = spaces.tensor_names(task.observation_space, "observations")
        self._random = np.random.default_rng()
        self._initial_state = np.array(task.initial_state, np.float32)
        self._states: dict[int, Array] = {}

    def load(self, graph: bytes) -> None:
        # Noisy nets draw inside the graph, and each session would draw the same numbers again.
        onnxruntime.set_seed(int(self._random.integers(2**31)))
        self._session = open_session(graph, "The policy")

    def begin_episodes(self, lanes: Sequence[int]) -> None:
        for lane in lanes:
            self.exploration.begin_episode(lane)
            self._states[lane] = self._initial_state

    def states_of(self, lanes: Sequence[int]) -> Array:
        return np.array([self._states[lane] for lane in lanes])

    def act(self, observations: Sequence[Array], steps: int, lanes: Sequence[int]) -> Acted:
        """Takes an array for each leaf of the observation space, with a row for each lane."""
        feed = dict(zip(self._inputs, observations, strict=True))
        states = self.states_of(lanes)
        if states.size:
            outputs, states = self._session.run(None, feed | {STATE_IN: states})
            self._states.update(zip(lanes, states, strict=True))
        else:
            (outputs,) = self._session.run(None, feed)
        if not spaces.is_moderate(outputs):
            raise NotFiniteFault(NOT_FINITE)
        return Acted(self.exploration.act(outputs, steps, lanes, self._random), outputs, states)

    def env_action(self, action: Array) -> Any:
        flats = np.split(action.ravel(), self._leaf_starts)
        pairs = zip(self._actions, flats, strict=True)
        values = [part.leaf.to_python(part.to_env(part.rescale(flat))) for part, flat in pairs]
        return spaces.join(self.task.action_space, values)
