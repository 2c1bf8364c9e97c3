"""A policy that may explore, and that knows the probabilities with which it acts, so that they can
be recorded.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sagemaker_rl.errors import UserError
from sagemaker_rl.model import spaces
from sagemaker_rl.model.actions import MASKED_OUT
from sagemaker_rl.model.graph import Graph, Prediction
from sagemaker_rl.model.spaces import Array, Leaf


@dataclass(frozen=True)
class Exploring:
    sample: bool = False
    epsilon: float = 0.0
    """The share of steps that take a uniformly random action."""


class ExploringPolicy:
    """Plays one episode. After `act`, its attributes describe that step."""

    def __init__(self, graph: Graph, exploring: Exploring, random: np.random.Generator) -> None:
        self.graph = graph
        self._exploring = exploring
        self._random = random
        self._state: Array | None = None
        space = graph.entry.action_space
        self._kind = space.kind if isinstance(space, Leaf) else None
        is_bounded = self._kind == "box" and np.isfinite(graph.parts[0].bounds).all()
        if exploring.epsilon and self._kind != "discrete" and not is_bounded:
            raise UserError(
                "--epsilon needs a Discrete action space or a bounded Box. Use --sample."
            )
        self.observation: list[Array] = []
        self.log_probability: float | None = None
        self.probabilities: Array | None = None

    def act(self, observation: Any) -> Any:
        graph = self.graph
        exploring = self._exploring
        self.observation = spaces.read(graph.entry.observation_space, observation)
        columns = [part[np.newaxis] for part in self.observation]
        states = graph.read_states([self._state])
        prediction = graph.run(columns, states, self._random if exploring.sample else None).row(0)
        self._state = prediction.state
        chosen = (
            self._choice(prediction) if self._kind == "discrete" else self._other_action(prediction)
        )
        parts = [
            part.leaf.to_python(value) for part, value in zip(graph.parts, chosen, strict=True)
        ]
        return spaces.join(graph.entry.action_space, parts)

    def _choice(self, prediction: Prediction) -> list[Array]:
        (part,) = self.graph.parts
        epsilon = self._exploring.epsilon
        # A custom distribution's parameters need not be a score for each action.
        scores = np.asarray(
            prediction.parameters if self.graph.entry.distribution else np.zeros(part.width),
            np.float64,
        )
        if self._exploring.sample:
            own = np.exp(scores - scores.max())
        else:
            own = np.arange(part.width) + part.leaf.low == prediction.action_parts[0]
        allowed = scores > MASKED_OUT
        self.probabilities = shares = (
            1 - epsilon
        ) * own / own.sum() + epsilon * allowed / allowed.sum()
        index = (
            self._random.choice(part.width, p=shares)
            if epsilon or self._exploring.sample
            else shares.argmax()
        )
        self.log_probability = math.log(shares[index])
        return [part.to_env(np.array(index))]

    def _other_action(self, prediction: Prediction) -> list[Array]:
        epsilon = self._exploring.epsilon
        logged = prediction.log_probabilities
        # A mix with random real numbers has no density if the policy's own action is certain, so
        # none is stored.
        self.log_probability = None if epsilon or logged is None else float(logged)
        if self._random.random() < epsilon:
            return [part.to_env(self._random.uniform(*part.bounds)) for part in self.graph.parts]
        return prediction.action_parts
