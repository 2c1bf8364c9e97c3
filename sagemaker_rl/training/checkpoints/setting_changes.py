"""What a change of settings between two starts of a job means for the work that is already done."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

from sagemaker_rl.config import stop
from sagemaker_rl.config.decoding import decode
from sagemaker_rl.job.secrecy.syntax import HIDDEN

Settings = Mapping[str, Any]
"""As `Plan.flat_json` gives them. Those of a trial also hold its fingerprint."""

FINGERPRINT = "fingerprint."
CODE = FINGERPRINT + "setting."
"""The code and the data that a setting stands for."""
FILE = FINGERPRINT + "file."
CHANNEL = FINGERPRINT + "channel."
HYPERPARAMETER = FINGERPRINT + "hyperparameter."
CONSTANT = FINGERPRINT + "constant."
"""A number in the code that may be the budget."""
_IN_WORDS = {
    CONSTANT: "the constant {}",
    CODE: "the code or data of `{}`",
    FILE: "the content of {}",
    CHANNEL: "the content of the channel {}",
    HYPERPARAMETER: "the hyperparameter {}",
}
_STOP = "rl.training.stop"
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
    "custom_resources_for_main_process",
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
    return sorted(key for key in changed if _counts(key, old, new))


def _counts(key: str, old: Settings, new: Settings) -> bool:
    if not key.startswith(FINGERPRINT):
        return True
    # Older checkpoints have no fingerprint, and an env need not read the same files each time.
    if key.startswith(FILE) or not (has_fingerprint(old) and has_fingerprint(new)):
        return key in old and key in new
    return not all(_is_a_limit(key, own) for own in (old, new) if key in own)


def _is_a_limit(key: str, settings: Settings) -> bool:
    value = decode(settings[key])
    return stop.may_hold_a_limit(key, value) and value in at_or_below(settings, [_STOP]).values()


def has_fingerprint(settings: Settings) -> bool:
    return CODE + "env" in settings


def hyperparameters_in(settings: Settings) -> dict[str, Any]:
    """Those that the script reads itself."""
    own = (key for key in settings if key.startswith(HYPERPARAMETER))
    return {key.removeprefix(HYPERPARAMETER): settings[key] for key in own}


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


def in_problem(old: Settings, new: Settings) -> list[str]:
    """The changes after which no earlier score or step counts."""
    return _changes(old, new, _ENV_KEYS)


def is_comparable(result: str, old: Settings, new: Settings) -> bool:
    """Whether that result measures the same thing under both settings."""
    if result.startswith("evaluation"):
        return not _changes(old, new, (*_ENV_KEYS, *_EVALUATION_KEYS))
    if result.startswith(stop.ESTIMATES):
        return not _changes(old, new, (*_ENV_KEYS, *_ESTIMATE_KEYS))
    return not in_problem(old, new)


def results_that_hold(metrics: Mapping[str, Any], old: Settings, new: Settings) -> dict[str, Any]:
    """A checkpoint's counters, and the scores that still count under the new settings."""
    return {
        key: value
        for key, value in metrics.items()
        if key in _COUNTERS or is_comparable(key, old, new)
    }


def change_lines(old: Settings, new: Settings) -> list[str]:
    return [
        f"Changed since the checkpoint: {described(key, old, new)}."
        for key in differing(old, new)
        if key != "rl.training.restore"
    ]


def described(key: str, old: Settings, new: Settings) -> str:
    kind = next((kind for kind in _IN_WORDS if key.startswith(kind)), None)
    name = _IN_WORDS[kind].format(key.removeprefix(kind)) if kind else key
    if kind in (None, HYPERPARAMETER, CONSTANT):
        return f"{name} was {quoted(old, key)} and is now {quoted(new, key)}"
    return name


def quoted(settings: Settings, key: str) -> str:
    return json.dumps(settings[key])[:200] if key in settings else "not set"


def _changes(old: Settings, new: Settings, keys: Collection[str]) -> list[str]:
    """In these settings, and in the fingerprint of all but the other settings of evaluation."""
    names = [*(_CONFIG + key for key in keys), FINGERPRINT.rstrip(".")]
    left_out = [CODE + key for key in _EVALUATION_KEYS if key not in keys]
    changed = dict.fromkeys(set(differing(_given(old), _given(new))) - set(left_out))
    return sorted(at_or_below(changed, names))


def _given(settings: Settings) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value is not None and value != {}}
