"""What becomes of each key that current RLlib has renamed, lost, or accepts and ignores.

This table drives both the behaviour and the table in docs/migration.md (`make docs`).
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sagemaker_rl.config import value_types
from sagemaker_rl.config.schema import AlgorithmSchema

NOTHING = object()
"""What a conversion returns when the value asks for nothing."""
DROPPED = object()
"""What a conversion returns when the value is dropped, for the reason in the rule's note."""


@dataclass(frozen=True)
class Rule:
    old: str
    """The path below `training`."""
    new: tuple[str, ...] = ()
    """Where the value goes. Empty if the key is dropped or refused."""
    note: str = ""
    convert: Callable[[Any], Any] | None = None
    families: tuple[str, ...] = ()
    """The algorithms that the rule applies to. Empty for all."""
    rank: int = 0
    """When one layer sets the same thing twice, the higher rank wins. Equal ranks must agree."""
    refuse_unless: tuple[Any, ...] | None = None
    """If given, any other value is an error, because training without it would be another job."""


def _renamed(scope: str, names: dict[str, str], **options: Any) -> list[Rule]:
    return [Rule(scope + old, (scope + new,), **options) for old, new in names.items()]


def _dropped(scope: str, names: str, note: str, **options: Any) -> list[Rule]:
    return [Rule(scope + name, note=note, **options) for name in names.split()]


def _unless_null(value: Any) -> Any:
    return NOTHING if value_types.decode(value) is None else value


def _buffer_type(prioritized: Any) -> str:
    if value_types.boolean(prioritized):
        return "PrioritizedEpisodeReplayBuffer"
    return "EpisodeReplayBuffer"


def _data_location(value: Any) -> Any:
    value = value_types.decode(value)
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    return NOTHING if value in ("sampler", "dataset", None) else value


def _data_set_paths(value: Any) -> Any:
    paths = (value_types.dictionary(value) or {}).get("paths")
    return DROPPED if value and not paths else _data_location(paths)


def _noise_type(name: Any) -> Any:
    new_names = {"OrnsteinUhlenbeckNoise": "ou", "GaussianNoise": "gaussian"}
    return new_names.get(value_types.text(name), name)


def _softq_temperature(name: Any) -> Any:
    return 1.0 if getattr(name, "__name__", value_types.decode(name)) == "SoftQ" else DROPPED


_CONFIG = "config."
_MODEL = "config.model_config."
_BUFFER = "config.replay_buffer_config."
_REPLAYING = ("DQN", "SAC")
_VTRACE = ("APPO", "IMPALA")
_DDPG = ("TD3", "DDPG")
_OFFLINE = ("BC", "BCQ", "MARWIL", "CQL")
_OLD_STACK = "current RLlib has nothing that reads it"
_OFF = (None, False)

_EXPERIMENT_RULES = [
    Rule("env", ("config.env",), rank=1, convert=_unless_null),
    Rule("checkpoint_config.checkpoint_frequency", ("checkpoint_freq",)),
    Rule("checkpoint_config.num_to_keep", ("keep_checkpoints_num",)),
    Rule("checkpoint_config.checkpoint_score_attribute", ("checkpoint_score_attr",)),
    Rule("checkpoint_config.checkpoint_score_order", ("checkpoint_score_order",)),
    *_dropped(
        "",
        "checkpoint_at_end checkpoint_config.checkpoint_at_end",
        "a final checkpoint is always taken",
    ),
    *_dropped("", "local_dir storage_path", "output goes to the job's own folders"),
    *_dropped(
        "",
        "upload_dir sync_to_driver sync_config",
        "SageMaker uploads the checkpoint and output folders",
    ),
    *_dropped(
        "",
        "trial_resources resources_per_trial",
        "resources follow from the worker and GPU settings",
    ),
    *_dropped("", "max_failures", "set `rl.launcher.max_restarts` instead"),
    *_dropped("", "export_formats", "ONNX and SavedModel are exported anyway"),
    *_dropped(
        "",
        "loggers log_to_file trial_name_creator trial_dirname_creator",
        "the job keeps its own logs",
    ),
]

