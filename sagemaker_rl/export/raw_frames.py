"""Raw observations on which to check a graph that holds `preprocess`.

Training records only what the steps have made of the env's own.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from sagemaker_rl.algorithms.rllib.algorithm_spec import PolicyDesign
from sagemaker_rl.model import spaces
from sagemaker_rl.model.spaces import Array, Leaf

_MOST_OBSERVATIONS = 50


def raw_observations(design: PolicyDesign, recorded: list[Any]) -> list[Any]:
    """Noise takes the place of each leaf that the steps change."""
    if design.preprocessor is None:
        return recorded
    random = np.random.default_rng(0)
    space = design.encoding.agent.observation
    observations = []
    for observation in recorded[:_MOST_OBSERVATIONS]:
        parts = spaces.read(space, observation)
        for index, steps in design.preprocessor.by_leaf.items():
            parts[index] = _noise(steps.raw, random)
        observations.append(spaces.join(space, parts))
    return observations


def _noise(leaf: Leaf, random: np.random.Generator) -> Array:
    # Each has its own brightness, or all would look alike once they are made smaller.
    shares = random.random(leaf.shape) * random.random()
    low = np.where(leaf.low > -1e6, leaf.low, np.minimum(leaf.high, 1) - 2)
    high = np.where(leaf.high < 1e6, leaf.high, low + 2)
    noise: Array = (low + shares * (high - low)).astype(leaf.graph_dtype)
    return noise
