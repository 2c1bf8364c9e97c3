"""Turns RLlib's config objects in a script's experiment into plain dictionaries."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.policy.policy import PolicySpec

from sagemaker_rl.algorithms.rllib.algorithm_settings import ALGORITHMS, KEYS
from sagemaker_rl.errors import SettingError

_BOOKKEEPING = (
    "algo_class",
    "_is_frozen",
    "_prior_exploration_config",
    "_per_module_overrides",
    "simple_optimizer",
)


def plain_experiment(experiment: Any) -> dict[str, Any]:
    if isinstance(experiment, AlgorithmConfig):
        experiment = {"training": {"config": experiment}}
    if not isinstance(experiment, Mapping) or "training" not in experiment:
        got = type(experiment).__name__
        if isinstance(experiment, Mapping):
            got = f"the keys {list(experiment)}"
        raise SettingError(
            f'`get_experiment_config` must return {{"training": {{...}}}}, but it gave {got}.'
        )
    training = experiment["training"]
    if isinstance(training, AlgorithmConfig):
        training = {"config": training}
    if not isinstance(training, Mapping):
        return dict(experiment)
    training = dict(training)
    config = training.get("config")
    if isinstance(config, AlgorithmConfig):
        names = {cls: name for name, cls in ALGORITHMS.items()}
        training.setdefault("run", names.get(config.algo_class, config.algo_class))
        training["config"] = _changes(vars(config), vars(type(config)()))
    elif isinstance(config, Mapping) and "_model_config" in config and "_learner_class" in config:
        # `to_dict` writes out every default, among them many that nothing reads.
        cls: Any = ALGORITHMS.get(str(training.get("run")).upper(), training.get("run"))
        default = getattr(cls, "get_default_config", AlgorithmConfig)()
        training["config"] = _changes(config, default.to_dict())
    elif isinstance(config, Mapping):
        training["config"] = {key: _plain(value) for key, value in config.items()}
    if dataclasses.is_dataclass(training.get("checkpoint_config")):
        given = vars(training["checkpoint_config"])
        training["checkpoint_config"] = _changes(given, vars(type(training["checkpoint_config"])()))
    return {**experiment, "training": training}


def _changes(values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    changes = {}
    for attribute, value in values.items():
        if attribute in _BOOKKEEPING or (
            attribute in defaults and _same(value, defaults[attribute])
        ):
            continue
        if (
            isinstance(value, dict)
            and isinstance(defaults.get(attribute), dict)
            and attribute != "policies"
        ):
            value = {
                key: item
                for key, item in value.items()
                if not _same(item, defaults[attribute].get(key, ...))
            }
        changes[KEYS.get(attribute, attribute)] = _plain(value)
    return changes


def _plain(value: Any) -> Any:
    if isinstance(value, AlgorithmConfig):
        return _changes(vars(value), vars(type(value)()))
    if isinstance(value, DefaultModelConfig):
        changes = _changes(vars(value), vars(DefaultModelConfig()))
        # This default differs from PPO's own, and RLlib lets it win.
        return {"vf_share_layers": value.vf_share_layers, **changes}
    return value


def _same(value: Any, default: Any) -> bool:
    if isinstance(value, PolicySpec) and isinstance(default, PolicySpec):
        return vars(value) == vars(default)
    try:
        return value is default or bool(value == default)
    except ValueError:  # Arrays.
        return False
