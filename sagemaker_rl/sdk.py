"""Helpers for starting jobs with the SageMaker Python SDK. They import neither the SDK nor Ray."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Mapping
from typing import Any

from sagemaker_rl.config.decoding import UNDOTTED_SEPARATOR, decode_once
from sagemaker_rl.errors import UserError

__all__ = ["command", "hyperparameter_name", "hyperparameters", "metric_definitions"]

_MAX_HYPERPARAMETERS = 100
_MAX_NAME_LENGTH = 256
_MAX_VALUE_LENGTH = 2500
_MAX_METRICS = 40
_SHELL_NAME = re.compile(r"[A-Za-z0-9_-]+")
_NUMBER = r"([-+]?[0-9]*[.]?[0-9]+(?:[eE][-+]?[0-9]+)?)"
_METRICS = (
    "episode_reward_mean",
    "episode_reward_max",
    "episode_reward_min",
    "episode_len_mean",
    "evaluation_return_mean",
    "training_iteration",
    "timesteps_total",
    "episodes_total",
    "steps_per_s",
    "policy_loss",
    "vf_loss",
    "qf_loss",
    "entropy",
)


def hyperparameters(values: Mapping[str, Any]) -> dict[str, str]:
    """Spells hyperparameters for version 3 of the SDK.

    Its start-up script fails on a dot in a name, and on an apostrophe.
    """
    if len(values) > _MAX_HYPERPARAMETERS:
        raise UserError(
            f"A job takes at most {_MAX_HYPERPARAMETERS} hyperparameters. Give some as one "
            "dictionary."
        )
    return {hyperparameter_name(name): _as_text(name, value) for name, value in values.items()}


def hyperparameter_name(name: str) -> str:
    """A name such as `rl.training.config.lr`, as version 3 of the SDK can pass it.

    Use it to name a range in automatic tuning, for example.
    """
    parts = name.split(".") if name.startswith("rl.") else [name]
    spelled = UNDOTTED_SEPARATOR.join(parts)
    is_reversible = len(parts) == 1 or spelled.split(UNDOTTED_SEPARATOR) == parts
    if not (_SHELL_NAME.fullmatch(spelled) and is_reversible and len(spelled) <= _MAX_NAME_LENGTH):
        raise UserError(
            f"Version 3 of the SDK cannot pass the hyperparameter '{name}'. Use up to "
            f"{_MAX_NAME_LENGTH} letters, digits, dashes and single underscores in a name, or "
            "give the setting above it as a dictionary."
        )
    return spelled


def metric_definitions(*custom: str, version: int = 2) -> list[dict[str, str]]:
    """The standard metrics, and those with the labels `custom`, for that version of the SDK."""
    if version not in (2, 3):
        raise UserError(f"`version` is the SDK's, 2 or 3, not {version!r}.")
    labels = dict.fromkeys((*_METRICS, *custom))
    if len(labels) > _MAX_METRICS:
        raise UserError(
            f"A job takes at most {_MAX_METRICS} metrics, so {_MAX_METRICS - len(_METRICS)} "
            "custom ones."
        )
    name, regex = ("Name", "Regex") if version == 2 else ("name", "regex")
    # Matching the character before the label keeps `loss` from matching `vf_loss`.
    return [{name: label, regex: f"(?:^|[ (]){re.escape(label)}: {_NUMBER}"} for label in labels]


def command(script: str) -> str:
    """For version 3's `SourceCode(command=...)`.

    Unlike `entry_script`, it lets a stopped job save its model.
    """
    return (
        f'ln -s "$PWD" /opt/ml/code && SAGEMAKER_PROGRAM={shlex.quote(script)} exec tini -s -- '
        "train"
    )


def _as_text(name: str, value: Any) -> str:
    try:
        is_plain_text = isinstance(value, str) and decode_once(value) == value
        text: str = value if is_plain_text else json.dumps(value)
    except (TypeError, ValueError) as error:
        raise UserError(
            f"The hyperparameter '{name}' must be something that JSON can hold: {error}."
        ) from None
    if "'" in text:
        if name.partition(".")[0] != "rl":
            raise UserError(
                f"Version 3 of the SDK cannot pass the apostrophe in '{name}'. Remove it."
            )
        # Twice, since the start-up script decodes once before it quotes.
        text = json.dumps(json.dumps(value).replace("'", "\\u0027"))
    if len(text) > _MAX_VALUE_LENGTH:
        raise UserError(
            f"The hyperparameter '{name}' takes {len(text):,} characters, and the limit is "
            f"{_MAX_VALUE_LENGTH:,}. Split it into several, or pass data in a channel."
        )
    return text
