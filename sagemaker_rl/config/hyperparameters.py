"""Hyperparameters: as a layer of settings, and from the command line."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

from sagemaker_rl.config.decoding import UNDOTTED_SEPARATOR, check_size, decode
from sagemaker_rl.config.layer import HYPERPARAMETER, Layer
from sagemaker_rl.config.schema import Path as SettingPath
from sagemaker_rl.errors import UserError

OUR_PREFIXES = ("rl.training", "rl.launcher", f"rl{UNDOTTED_SEPARATOR}")
"""Other hyperparameters under `rl.` can only be for a preset of Coach."""


def hyperparameter_layer(hyperparameters: Mapping[str, Any]) -> Layer:
    """The hyperparameters under `rl`.

    A longer key wins over a dictionary that holds the same setting.
    """
    entries: list[tuple[SettingPath, Any]] = []
    for key in sorted(hyperparameters, key=lambda key: (len(_parts(key)), key)):
        if is_setting(key):
            check_size(hyperparameters[key], f"The hyperparameter '{key}'")
            entries += _with_dotted_keys_split(tuple(_parts(key)[1:]), hyperparameters[key])
    return Layer(HYPERPARAMETER, tuple(entries))


def is_setting(key: str) -> bool:
    return _parts(key)[0] == "rl"


def _parts(key: str) -> list[str]:
    return key.split(UNDOTTED_SEPARATOR if key.startswith(f"rl{UNDOTTED_SEPARATOR}") else ".")


def repeat_notices(hyperparameters: Mapping[str, Any]) -> list[str]:
    """For a setting that is given both with dots and without."""
    notices = []
    for key, value in hyperparameters.items():
        twin = ".".join(_parts(key))
        if twin == key or twin not in hyperparameters:
            continue
        if decode(hyperparameters[twin]) != decode(value):
            notices.append(
                f"The hyperparameters '{twin}' and '{key}' mean the same. Where they differ, "
                f"'{key}' wins."
            )
    return notices


def _with_dotted_keys_split(path: SettingPath, value: Any) -> Iterator[tuple[SettingPath, Any]]:
    """Lets the nested form mix in dotted keys, as in {"training.config.lr": 0.1}."""
    if path in ((), ("training",), ("training", "config")) and isinstance(decode(value), Mapping):
        for key, child in decode(value).items():
            yield from _with_dotted_keys_split((*path, *str(key).split(".")), child)
    else:
        yield path, value


def overlaid(below: Any, above: Any) -> Any:
    """When a hyperparameter is given twice, dictionaries merge and any other value is replaced."""
    if not isinstance(below, dict) or not isinstance(above, dict):
        return above
    return below | {key: overlaid(below.get(key), value) for key, value in above.items()}


def parse_assignment(assignment: str) -> tuple[str, str]:
    key, equals, value = assignment.partition("=")
    if not equals or not key.strip():
        raise UserError(
            f"'{key}' is not of the form KEY=VALUE, as in rl.training.config.lr=0.0003."
        )
    return key.strip(), value
