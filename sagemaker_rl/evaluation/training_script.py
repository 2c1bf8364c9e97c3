"""Takes an env and scripted policies from a training script, outside training.

This needs Ray, which holds the script's registrations.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sagemaker_rl.algorithms.rllib import scripted
from sagemaker_rl.compat import activation
from sagemaker_rl.config import value_types
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.user_script import experiment_of, load_launcher
from sagemaker_rl.training.prepare.env_probe import creator_for
from sagemaker_rl.training.prepare.from_rllib_config import plain_experiment


class TrainingScript:
    def __init__(self, path: Path, arguments: Sequence[str]) -> None:
        activation.activate()
        launcher = load_launcher(path, arguments)
        launcher.register_env_creator()
        self._path = path
        self._training = plain_experiment(experiment_of(launcher))["training"]
        self._config = self._training.get("config") or {}
        redaction.learn(self._config)

    @property
    def env_config(self) -> Mapping[str, Any]:
        return self._config.get("env_config") or {}

    @property
    def env_wrappers(self) -> list[Any]:
        return value_types.wrappers(self._config.get("env_wrappers") or [])

    def creator_of(self, env: Any) -> EnvCreator:
        script_env = self._training.get("env") or self._config.get("env")
        # An env that was given as a class is known to the model only by its name.
        if not isinstance(script_env, str) and getattr(script_env, "__name__", None) == env:
            env = script_env
        return creator_for(env)

    def rule_of(self, policy: str, agent: AgentSpaces | None) -> scripted.Rule:
        spec = scripted.module_spec_of(self._config.get("rl_module_spec"), policy)
        if spec is None or not scripted.is_scripted(spec):
            raise UserError(
                f"{self._path} has no scripted policy '{policy}' in `rl_module_spec`. Give the "
                "script that trained the model."
            )
        if agent is None:
            raise UserError(f"The env gives no spaces for the scripted policy '{policy}'.")
        return scripted.Rule(spec, agent)
