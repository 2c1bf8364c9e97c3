"""What a change of settings between two starts of a job means for the work that is already done."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

from sagemaker_rl.config import stop
from sagemaker_rl.job.secrecy.syntax import HIDDEN

Settings = Mapping[str, Any]
"""As `Plan.flat_json` gives them."""

_CONFIG = "rl.training.config."
_ENV_KEYS = (
    "env",
    "env_config",
    "env_wrappers",
    "horizon",
    "no_done_at_end",
    "logged_data",
    "logged_columns",
)
_EVALUATION_KEYS = ("evaluation_config", "custom_evaluation_function")
_ESTIMATE_KEYS = ("gamma", "holdout_fraction")
# These follow the machine, so they may differ between two starts of the very same job.
_PLACEMENT = (
    "num_env_runners",
    "num_envs_per_env_runner",
    "num_learners",
    "num_gpus",
    "evaluation_num_env_runners",
    "num_cpus_per_env_runner",
    "num_gpus_per_env_runner",
    "num_cpus_per_learner",
    "num_gpus_per_learner",
    "num_cpus_for_main_process",
)
_COUNTERS = (*stop.BUDGET_KEYS, "epochs", "rollouts", "trial", "timestamp")


def at_or_below(settings: Settings, names: Collection[str]) -> dict[str, Any]:
    prefixes = tuple(f"{name}." for name in names)
    return {
        key: value for key, value in settings.items() if key in names or key.startswith(prefixes)
    }


def differing(old: Settings, new: Settings) -> list[str]:
    """A value that is hidden may be anything, so it counts as the same."""
    changed = set(old) ^ set(new)
    for key in set(old) & set(new):
        if old[key] != new[key] and HIDDEN not in (old[key], new[key]):
            changed.add(key)
    return sorted(changed)


def learning_settings(settings: Settings) -> dict[str, Any]:
    """Those that make one trial differ from another."""
    placement = {_CONFIG + key for key in _PLACEMENT}
    return {
        key: value
        for key, value in settings.items()
        if key.startswith(_CONFIG) and key not in placement
    }


def in_learning(old: Settings, new: Settings) -> list[str]:
    return differing(learning_settings(old), learning_settings(new))


def is_same_env(old: Settings, new: Settings) -> bool:
    return _agree(old, new, _ENV_KEYS)


def is_comparable(result: str, old: Settings, new: Settings) -> bool:
    """Whether that result measures the same thing under both settings."""
    if result.startswith("evaluation"):
        return _agree(old, new, (*_ENV_KEYS, *_EVALUATION_KEYS))
    if result.startswith(stop.ESTIMATES):
        return _agree(old, new, (*_ENV_KEYS, *_ESTIMATE_KEYS))
    return _agree(old, new, _ENV_KEYS)


def results_that_hold(metrics: Mapping[str, Any], old: Settings, new: Settings) -> dict[str, Any]:
    """A checkpoint's counters, and the scores that still count under the new settings."""
    return {
        key: value
        for key, value in metrics.items()
        if key in _COUNTERS or is_comparable(key, old, new)
    }


def change_lines(old: Settings, new: Settings) -> list[str]:
    return [
        f"Changed since the checkpoint: {key} was {quoted(old, key)} and is now {quoted(new, key)}."
        for key in differing(old, new)
        if key != "rl.training.restore"
    ]


def quoted(settings: Settings, key: str) -> str:
    return json.dumps(settings[key])[:200] if key in settings else "not set"


def _agree(old: Settings, new: Settings, keys: Collection[str]) -> bool:
    names = [_CONFIG + key for key in keys]
    return not differing(_given(at_or_below(old, names)), _given(at_or_below(new, names)))


def _given(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None and value != {}}
