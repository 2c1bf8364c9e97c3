"""Which settings exist, and the kind of each."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sagemaker_rl.config import kinds as k

Path = tuple[Any, ...]
TRAINING: Path = ("training",)
LAUNCHER: Path = ("launcher",)
CONFIG: Path = ("training", "config")
STOP: Path = ("training", "stop")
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
    preset: str | None = None
    checkpoint_uri: str | None = None
    model_uri: str | None = None
    rollout_workers: int | None = None
    redis_url: str | None = None
    policy_store: str | None = None
    max_staleness_steps: int | None = None

    @property
    def uses_rollout_workers(self) -> bool:
        return bool(self.rollout_workers or self.redis_url)


_COUNT, _SIZE, _SHARE = k.integer(0), k.integer(1), k.number(0, 1)
_POSITIVE, _AMOUNT = k.number(0, above=True), k.number(0, 1e30)
_RATE = k.schedule(_AMOUNT)
_WIDTHS = "a list of layer widths such as [64, 64]"
_ACTIVATIONS = k.choice("tanh", "relu", "elu", "silu", "swish", "linear")


def _activation(value: Any) -> Any:
    """RLlib also takes a class of `torch.nn`, or its capitalised name."""
    value = k.optional(k.name_or_object)(value)
    return _ACTIVATIONS(value) if isinstance(value, str) and not value[:1].isupper() else value


def _path(value: Any) -> str:
    return k.text(os.fspath(value) if isinstance(value, os.PathLike) else value)


LAUNCHER_KINDS: dict[str, k.Kind] = {
    "checkpoint_interval_s": k.number(0),
    "max_restarts": _COUNT,
    "stall_timeout_s": _POSITIVE,
    "startup_timeout_s": _POSITIVE,
    **dict.fromkeys(("saved_model", "fast"), k.either(k.boolean, k.choice("auto"))),
    "preset": k.optional(k.text),
    **dict.fromkeys(("checkpoint_uri", "model_uri"), k.optional(k.s3_uri)),
    "rollout_workers": k.optional(k.integer(0, 1000)),
    "redis_url": k.optional(k.text),
    "policy_store": k.optional(_path),
    "max_staleness_steps": k.optional(k.integer(64)),
}

TRAINING_KINDS: dict[str, k.Kind] = {
    "run": k.name_or_object,
    "checkpoint_freq": _COUNT,
    "checkpoint_score_attr": k.optional(k.text),
    "checkpoint_score_order": k.choice("max", "min"),
    "keep_checkpoints_num": k.optional(_SIZE),
    "num_samples": k.integer(1, 10_000),
    "restore": k.optional(_path),
}
TRAINING_DEFAULTS = {"checkpoint_freq": 10, "keep_checkpoints_num": 20, "num_samples": 1}

# Config keys that RLlib accepts and ignores, or has lost. We give them their effect ourselves.
OWN_CONFIG_KINDS: dict[str, k.Kind] = {
    "observation_filter": k.optional(k.choice("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter")),
    "horizon": k.optional(_SIZE),
    "no_done_at_end": k.boolean,
    "monitor": k.boolean,
    "clip_rewards": k.optional(k.either(_POSITIVE, k.boolean)),
    "num_gpus": _AMOUNT,
}
HEAT_UP_KINDS: dict[str, k.Kind] = {"heatup_using_network_decisions": k.boolean}
EPSILON_KINDS: dict[str, k.Kind] = {
    "initial_epsilon": _SHARE,
    "final_epsilon": _SHARE,
    "epsilon_timesteps": _SIZE,
    "exploration_fraction": k.number(0, 1, above=True),
    "schedule_max_timesteps": _SIZE,
}

# Only keys whose default does not imply their kind.
CONFIG_KINDS: dict[str, k.Kind] = {
    **dict.fromkeys(("lr", "actor_lr", "critic_lr", "alpha_lr"), _RATE),
    **dict.fromkeys(("gamma", "lambda"), _SHARE),
    **dict.fromkeys(("train_batch_size", "num_epochs", "num_envs_per_env_runner", "num_atoms"), _SIZE),
    **dict.fromkeys(("metrics_num_episodes_for_smoothing", "broadcast_interval"), _SIZE),
    **dict.fromkeys(("minibatch_size", "train_batch_size_per_learner"), k.optional(_SIZE)),
    **dict.fromkeys(("num_cpus_per_env_runner", "num_gpus_per_env_runner", "num_gpus_per_learner"), _AMOUNT),
    **dict.fromkeys(("grad_clip", "training_intensity", "sample_timeout_s"), k.optional(_POSITIVE)),
    **dict.fromkeys(("clip_param", "vf_clip_param", "initial_alpha"), _POSITIVE),
    **dict.fromkeys(("v_min", "v_max"), k.number()),
    **dict.fromkeys(("policy_delay", "noise_scale_timesteps", "num_quantiles", "key_size", "num_neighbors"), _SIZE),
    **dict.fromkeys(("ou_theta", "tabular_lr", "average_policy_decay"), _SHARE),
    **dict.fromkeys(("bcq_threshold", "beta", "moving_average_sqd_adv_norm_update_rate"), _SHARE),
    **dict.fromkeys(("softmax_temperature", "temperature", "data_memory_mb"), _POSITIVE),
    "logged_data": k.optional(_path),
    "holdout_fraction": k.number(0, 0.9),
    "num_actions": _SIZE,
    "memory_size": k.integer(2),
    "noise_type": k.choice("gaussian", "ou"),
    "env": k.name_or_object,
    "seed": k.optional(k.integer(0, 2**31 - 1)),
    "entropy_coeff": _RATE,
    "epsilon": k.schedule(_SHARE),
    "tau": k.number(0, 1, above=True),
    "batch_mode": k.choice("truncate_episodes", "complete_episodes"),
    "count_steps_by": k.choice("env_steps", "agent_steps"),
    "grad_clip_by": k.choice("value", "norm", "global_norm"),
    "td_error_loss_fn": k.choice("huber", "mse"),
    "gym_env_vectorize_mode": k.choice("sync"),
    "log_level": k.optional(k.choice("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL")),
    "rollout_fragment_length": k.either(_SIZE, k.choice("auto")),
    "n_step": k.either(_SIZE, lambda value: tuple(k.list_of(_SIZE, "a range such as [1, 5]", 2)(value))),
    "target_entropy": k.optional(k.either(k.number(), k.choice("auto"))),
    "num_cpus_for_main_process": _AMOUNT,
    "num_cpus_per_learner": k.either(_AMOUNT, k.choice("auto")),
    "merge_env_runner_states": k.either(k.boolean, k.choice("training_only")),
    "min_time_s_per_iteration": k.optional(_AMOUNT),
    "evaluation_interval": k.optional(_COUNT),
    "evaluation_duration": k.either(_SIZE, k.choice("auto")),
    "evaluation_duration_unit": k.choice("episodes", "timesteps"),
    "policies": k.decode,
}

MODEL_KINDS: dict[str, k.Kind] = {
    **dict.fromkeys(("fcnet_activation", "conv_activation", "head_fcnet_activation"), _activation),
    **dict.fromkeys(("max_seq_len", "lstm_cell_size"), _SIZE),
    "fcnet_hiddens": k.list_of(_SIZE, _WIDTHS, min_length=1),
    "head_fcnet_hiddens": k.list_of(_SIZE, _WIDTHS),
    "fusionnet_hiddens": k.list_of(_SIZE, _WIDTHS),
    "custom_model": k.optional(k.name_or_object),
    "custom_model_config": k.decode,
}

REPLAY_KINDS: dict[str, k.Kind] = {
    "type": k.choice(
        "EpisodeReplayBuffer",
        "PrioritizedEpisodeReplayBuffer",
        "MultiAgentEpisodeReplayBuffer",
        "MultiAgentPrioritizedEpisodeReplayBuffer",
    ),
    "capacity": _SIZE,
    "alpha": _AMOUNT,
    "beta": _AMOUNT,
}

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


def config_kinds(schema: AlgorithmSchema) -> dict[str, k.Kind]:
    kinds = {key: CONFIG_KINDS.get(key) or k.kind_of(default) for key, default in schema.defaults.items()}
    kinds |= HEAT_UP_KINDS if schema.fills_a_buffer_first else {}
    return kinds | OWN_CONFIG_KINDS | (EPSILON_KINDS if schema.family == "DQN" else {})


def model_kinds(schema: AlgorithmSchema) -> dict[str, k.Kind]:
    kinds = {key: k.kind_of(default) for key, default in schema.model_defaults.items()} | MODEL_KINDS
    critic = {"critic_hiddens": MODEL_KINDS["fcnet_hiddens"], "critic_activation": _activation}
    return kinds | (critic if schema.family == "SAC" else {})


def dotted(path: Path) -> str:
    return ".".join(["rl", *map(str, path)])