_FRAMEWORK_RULES = [
    *_dropped(
        _CONFIG,
        "framework use_pytorch",
        "training always uses torch; a TensorFlow SavedModel can still be exported",
    ),
    *_dropped(
        _CONFIG,
        "eager eager_tracing eager_max_retraces tf_session_args local_tf_session_args "
        "enable_tf1_exec_eagerly",
        "it configures TensorFlow, and training uses torch",
    ),
    *_dropped(
        _CONFIG,
        "enable_rl_module_and_learner enable_env_runner_and_connector_v2",
        "training always uses RLlib's new API stack",
    ),
    *_dropped(
        _CONFIG,
        "torch_skip_nan_gradients",
        "RLlib then applies the NaN gradients; the watchdog handles NaN",
    ),
    *_dropped(_CONFIG, "create_local_env_runner", "checkpoints need the local env runner"),
    *_dropped(
        _CONFIG,
        "store_buffer_in_checkpoints",
        "checkpoints for resuming always hold the replay buffer",
    ),
    *_dropped(
        _CONFIG,
        "export_native_model_files checkpoint_trainable_policies_only",
        "every policy is saved and exported",
    ),
]

_RESOURCE_RULES = [
    *_renamed(
        _CONFIG,
        {
            "num_workers": "num_env_runners",
            "num_rollout_workers": "num_env_runners",
            "num_envs_per_worker": "num_envs_per_env_runner",
            "num_cpus_per_worker": "num_cpus_per_env_runner",
            "num_gpus_per_worker": "num_gpus_per_env_runner",
            "num_cpus_for_driver": "num_cpus_for_main_process",
            "custom_resources_per_worker": "custom_resources_per_env_runner",
            "ignore_worker_failures": "ignore_env_runner_failures",
            "recreate_failed_workers": "restart_failed_env_runners",
            "create_env_on_driver": "create_env_on_local_worker",
        },
    ),
    Rule(
        _CONFIG + "gpu",
        (_CONFIG + "num_gpus",),
        convert=lambda wanted: int(value_types.boolean(wanted)),
        rank=-1,
    ),
    *_dropped(_CONFIG, "gpu_fraction", "give `num_gpus` a fraction instead"),
    *_dropped(_CONFIG, "use_gpu_for_workers", "set `num_gpus_per_worker` instead"),
]

_SAMPLING_RULES = [
    Rule(_CONFIG + "sample_batch_size", (_CONFIG + "rollout_fragment_length",), rank=-1),
    *_renamed(
        _CONFIG,
        {
            "timesteps_per_iteration": "min_sample_timesteps_per_iteration",
            "min_iter_time_s": "min_time_s_per_iteration",
            "metrics_smoothing_episodes": "metrics_num_episodes_for_smoothing",
            "evaluation_num_episodes": "evaluation_duration",
            "evaluation_num_workers": "evaluation_num_env_runners",
            "custom_eval_function": "custom_evaluation_function",
            "callbacks_class": "callbacks",
        },
    ),
    Rule(
        _CONFIG + "record_env",
        (_CONFIG + "monitor",),
        convert=lambda value: bool(value_types.decode(value)),
    ),
    *_dropped(_CONFIG, "render_env", "set `monitor` to record video"),
    *_dropped(
        _CONFIG,
        "soft_horizon",
        "the env is always reset at `horizon`; the value is still bootstrapped there",
    ),
    *_dropped(
        _CONFIG,
        "action_mask_key",
        "a mask is found under `action_mask` or `action_masks`",
        refuse_unless=("action_mask", "action_masks"),
    ),
    *_dropped(
        _CONFIG,
        "sample_async compress_observations preprocessor_pref synchronize_filters "
        "update_worker_filter_stats use_worker_filter_stats remote_worker_envs "
        "remote_env_batch_wait_ms collect_metrics_timeout metrics_episode_collection_timeout_s "
        "sample_collector sampler_perf_stats_ema_coef fake_sampler "
        "keep_per_episode_custom_metrics simple_optimizer shuffle_sequences optimizer "
        "extra_python_environs_for_driver extra_python_environs_for_worker",
        _OLD_STACK,
    ),
]

