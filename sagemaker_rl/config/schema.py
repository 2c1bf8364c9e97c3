"""Where settings live, and which of them an algorithm has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from sagemaker_rl.config import declarations, value_types
from sagemaker_rl.config.value_types import Kind

Path = tuple[Any, ...]
TRAINING: Path = ("training",)
LAUNCHER: Path = ("launcher",)
CONFIG: Path = ("training", "config")
STOP: Path = ("training", "stop")
STOP_FUNCTION: Path = (*STOP, "<function>")
"""Where a script's stop function goes when a higher layer adds limits beside it."""
MODEL: Path = (*CONFIG, "model_config")
REPLAY: Path = (*CONFIG, "replay_buffer_config")
EVALUATION: Path = (*CONFIG, "evaluation_config")


@dataclass(frozen=True)
class AlgorithmSchema:
    """What one algorithm takes. The engine reads it from RLlib."""

    name: str
    built_in: str
    """The built-in algorithm that this one is, or derives from."""
    family: str
    """The one of RLlib's algorithms that the built-in one is, or is built on."""
    defaults: Mapping[str, Any]
    model_defaults: Mapping[str, Any]
    keys_of_others: Mapping[str, str]
    """Keys that only other algorithms take, with the name of one that does."""
    stands_for: str | None = None
    """The asynchronous algorithm that was asked for, if this one runs in its place."""
    added_keys: tuple[str, ...] = ()
    """Those that a user's own class adds.

    They may share a name with a setting of another algorithm.
    """
    registered: Any = None
    """The record of a user's algorithm, which other processes get this way."""

    @property
    def declared(self) -> declarations.Table:
        return {key: own for key, own in declarations.CONFIG.items() if key not in self.added_keys}

    @property
    def fills_a_buffer_first(self) -> bool:
        return "num_steps_sampled_before_learning_starts" in self.defaults

    @property
    def learns_from_logged_data(self) -> bool:
        return "logged_data" in self.defaults


@dataclass(frozen=True)
class LauncherSettings:
    checkpoint_interval_s: float = 300.0
    max_restarts: int = 2
    stall_timeout_s: float = 600.0
    startup_timeout_s: float = 900.0
    saved_model: bool | str = "auto"
    fast: bool | str = "auto"
    old_meanings: bool | None = None
    preset: str | None = None
    checkpoint_uri: str | None = None
    model_uri: str | None = None
    rollout_workers: int | None = None
    redis_url: str | None = None
    policy_store: str | None = None
    max_staleness_steps: int | None = None
    required_reward: float | None = None
    must_beat: str | Callable[..., Any] | None = None
    test_episodes: int | None = None
    test_env_config: Mapping[str, Any] | None = None
    mlflow_uri: str | None = None
    mlflow_experiment: str | None = None

    @property
    def has_requirements(self) -> bool:
        return self.required_reward is not None or self.must_beat is not None

    @property
    def uses_rollout_workers(self) -> bool:
        return bool(self.rollout_workers or self.redis_url)


def _kinds(table: declarations.Table) -> dict[str, Kind]:
    return {key: declaration.kind for key, declaration in table.items()}


LAUNCHER_KINDS = _kinds(declarations.LAUNCHER)
TRAINING_KINDS = _kinds(declarations.TRAINING)
REPLAY_KINDS = _kinds(declarations.REPLAY)
OWN_CONFIG_KINDS = _kinds(declarations.OWN)
HEAT_UP_KINDS = _kinds(declarations.HEAT_UP)
EPSILON_KINDS = _kinds(declarations.EPSILON)
TRAINING_DEFAULTS = {"checkpoint_freq": 10, "keep_checkpoints_num": 20, "num_samples": 1}

# Setting a key clears these from lower layers, since they say the same thing in another way.
SUPERSEDES: dict[str, tuple[str, ...]] = {
    "train_batch_size": ("train_batch_size_per_learner",),
    "train_batch_size_per_learner": ("train_batch_size",),
    "num_gpus": ("num_gpus_per_learner",),
    "num_gpus_per_learner": ("num_gpus",),
    "epsilon": tuple(EPSILON_KINDS),
    "epsilon_timesteps": ("exploration_fraction", "schedule_max_timesteps"),
    "exploration_fraction": ("epsilon_timesteps",),
    "schedule_max_timesteps": ("epsilon_timesteps",),
}


def config_kinds(schema: AlgorithmSchema) -> dict[str, Kind]:
    declared = _kinds(schema.declared)
    kinds = {}
    for key, default in schema.defaults.items():
        kinds[key] = declared.get(key) or value_types.kind_of(default)
    if schema.fills_a_buffer_first:
        kinds |= HEAT_UP_KINDS
    kinds |= OWN_CONFIG_KINDS
    if schema.family == "DQN":
        kinds |= EPSILON_KINDS
    return kinds


def model_kinds(schema: AlgorithmSchema) -> dict[str, Kind]:
    kinds = {key: value_types.kind_of(default) for key, default in schema.model_defaults.items()}
    kinds |= _kinds(declarations.MODEL)
    if schema.family == "SAC":
        kinds |= _kinds(declarations.CRITIC_MODEL)
    return kinds


def dotted(path: Path) -> str:
    return ".".join(["rl", *map(str, path)])
