"""A rollout worker's env, made with the hyperparameters that the trainer's was made with."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sagemaker_rl.config.decoding import decode
from sagemaker_rl.config.hyperparameters import hyperparameter_layer, is_setting, overlaid
from sagemaker_rl.config.schema import CONFIG
from sagemaker_rl.envs.adapter import EnvAdapter
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.env_choice import EnvChoice, choose_env
from sagemaker_rl.experience.rollout.fleet import ARGUMENTS_VARIABLE
from sagemaker_rl.experience.rollout.task import Task
from sagemaker_rl.job.secrecy import references
from sagemaker_rl.job.secrecy.syntax import HIDDEN

_ENV_CONFIG = (*CONFIG, "env_config")


def make_env(choice: EnvChoice, given: Mapping[str, Any], task: Task) -> EnvAdapter:
    """`given` are the user's hyperparameters, which can hold the secrets that the task lacks."""
    if ARGUMENTS_VARIABLE not in os.environ:  # A job's own workers inherit all from the job.
        choice = _as_in_training(choice, given, task)
    return choose_env(task.env, task.env_setup, choice, preprocesses=True).make()


def _as_in_training(choice: EnvChoice, given: Mapping[str, Any], task: Task) -> EnvChoice:
    flags = {own.partition("=")[0] for own in choice.script_arguments}
    stored = {name: own for name, own in task.hyperparameters.items() if f"--{name}" not in flags}
    # A store may be someone else's, so the variables that it names must not count as the user's.
    secret = [
        name
        for name, value in stored.items()
        if name not in given and (HIDDEN in json.dumps(value) or references.names_in(value))
    ]
    config = dict(choice.config or {})
    omitted = [key for key in task.env_setup.omitted_config_keys if key not in config]
    lacking = _env_config_in({name: stored[name] for name in secret})
    entries = {key: value for key, value in _env_config_in(given).items() if key in omitted}
    missing = [f"env_config.{key}" for key in omitted if key in lacking and key not in entries]
    missing += [name for name in secret if choice.script and not is_setting(name)]
    if missing:
        raise UserError(
            f"The trainer's hyperparameters set {', '.join(missing)}, and the policy store holds "
            "no secrets. Give the worker those hyperparameters with --hyperparameters FILE."
        )
    known = {name: value for name, value in stored.items() if name not in secret} | dict(given)
    choice = replace(choice, config=config, hyperparameters=known or None)
    of_script = choice.loaded_script.env_config if choice.loaded_script else {}
    # In place, since another copy of the choice would load the script again.
    config |= {key: overlaid(of_script.get(key), value) for key, value in entries.items()}
    return choice


def _env_config_in(hyperparameters: Mapping[str, Any]) -> dict[str, Any]:
    config: dict[str, Any] = {}
    for path, encoded in hyperparameter_layer(hyperparameters).entries:
        if path[: len(_ENV_CONFIG)] == _ENV_CONFIG:
            value = decode(encoded)
            for key in reversed(path[len(_ENV_CONFIG) :]):
                value = {key: value}
            config = overlaid(config, value) or {}
    return config
