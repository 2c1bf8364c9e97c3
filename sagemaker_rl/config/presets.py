"""Tuned settings, each with the score that it must reach and the budget that it may spend."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from sagemaker_rl.config.layer import PRESET, Layer
from sagemaker_rl.config.schema import STOP, TRAINING
from sagemaker_rl.errors import SettingError, suggestion


@dataclass(frozen=True)
class Preset:
    name: str
    bar: float
    budget: Mapping[str, int]
    """Limits for the stop rule."""
    training: Mapping[str, Any]
    takes_hours: bool = False
    """Then `make golden` runs it only if it is named."""

    @property
    def layer(self) -> Layer:
        return Layer(PRESET + self.name, ((STOP, self.budget), (TRAINING, self.training)))

    @property
    def budget_in_words(self) -> str:
        units = {"timesteps_total": "steps", "episodes_total": "episodes"}
        return " or ".join(f"{limit:,} {units[key]}" for key, limit in self.budget.items())


@functools.cache
def all_presets() -> dict[str, Preset]:
    document = yaml.safe_load(Path(__file__).with_name("presets.yaml").read_text())
    return {name: Preset(name, **entry) for name, entry in document.items()}


def find_preset(name: str) -> Preset:
    if name not in all_presets():
        raise SettingError(f"Unknown preset '{name}'. {suggestion(name, all_presets())}", "preset")
    return all_presets()[name]
