"""A policy that may explore, and that keeps the probability of its action for the recording."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from sagemaker_rl.errors import UserError
from sagemaker_rl.model import sampling, spaces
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
        random = self._random if exploring.sample else None
        prediction = graph.run(columns, states, random).row(0)
        self._state = prediction.state
        if self._kind == "discrete":
            return graph.env_action(self._discrete_action(prediction))
        return graph.env_action(self._other_action(prediction))

    def _discrete_action(self, prediction: Prediction) -> list[Array]:
        (part,) = self.graph.parts
        exploring = self._exploring
        if self.graph.entry.distribution:
            scores = np.asarray(prediction.parameters, np.float64)
        else:
            # A custom distribution's parameters need not be a score for each action.
            scores = np.zeros(part.width)

        if exploring.sample:
            probabilities = sampling.softmax(scores)
        else:
            best = np.asarray(prediction.action_parts[0] - part.leaf.low)
            probabilities = sampling.one_hot(best, part.width)
        self.probabilities = sampling.with_epsilon(probabilities, scores, exploring.epsilon)

        if exploring.epsilon or exploring.sample:
            index = self._random.choice(part.width, p=self.probabilities)
        else:
            index = int(self.probabilities.argmax())
        self.log_probability = math.log(self.probabilities[index])
        return [part.to_env(np.array(index))]

    def _other_action(self, prediction: Prediction) -> list[Array]:
        epsilon = self._exploring.epsilon
        log_density = prediction.log_probabilities
        # A mix with random real numbers has no density if the policy's own action is certain, so
        # none is stored.
        self.log_probability = None if epsilon or log_density is None else float(log_density)
        if self._random.random() < epsilon:
            return [part.to_env(self._random.uniform(*part.bounds)) for part in self.graph.parts]
        return prediction.action_parts
