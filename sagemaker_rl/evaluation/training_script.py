"""Takes an env and scripted policies from a training script, outside training.

This needs Ray, which holds the script's registrations.
"""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray

from sagemaker_rl.algorithms.rllib import scripted
from sagemaker_rl.cluster import startup
from sagemaker_rl.compat import activation
from sagemaker_rl.config import experiment_file, value_types
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import script_inputs
from sagemaker_rl.job.context import current_job
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.user_script import experiment_of, is_experiment_file, load_launcher
from sagemaker_rl.training.prepare.env_probe import creator_for
from sagemaker_rl.training.prepare.from_rllib_config import plain_experiment


class TrainingScript:
    def __init__(
        self, path: Path, arguments: Sequence[str], hyperparameters: Mapping[str, Any] | None = None
    ) -> None:
        """With `hyperparameters`, the script sees the arguments and the variables of a job."""
        activation.activate()
        self._path = path = path.absolute()
        if not path.is_file():
            raise UserError(f"There is no script at {path}.")
        self._folder = path.parent
        self._arguments = list(arguments)
        self._variables: dict[str, str] = {}
        if hyperparameters is not None:
            self._arguments += script_inputs.script_arguments(hyperparameters)
            self._variables = _variables_of_a_job(path, hyperparameters)
        with self._as_in_training(), contextlib.chdir(self._folder):
            activation.prepare_for(path)
            with _ray_on_this_host():
                launcher = load_launcher(path, self._arguments)
            if is_experiment_file(path):
                os.chdir(experiment_file.read(path).source_dir or self._folder)
            launcher.register_env_creator()
            self._training = plain_experiment(experiment_of(launcher))["training"]
            self._folder = Path.cwd()  # The script may have moved.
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
        # An env that the user names in its place is looked for where the user is.
        with self._as_in_training(), contextlib.chdir(self._folder if env == script_env else "."):
            creator = creator_for(env)
        return replace(creator, make=functools.partial(self._made, creator.make))

    def _made(self, make: Callable[[Any], Any], config: Any) -> Any:
        """The adapter takes the process back, and enters the folder for each call of the env."""
        os.chdir(self._folder)
        with self._as_in_training():
            return make(config)

    @contextlib.contextmanager
    def _as_in_training(self) -> Iterator[None]:
        """Only for a while, since the caller may start a job of its own later."""
        arguments = [str(self._path), *self._arguments]
        before = {name: os.environ.get(name) for name in self._variables}
        own_arguments, sys.argv = sys.argv, arguments
        os.environ.update(self._variables)
        current_job.cache_clear()
        try:
            yield
        finally:
            sys.argv = own_arguments
            for name, value in before.items():
                if value is None:
                    os.environ.pop(name, None)
                else:
                    os.environ[name] = value
            current_job.cache_clear()

    def rule_of(self, policy: str, agent: AgentSpaces | None) -> scripted.Rule:
        spec = scripted.module_spec_of(self._config.get("rl_module_spec"), policy)
        if spec is None or not scripted.is_scripted(spec):
            raise UserError(
                f"{self._path} has no scripted policy '{policy}' in `rl_module_spec`. Give the "
                "script that trained the model."
            )
        if agent is None:
            raise UserError(f"The env gives no spaces for the scripted policy '{policy}'.")
        with self._as_in_training(), contextlib.chdir(self._folder):
            return scripted.Rule(spec, agent)


@contextlib.contextmanager
def _ray_on_this_host() -> Iterator[None]:
    """The script may use Ray after its `ray.init`, whose cluster and sizes are training's."""
    init = ray.init

    def start(*_: Any, **options: Any) -> Any:
        ray.init = init
        try:
            if not ray.is_initialized():
                job = current_job()
                kept = {key: options[key] for key in ("resources", "runtime_env") if key in options}
                startup.start(startup.init_arguments(job.num_cpus, job.num_gpus) | kept)
            return init(address="local", ignore_reinit_error=True)  # Only gives Ray's context.
        finally:
            ray.init = start

    ray.init = start
    try:
        yield
    finally:
        ray.init = init


def _variables_of_a_job(script: Path, hyperparameters: Mapping[str, Any]) -> dict[str, str]:
    """Within a real job, its folders and hosts stay."""
    resources = {"current_host": "algo-1", "hosts": ["algo-1"], "network_interface_name": "lo"}
    base = Path(tempfile.mkdtemp(prefix="sagemaker-rl-script-"))
    for name in ("input/config", "input/data", "model", "output/data", "output/intermediate"):
        (base / name).mkdir(parents=True)
    atexit.register(_remove_if_unused, base)
    variables = script_inputs.variables(base, script, hyperparameters, [], resources)
    if "SM_HOSTS" not in os.environ:
        return variables
    return {name: own for name, own in variables.items() if name.startswith(("SM_HP", "SM_USER"))}


def _remove_if_unused(base: Path) -> None:
    if any(path.is_file() for path in base.rglob("*")):
        print(f"The script's own output is in {base}.", file=sys.stderr)
    else:
        shutil.rmtree(base, ignore_errors=True)