_LEARNING_RULES = [
    *_renamed(
        _CONFIG,
        {"num_sgd_iter": "num_epochs", "sgd_minibatch_size": "minibatch_size", "lambda_": "lambda"},
    ),
    Rule(_CONFIG + "grad_norm_clipping", (_CONFIG + "grad_clip",)),
    *_dropped(
        _CONFIG, "microbatch_size", "a batch is learned from in one piece", families=("A2C",)
    ),
    Rule(_CONFIG + "sgd_stepsize", (_CONFIG + "lr",), rank=-1),
    *_renamed(
        _CONFIG,
        {"lr_schedule": "lr", "entropy_coeff_schedule": "entropy_coeff"},
        rank=1,
        convert=_unless_null,
    ),
    Rule(_CONFIG + "vf_share_layers", (_MODEL + "vf_share_layers",), rank=1),
    *_dropped(
        _CONFIG,
        "num_epochs minibatch_size shuffle_batch_per_epoch",
        "a batch is used once",
        families=_REPLAYING,
    ),
    *_dropped(
        _CONFIG, "use_gae lambda use_critic", "V-trace estimates the advantages", families=_VTRACE
    ),
    *_dropped(
        _CONFIG, "opt_type decay momentum epsilon", "the optimiser is Adam", families=_VTRACE
    ),
    *_dropped(
        _CONFIG,
        "num_multi_gpu_tower_stacks num_data_loader_buffers minibatch_buffer_size "
        "replay_proportion replay_buffer_num_slots learner_queue_timeout "
        "max_sample_requests_in_flight_per_worker",
        _OLD_STACK,
    ),
]

_REPLAY_RULES = [
    *[
        Rule(old, (_CONFIG + "num_steps_sampled_before_learning_starts",))
        for old in (
            _CONFIG + "learning_starts",
            _BUFFER + "learning_starts",
            _BUFFER + "min_size_for_sampling",
        )
    ],
    Rule(_BUFFER + "replay_burn_in", (_CONFIG + "burn_in_len",)),
    Rule(_CONFIG + "buffer_size", (_BUFFER + "capacity",)),
    Rule(
        _CONFIG + "prioritized_replay",
        (_BUFFER + "type",),
        "false gives a uniform buffer",
        _buffer_type,
    ),
    *[
        Rule(f"{scope}prioritized_replay_{name}", (_BUFFER + name,))
        for scope in (_CONFIG, _BUFFER)
        for name in ("alpha", "beta")
    ],
    Rule(_CONFIG + "hiddens", (_MODEL + "head_fcnet_hiddens",), families=("DQN",), rank=1),
    *_dropped(
        _CONFIG,
        "parameter_noise",
        "set `noisy` for noise on a Q-network's weights",
        families=_REPLAYING,
    ),
    Rule(_CONFIG + "exploration_final_eps", (_CONFIG + "final_epsilon",)),
    *[
        Rule(f"{_CONFIG}exploration_config.{name}", (_CONFIG + name,))
        for name in ("initial_epsilon", "final_epsilon", "epsilon_timesteps")
    ],
    *_dropped(
        _CONFIG,
        "exploration_config.type",
        "the algorithm samples from its policy",
    ),
    Rule(
        _CONFIG + "exploration_config.type",
        (_CONFIG + "exploration_temperature",),
        "exploration is epsilon-greedy, unless this is SoftQ",
        _softq_temperature,
        families=("DQN",),
        rank=-1,
    ),
    Rule(_CONFIG + "exploration_config.temperature", (_CONFIG + "exploration_temperature",)),
    *_dropped(
        _CONFIG,
        "beta_annealing_fraction final_prioritized_replay_beta "
        "prioritized_replay_beta_annealing_timesteps",
        "the importance-sampling exponent stays at `prioritized_replay_beta`",
    ),
    *_dropped(
        _CONFIG,
        "prioritized_replay_eps replay_buffer_config.prioritized_replay_eps "
        "worker_side_prioritization per_worker_exploration replay_sequence_length "
        "before_learn_on_batch categorical_distribution_temperature",
        _OLD_STACK,
    ),
    *_dropped(
        _BUFFER,
        "worker_side_prioritization replay_sequence_length storage_unit no_local_replay_buffer "
        "replay_mode replay_batch_size zero_init_states _enable_replay_buffer_api",
        _OLD_STACK,
    ),
    Rule(
        _CONFIG + "lr",
        (_CONFIG + "actor_lr", _CONFIG + "critic_lr", _CONFIG + "alpha_lr"),
        convert=_unless_null,
        families=("SAC",),
        rank=-2,
    ),
    *_renamed(
        _CONFIG,
        {
            "optimization.actor_learning_rate": "actor_lr",
            "optimization.critic_learning_rate": "critic_lr",
            "optimization.entropy_learning_rate": "alpha_lr",
        },
    ),
    *_renamed(
        _CONFIG, {"policy_model": "model_config", "policy_model_config": "model_config"}, rank=1
    ),
    *_dropped(
        _CONFIG, "Q_model q_model_config", "the critics are built from `model`, like the policy"
    ),
]

