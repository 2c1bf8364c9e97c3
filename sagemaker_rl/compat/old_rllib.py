"""Stand-ins for `ray.rllib.agents` and its common submodules."""

from __future__ import annotations

import functools
from types import ModuleType
from typing import Any

from sagemaker_rl.job import script_exit

_ROOT = "ray.rllib.agents"
_ALGORITHMS = {
    "ppo": ("PPO", "APPO"),
    "ppo.ppo": ("PPO",),
    "ppo.appo": ("APPO",),
    "dqn": ("DQN", "APEX"),
    "dqn.dqn": ("DQN",),
    "dqn.apex": ("APEX",),
    "sac": ("SAC",),
    "sac.sac": ("SAC",),
    "impala": ("IMPALA",),
    "impala.impala": ("IMPALA",),
    "a3c": ("A3C", "A2C"),
    "a3c.a3c": ("A3C",),
    "a3c.a2c": ("A2C",),
    "pg": ("PG",),
    "pg.pg": ("PG",),
    "ddpg": ("DDPG", "TD3", "APEX_DDPG"),
    "ddpg.ddpg": ("DDPG",),
    "ddpg.td3": ("TD3",),
    "ddpg.apex": ("APEX_DDPG",),
}
_OTHERS = ("", "callbacks", "registry", "trainer", "agent")
_CLASS_STEMS = {"IMPALA": "Impala", "APEX": "Apex", "APEX_DDPG": "ApexDDPG"}
# Old names that scripts read from DEFAULT_CONFIG, and where their value is now.
_OLD_DEFAULTS = {
    "num_workers": "num_env_runners",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "num_sgd_iter": "num_epochs",
    "sgd_minibatch_size": "minibatch_size",
    "learning_starts": "num_steps_sampled_before_learning_starts",
}


class DefaultCallbacks:
    """The base of old-style callback classes. Its hooks do nothing, but subclasses call them."""

    def __init__(self, legacy_callbacks_dict: Any = None) -> None:
        self.legacy_callbacks = legacy_callbacks_dict or {}

    def _do_nothing(self, *_: Any, **__: Any) -> None:
        pass

    on_episode_start = _do_nothing
    on_episode_step = _do_nothing
    on_episode_end = _do_nothing
    on_sample_end = _do_nothing
    on_train_result = _do_nothing


class DefaultConfig(dict[str, Any]):
    """Reads like the old `DEFAULT_CONFIG`.

    It holds only what the script sets, so the rest keeps today's defaults.
    """

    def __init__(self, algorithm: str) -> None:
        super().__init__(model={}, env_config={}, multiagent={})
        self._algorithm = algorithm

    def __missing__(self, key: str) -> Any:
        from sagemaker_rl.algorithms.rllib.algorithm_settings import find_algorithm

        return find_algorithm(self._algorithm).defaults[_OLD_DEFAULTS.get(key, key)]

    def copy(self) -> DefaultConfig:
        duplicate = DefaultConfig(self._algorithm)
        for key, value in self.items():
            duplicate[key] = dict(value) if isinstance(value, dict) else value
        return duplicate


def has_module(name: str) -> bool:
    return _suffix(name) in (*_ALGORITHMS, *_OTHERS)


def fill(module: ModuleType) -> None:
    from ray.rllib.algorithms import Algorithm

    suffix = _suffix(module.__name__)
    names = vars(module)
    if suffix in _OTHERS:
        names.update(Trainer=Algorithm, Agent=Algorithm, DefaultCallbacks=DefaultCallbacks)
        names.update(get_agent_class=_agent_class, get_trainer_class=_agent_class)
        names.update(COMMON_CONFIG=DefaultConfig("PPO"), with_common_config=dict)
        return
    names["DEFAULT_CONFIG"] = DefaultConfig(_ALGORITHMS[suffix][0])
    for algorithm in _ALGORITHMS[suffix]:
        trainer = _trainer_class(algorithm)
        stem = _CLASS_STEMS.get(algorithm, algorithm)
        names[f"{stem}Trainer"] = trainer
        names[f"{stem}Agent"] = trainer
        names[f"{algorithm}_DEFAULT_CONFIG"] = DefaultConfig(algorithm)


@functools.cache
def _trainer_class(name: str) -> Any:
    """It serves as `run` and as a base class, and gives a script with no launcher a trainer."""
    from ray.rllib.algorithms import AlgorithmConfig

    from sagemaker_rl.algorithms.rllib.algorithm_settings import algorithm_class

    def new(cls: type, config: Any = None, env: Any = None, *_: Any, **__: Any) -> Any:
        if isinstance(config, AlgorithmConfig) or script_exit.has_launcher():
            return object.__new__(cls)
        from sagemaker_rl.compat.plain_script import OldTrainer

        return OldTrainer(cls, config or {}, env)

    base = algorithm_class(name)
    return type(base)(name, (base,), {"stands_for": name, "__new__": new, "__module__": __name__})


def _agent_class(algorithm: str) -> Any:
    from sagemaker_rl.compat.plain_script import OldTrainer

    def begin(agent: Any, config: Any = None, env: Any = None, **_: Any) -> None:
        OldTrainer.__init__(agent, algorithm, config or {}, env)

    return type(f"{algorithm}Trainer", (OldTrainer,), {"__init__": begin})


def _suffix(name: str) -> str:
    return name.removeprefix(_ROOT).removeprefix(".")
