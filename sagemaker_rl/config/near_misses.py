"""Notices hyperparameters that were meant as settings, but only reach the script."""

from __future__ import annotations

import re
from collections.abc import Iterable

from sagemaker_rl.config import schema, stop
from sagemaker_rl.config.hyperparameters import is_setting
from sagemaker_rl.config.legacy_keys import rules_for
from sagemaker_rl.config.schema import (
    CONFIG,
    LAUNCHER,
    MODEL,
    REPLAY,
    STOP,
    TRAINING,
    AlgorithmSchema,
    Path,
)

# What begins like a setting, whatever follows. The first is matched against the key's words.
_BEGINS_WITH_RL = re.compile(r"r[l1i]_?(training|launcher|config)(_|$)")
_BEGINS_WITH_A_SECTION = re.compile(
    r"training\.(config|stop)\b|(launcher|env_config|config\.(env|evaluation)_config)\.",
    re.IGNORECASE,
)


def near_miss_notices(keys: Iterable[str], algorithm: AlgorithmSchema) -> list[str]:
    """A bare name such as `lr` gets none, since scripts have arguments by such names."""
    names = _names_by_words(algorithm)
    notices = []
    for key in keys:
        if is_setting(key):
            continue
        words = _words(key)
        endings = ("_".join(words[start:]) for start in range(len(words)))
        meant = [names[ending] for ending in endings if ending in names]
        if meant:
            notices.append(
                f"The hyperparameter '{key}' only reaches the script. Did you mean '{meant[0]}'?"
            )
        elif _BEGINS_WITH_RL.match("_".join(words)) or _BEGINS_WITH_A_SECTION.match(key):
            rule = "Settings begin with 'rl.training.' or 'rl.launcher.'."
            notices.append(f"The hyperparameter '{key}' only reaches the script. {rule}")
    return notices


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", name[:200].lower())


def _names_by_words(algorithm: AlgorithmSchema) -> dict[str, str]:
    """Each setting, by the words of its last two parts, as in `config_lr`."""
    model = schema.model_kinds(algorithm)
    sections: dict[Path, Iterable[str]] = {
        LAUNCHER: schema.LAUNCHER_KINDS,
        TRAINING: (*schema.TRAINING_KINDS, "stop"),
        STOP: stop.RESULT_PATHS,
        CONFIG: schema.config_kinds(algorithm),
        MODEL: model,
        (*CONFIG, "model"): model,
        REPLAY: schema.REPLAY_KINDS,
    }
    paths = list(rules_for(algorithm))
    for section, keys in sections.items():
        paths += [(*section, key) for key in keys]
    names = {}
    for path in paths:
        words = _words(".".join(path[-2:]))
        names["_".join(words)] = schema.dotted(path)
    return names