_DDPG_RULES = [
    Rule(
        _CONFIG + "lr",
        (_CONFIG + "actor_lr", _CONFIG + "critic_lr"),
        convert=_unless_null,
        families=_DDPG,
        rank=-2,
    ),
    Rule(_CONFIG + "actor_hiddens", (_MODEL + "fcnet_hiddens",), families=_DDPG, rank=1),
    Rule(
        _CONFIG + "actor_hidden_activation", (_MODEL + "fcnet_activation",), families=_DDPG, rank=1
    ),
    Rule(_CONFIG + "critic_hiddens", (_MODEL + "critic_hiddens",), families=_DDPG),
    Rule(_CONFIG + "critic_hidden_activation", (_MODEL + "critic_activation",), families=_DDPG),
    Rule(
        _CONFIG + "exploration_config.type",
        (_CONFIG + "noise_type",),
        convert=_noise_type,
        families=_DDPG,
    ),
    *_renamed(
        _CONFIG,
        {
            "exploration_noise_type": "noise_type",
            "exploration_gaussian_sigma": "noise_std",
            "exploration_ou_theta": "ou_theta",
            "exploration_ou_sigma": "ou_sigma",
            "exploration_theta": "ou_theta",
            "exploration_sigma": "ou_sigma",
            "exploration_final_scale": "final_noise_scale",
            "schedule_max_timesteps": "noise_scale_timesteps",
            "act_noise": "noise_std",
            "noise_clip": "target_noise_clip",
            "exploration_config.stddev": "noise_std",
            "exploration_config.ou_theta": "ou_theta",
            "exploration_config.ou_sigma": "ou_sigma",
            "exploration_config.initial_scale": "initial_noise_scale",
            "exploration_config.final_scale": "final_noise_scale",
            "exploration_config.scale_timesteps": "noise_scale_timesteps",
        },
        families=_DDPG,
    ),
    *_dropped(
        _CONFIG,
        "noise_scale exploration_ou_noise_scale exploration_should_anneal "
        "exploration_config.ou_base_scale",
        "the noise's scale goes from `initial_noise_scale` to `final_noise_scale`",
        families=_DDPG,
    ),
    *_dropped(
        _CONFIG,
        "pure_exploration_steps exploration_config.random_timesteps",
        "actions are random until `learning_starts`",
        families=_REPLAYING,
    ),
    *_dropped(_CONFIG, "huber_threshold", "the Huber loss's threshold is 1", families=_DDPG),
    *_dropped(
        _CONFIG,
        "use_state_preprocessor actor_loss_coeff critic_loss_coeff",
        "the actor and the critics are apart, and each has its own learning rate",
        families=_DDPG,
    ),
]

