"""Takes an env from a training script, outside training.

This needs Ray, which holds the script's registrations.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sagemaker_rl.compat import activation
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.user_script import experiment_of, load_launcher
from sagemaker_rl.training.prepare.env_probe import creator_for
from sagemaker_rl.training.prepare.from_rllib_config import plain_experiment


def env_from_script(
    script: Path, env: Any, arguments: Sequence[str]
) -> tuple[EnvCreator, Mapping[str, Any]]:
    """The creator of `env`, and the script's `env_config`."""
    activation.activate()
    launcher = load_launcher(script, arguments)
    launcher.register_env_creator()
    training = plain_experiment(experiment_of(launcher))["training"]
    config = training.get("config") or {}
    redaction.learn(config)
    script_env = training.get("env") or config.get("env")
    # An env that was given as a class is known to the model only by its name.
    if not isinstance(script_env, str) and getattr(script_env, "__name__", None) == env:
        env = script_env
    return creator_for(env), config.get("env_config") or {}
