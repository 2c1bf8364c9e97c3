"""Saves and restores the statistics of `normalize_rewards`."""

from __future__ import annotations

import json
from dataclasses import asdict
from pathlib import Path

from sagemaker_rl.algorithms.engine.loop import EngineAlgorithm
from sagemaker_rl.algorithms.engine.reward_scale import RewardScale
from sagemaker_rl.algorithms.rllib.observation_filter import Moments
from sagemaker_rl.job import files

_NAME = "reward_scale.json"
_FORMAT_VERSION = 2


def save(algorithm: EngineAlgorithm, folder: Path) -> None:
    scales = algorithm.reward_scales
    document = {
        "format_version": _FORMAT_VERSION,
        "policies": {policy: asdict(own.moments) for policy, own in scales.items()},
        "largest_rewards": {policy: own.largest for policy, own in scales.items()},
    }
    files.write_json(folder / _NAME, document)


def restore(algorithm: EngineAlgorithm, folder: Path) -> None:
    """A checkpoint from before the setting was switched on has none."""
    if (folder / _NAME).exists():
        document = json.loads((folder / _NAME).read_bytes())
        for policy, moments in document["policies"].items():
            algorithm.reward_scales[policy] = scale = RewardScale(Moments(**moments))
            scale.largest = document.get("largest_rewards", {}).get(policy, scale.largest)