_MODEL_RULES = [
    Rule(_CONFIG + "model", (_CONFIG + "model_config",)),
    *_renamed(
        _MODEL,
        {
            "custom_options": "custom_model_config",
            "post_fcnet_hiddens": "head_fcnet_hiddens",
            "post_fcnet_activation": "head_fcnet_activation",
            "fcnet_weights_initializer": "fcnet_kernel_initializer",
            "fcnet_weights_initializer_config": "fcnet_kernel_initializer_kwargs",
            "fcnet_bias_initializer_config": "fcnet_bias_initializer_kwargs",
        },
    ),
    *_dropped(_MODEL, "no_final_linear", "the network always ends in a linear layer"),
    *_dropped(
        _MODEL,
        "lstm_use_prev_action_reward lstm_use_prev_action lstm_use_prev_reward",
        "the LSTM sees only observations; add the last action or reward to them in an env wrapper",
    ),
    *_dropped(
        _MODEL, "dim grayscale zero_mean framestack", "`preprocess` resizes and stacks frames"
    ),
    *_dropped(
        _MODEL,
        "free_log_std vf_share_layers",
        "this algorithm's networks have no such part",
        families=_REPLAYING,
    ),
    *_dropped(
        _MODEL,
        "custom_preprocessor",
        "move the preprocessing into an env wrapper",
        refuse_unless=_OFF,
    ),
    *_dropped(
        _MODEL,
        "custom_action_dist use_attention",
        "this needs a custom RLModule",
        refuse_unless=_OFF,
    ),
]

_MULTI_AGENT_RULES = [
    *[
        Rule(f"{_CONFIG}multiagent.{name}", (_CONFIG + name,))
        for name in ("policies", "policy_mapping_fn", "policies_to_train", "count_steps_by")
    ],
    Rule(_CONFIG + "multiagent.policy_graphs", (_CONFIG + "policies",)),
    *_dropped(
        _CONFIG,
        "observation_fn multiagent.observation_fn",
        "build the observations in an env wrapper",
        refuse_unless=_OFF,
    ),
    *_dropped(
        _CONFIG,
        "policy_map_capacity policy_states_are_swappable multiagent.policy_map_capacity "
        "multiagent.replay_mode",
        _OLD_STACK,
    ),
]

_OFFLINE_RULES = [
    *_dropped(
        _CONFIG,
        "input",
        "only BC, BCQ, MARWIL and CQL learn from logged data",
        refuse_unless=("sampler", None),
    ),
    Rule(_CONFIG + "input", (_CONFIG + "logged_data",), convert=_data_location, families=_OFFLINE),
    Rule(
        _CONFIG + "input_config",
        (_CONFIG + "logged_data",),
        "its `paths` alone, since a file's name tells its format",
        convert=_data_set_paths,
        families=_OFFLINE,
    ),
    Rule(_CONFIG + "input_read_schema", (_CONFIG + "logged_columns",), families=_OFFLINE),
    *_dropped(
        _CONFIG, "output", "`evaluate` and rollout workers record experience, with `--record`"
    ),
    *_dropped(
        _CONFIG,
        "input_evaluation off_policy_estimation_methods",
        "training from logged data reports every estimator that its data allows",
    ),
]

RULES = (
    *_EXPERIMENT_RULES,
    *_FRAMEWORK_RULES,
    *_RESOURCE_RULES,
    *_SAMPLING_RULES,
    *_LEARNING_RULES,
    *_REPLAY_RULES,
    *_DDPG_RULES,
    *_MODEL_RULES,
    *_MULTI_AGENT_RULES,
    *_OFFLINE_RULES,
)


def rules_for(algorithm: AlgorithmSchema) -> dict[tuple[str, ...], Rule]:
    """Of two rules for one key, the later wins."""
    names = {algorithm.family, algorithm.built_in}
    rules = {}
    for rule in RULES:
        if not rule.families or names.intersection(rule.families):
            rules[("training", *rule.old.split("."))] = rule
    return rules


def markdown_table() -> str:
    rows: dict[str, list[str]] = {}
    for rule in RULES:
        if rule.new:
            outcome = ", ".join(f"`{new}`" for new in rule.new)
            if rule.note:
                outcome += f" ({rule.note})"
        elif rule.refuse_unless:
            outcome = f"Refused unless `{rule.refuse_unless[0]!r}`: {rule.note}"
        else:
            outcome = f"Dropped: {rule.note}"
        scope = f"For {' and '.join(rule.families)}: " if rule.families else ""
        rows.setdefault(scope + outcome, []).append(
            f"`{rule.old}`".replace(_MODEL, "config.model.")
        )
    lines = [f"| {', '.join(keys)} | {outcome} |" for outcome, keys in rows.items()]
    return "\n".join(["| Key under `training` | Becomes |", "|---|---|", *lines])
