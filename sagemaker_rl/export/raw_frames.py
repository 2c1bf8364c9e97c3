"""Raw observations on which to check a graph that holds wrappers or `preprocess`.

Training records only what those have made of the env's own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sagemaker_rl.algorithms.rllib.algorithm_spec import PolicyDesign
from sagemaker_rl.envs.adapter import AgentSpaces, EnvAdapter
from sagemaker_rl.envs.multi_agent import prepared
from sagemaker_rl.envs.preparation import Preparation
from sagemaker_rl.envs.prepared_adapter import PreparedAdapter
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array, Leaf

_MOST_OBSERVATIONS = 50


def raw_observations(design: PolicyDesign, recorded: list[Any]) -> list[Any]:
    """Noise takes the place of each leaf that the steps change."""
    random = np.random.default_rng(0)
    if design.held.observations:
        space = design.served_space
        return [
            spaces.join(space, [_noise(leaf, random) for _, leaf in spaces.leaves(space)])
            for _ in range(_MOST_OBSERVATIONS)
        ]
    if design.preprocessor is None:
        return recorded
    space = design.encoding.agent.observation
    observations = []
    for observation in recorded[:_MOST_OBSERVATIONS]:
        parts = spaces.read(space, observation)
        for index, steps in design.preprocessor.by_leaf.items():
            parts[index] = _noise(steps.raw, random)
        observations.append(spaces.join(space, parts))
    return observations


def as_in_training(raw: EnvAdapter, design: PolicyDesign) -> EnvAdapter:
    """An env of raw observations, behind the real wrappers and `preprocess`."""
    env = _BehindWrappers(raw, design) if design.held.observations else raw
    steps = design.preprocessor.steps if design.preprocessor else None
    return prepared(env, Preparation(preprocess=steps))


class _BehindWrappers(PreparedAdapter):
    def __init__(self, inner: EnvAdapter, design: PolicyDesign) -> None:
        super().__init__(inner, Preparation())
        self._design = design

    def spaces_of(self, agent: Any) -> AgentSpaces:
        return AgentSpaces(self._design.wrapped_space, self._design.encoding.agent.action)

    def _prepared(self, agent: Any, observation: Any, info: Any, is_over: bool) -> Any:
        return self._design.held.observation(self._design.served_space, observation)


def _noise(leaf: Leaf, random: np.random.Generator) -> Array:
    # Each has its own brightness, or all would look alike once they are made smaller.
    shares = random.random(leaf.shape) * (random.random() if len(leaf.shape) > 1 else 1)
    low = np.where(leaf.low > -1e6, leaf.low, np.minimum(leaf.high, 1) - 2)
    high = np.where(leaf.high - low < 2e6, leaf.high, low + 2)
    noise = low + shares * (high - low)
    return np.asarray(noise if leaf.is_float else noise.round(), leaf.graph_dtype)
