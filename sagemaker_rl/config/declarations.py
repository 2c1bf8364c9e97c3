"""Every setting, with the values that it takes and the conditions under which it can matter.

`value_types` checks the values as each layer is read. `review` checks the conditions once the env
is known.
"""

from __future__ import annotations

from dataclasses import dataclass

from sagemaker_rl.config import conditions as when
from sagemaker_rl.config import value_types as k
from sagemaker_rl.config.conditions import Condition


@dataclass(frozen=True)
class Declaration:
    kind: k.Kind
    conditions: tuple[Condition, ...] = ()
    """The setting matters only if all of them hold."""


Table = dict[str, Declaration]


def _each(names: str, kind: k.Kind, *conditions: Condition) -> Table:
    return dict.fromkeys(names.split(), Declaration(kind, conditions))


def _initializers(part: str, *conditions: Condition) -> Table:
    table: Table = {}
    for name in (f"{part}_kernel_initializer", f"{part}_bias_initializer"):
        table |= _each(name, k.optional(k.initializer), *conditions)
        table |= _each(f"{name}_kwargs", k.dictionary, *conditions, when.model_has(name))
    return table


_FLAG = k.boolean
_COUNT = k.integer(0)
_SIZE = k.integer(1)
_SHARE = k.number(0, 1)
_AMOUNT = k.number(0, k.LARGEST)
_POSITIVE = k.number(0, k.LARGEST, above=True)
_REAL = k.number(-k.LARGEST, k.LARGEST)
# Limits may be infinite, which switches them off.
_LIMIT = k.number(0)
_POSITIVE_LIMIT = k.number(0, above=True)
_RATE = k.schedule(_AMOUNT)
_AUTO = k.choice("auto")
_FUNCTION = k.optional(k.function)
_WIDTHS = "a list of layer widths such as [64, 64]"
_LAYERS = k.list_of(_SIZE, _WIDTHS)
_SOME_LAYERS = k.list_of(_SIZE, _WIDTHS, min_length=1)
_EXPLORES = when.on("explore")

LAUNCHER: Table = {
    **_each("checkpoint_interval_s", _LIMIT),
    **_each("max_restarts", _COUNT),
    **_each("stall_timeout_s startup_timeout_s", _POSITIVE_LIMIT),
    **_each("saved_model fast", k.either(_FLAG, _AUTO)),
    **_each("old_meanings", k.optional(_FLAG)),
    **_each("preset", k.optional(k.text)),
    **_each("checkpoint_uri model_uri", k.optional(k.s3_uri)),
    **_each("rollout_workers", k.optional(k.integer(0, 1000))),
    **_each("redis_url mlflow_uri mlflow_experiment", k.optional(k.text)),
    **_each("policy_store", k.optional(k.path)),
    **_each("max_staleness_steps", k.optional(k.integer(64)), when.OFF_POLICY),
    **_each("required_reward", k.optional(_REAL)),
    **_each("must_beat", k.optional(k.name_or_object)),
    **_each("test_episodes", k.optional(k.integer(2)), when.REQUIRES),
    **_each("test_env_config", k.optional(k.dictionary), when.REQUIRES),
}

TRAINING: Table = {
    **_each("run", k.optional(k.name_or_object)),
    **_each("checkpoint_freq", _COUNT),
    **_each("checkpoint_score_attr", k.optional(k.text)),
    **_each("checkpoint_score_order", k.choice("max", "min"), when.RANKS),
    **_each("keep_checkpoints_num", k.optional(_SIZE)),
    **_each("num_samples", k.integer(1, 10_000)),
    **_each("scheduler", k.optional(k.scheduler)),
    **_each("search_alg", k.optional(k.search_alg)),
    **_each("time_budget_s", k.optional(_POSITIVE_LIMIT)),
    **_each("max_concurrent_trials", k.optional(_SIZE)),
    **_each("restore", k.optional(k.path)),
    **_each("callbacks", k.optional(k.tune_callbacks)),
}

# Config keys that RLlib ignores, has lost or never had. We give them their effect ourselves.
OWN: Table = {
    **_each(
        "observation_filter",
        k.optional(k.choice("NoFilter", "MeanStdFilter", "ConcurrentMeanStdFilter")),
    ),
    **_each("horizon", k.optional(_SIZE)),
    **_each("no_done_at_end", _FLAG),
    **_each("monitor", _FLAG),
    **_each("env_wrappers", k.optional(k.wrappers)),
    **_each("preprocess", k.optional(k.preprocess)),
    **_each("use_action_mask", _FLAG),
    **_each("clip_rewards", k.optional(k.either(_POSITIVE_LIMIT, _FLAG)), when.USES_REWARDS),
    **_each("normalize_rewards hindsight_replay", _FLAG),
    **_each("reward_multiplier", _POSITIVE, when.USES_REWARDS, when.off("normalize_rewards")),
    **_each("adam_options", k.optional(k.adam_options)),
    **_each("clip_param_schedule", k.optional(k.schedule(_AMOUNT)), when.PPO),
    **_each("vf_clip_by", k.choice("error", "change"), when.PPO, when.CRITIC),
    **_each("train_batch_episodes", k.optional(_SIZE), when.ON_POLICY),
    **_each("evaluation_seed", k.optional(_COUNT), when.EVALUATES),
    **_each("hindsight_ratio", _SHARE, when.on("hindsight_replay")),
    **_each("num_gpus", _AMOUNT, when.yields_to("num_gpus_per_learner")),
}
HEAT_UP: Table = _each("heatup_using_network_decisions", _FLAG, _EXPLORES, when.HEATS_UP)
_BY_EPSILON = (_EXPLORES, when.off("exploration_temperature"))
_BY_FRACTION = (*_BY_EPSILON, when.EPSILON_MOVES, when.yields_to("epsilon_timesteps"))
EPSILON: Table = {
    **_each("initial_epsilon final_epsilon", _SHARE, *_BY_EPSILON),
    **_each("exploration_temperature", k.optional(_POSITIVE), _EXPLORES),
    **_each("epsilon_timesteps", _SIZE, *_BY_EPSILON, when.EPSILON_MOVES),
    **_each("exploration_fraction", k.number(0, 1, above=True), *_BY_FRACTION),
    **_each("schedule_max_timesteps", _SIZE, *_BY_FRACTION),
}

_ENV: Table = {
    **_each("env", k.env),
    **_each("env_config", k.dictionary),
    **_each("observation_space action_space", k.optional(k.space), when.ENVLESS),
    **_each("normalize_actions", _FLAG, when.REAL_ACTIONS),
    **_each("clip_actions", _FLAG, when.REAL_ACTIONS, when.off("normalize_actions")),
    **_each("disable_env_checking", _FLAG, when.ENV_CHECKS_CAN_CHANGE),
    **_each("restart_failed_sub_environments", _FLAG),
    **_each("gym_env_vectorize_mode", k.choice("sync", "async", "vector_entry_point")),
    **_each("policies policies_to_train", k.decode),
    **_each("policy_mapping_fn", _FUNCTION, when.SEVERAL_AGENTS),
    **_each("count_steps_by", k.choice("env_steps", "agent_steps"), when.SEVERAL_AGENTS),
    **_each("algorithm_config_overrides_per_module", k.dictionary),
}

_SAMPLING: Table = {
    **_each("explore episodes_to_numpy", _FLAG),
    **_each("num_envs_per_env_runner", _SIZE),
    **_each("batch_mode", k.choice("truncate_episodes", "complete_episodes")),
    **_each("rollout_fragment_length", k.either(_SIZE, _AUTO), when.FRAGMENTS),
    **_each("episode_lookback_horizon", _COUNT),
    **_each("env_to_module_connector module_to_env_connector learner_connector", _FUNCTION),
    **_each("add_default_connectors_to_env_to_module_pipeline", _FLAG),
    **_each("add_default_connectors_to_module_to_env_pipeline", _FLAG),
    **_each("add_default_connectors_to_learner_pipeline", _FLAG),
}

_RUNNERS: Table = {
    **_each("num_env_runners", _COUNT),
    **_each("num_cpus_per_env_runner num_gpus_per_env_runner", _AMOUNT, when.RUNNERS),
    **_each("custom_resources_per_env_runner", k.dictionary, when.RUNNERS),
    **_each("validate_env_runners_after_construction", _FLAG, when.RUNNERS),
    **_each("restart_failed_env_runners ignore_env_runner_failures", _FLAG, when.RUNNERS),
    **_each(
        "max_num_env_runner_restarts", _COUNT, when.RUNNERS, when.on("restart_failed_env_runners")
    ),
    **_each("delay_between_env_runner_restarts_s", _AMOUNT, when.RUNNERS),
    **_each("num_consecutive_env_runner_failures_tolerance", _COUNT, when.RUNNERS),
    **_each("max_requests_in_flight_per_env_runner", _SIZE, when.RUNNERS),
    **_each("env_runner_health_probe_timeout_s env_runner_restore_timeout_s", _LIMIT, when.RUNNERS),
    **_each("sync_filters_on_rollout_workers_timeout_s", _LIMIT, when.RUNNERS),
    **_each(
        "sample_timeout_s", k.optional(_POSITIVE_LIMIT), when.SYNCHRONOUS, when.TRAINING_RUNNERS
    ),
    **_each("create_env_on_local_worker", _FLAG, when.RUNNERS),
    **_each(
        "merge_env_runner_states",
        k.either(_FLAG, k.choice("training_only")),
        when.RUNNERS_OR_EVALUATION,
    ),
    **_each("broadcast_env_runner_states", _FLAG, when.RUNNERS_OR_EVALUATION),
    **_each("use_env_runner_state_server", _FLAG, when.ASYNCHRONOUS),
    **_each(
        "env_runner_state_server_max_concurrency",
        _SIZE,
        when.ASYNCHRONOUS,
        when.on("use_env_runner_state_server"),
    ),
}

_COMPILES = when.on("torch_compile_learner")
_LEARNERS: Table = {
    **_each(
        "placement_strategy",
        k.choice("PACK", "SPREAD", "STRICT_PACK", "STRICT_SPREAD"),
        when.SEVERAL_PROCESSES,
    ),
    **_each("num_learners", _COUNT),
    **_each("num_cpus_for_main_process num_gpus_per_learner", _AMOUNT),
    **_each("num_cpus_per_learner", k.either(_AMOUNT, _AUTO)),
    **_each("custom_resources_for_main_process", k.dictionary),
    **_each("custom_resources_per_learner", k.dictionary, when.REMOTE_LEARNERS),
    **_each("local_gpu_idx", _COUNT, when.GPU),
    **_each("num_aggregator_actors_per_learner", _COUNT, when.ASYNCHRONOUS),
    **_each("max_requests_in_flight_per_learner", _SIZE, when.ASYNCHRONOUS, when.REMOTE_LEARNERS),
    **_each(
        "max_requests_in_flight_per_aggregator_actor",
        _SIZE,
        when.on("num_aggregator_actors_per_learner"),
    ),
    **_each("learner_class _torch_grad_scaler_class", _FUNCTION),
    **_each("_torch_lr_scheduler_classes", k.decode),
    **_each("learner_config_dict", k.dictionary, when.OWN_CODE),
    **_each("never_skip_update torch_compile_learner", _FLAG),
    **_each(
        "torch_compile_learner_what_to_compile torch_compile_learner_dynamo_mode",
        k.decode,
        _COMPILES,
    ),
    **_each("torch_compile_learner_dynamo_backend", k.text, _COMPILES),
    **_each("torch_compile_worker", _FLAG, when.NEVER),
    **_each("torch_compile_worker_dynamo_backend", k.text, when.NEVER),
    **_each("torch_compile_worker_dynamo_mode", k.decode, when.NEVER),
    **_each("torch_ddp_kwargs", k.dictionary, when.SEVERAL_LEARNERS),
}

_LEARNING: Table = {
    **_each("seed", k.optional(k.integer(0, 2**31 - 1))),
    **_each("gamma", _SHARE, when.DISCOUNTS),
    **_each("lr actor_lr critic_lr alpha_lr entropy_coeff", _RATE),
    **_each("grad_clip", k.optional(_POSITIVE_LIMIT)),
    **_each("grad_clip_by", k.choice("value", "norm", "global_norm"), when.on("grad_clip")),
    **_each("train_batch_size", _SIZE, when.yields_to("train_batch_size_per_learner")),
    **_each("train_batch_size_per_learner minibatch_size", k.optional(_SIZE)),
    **_each("num_epochs", _SIZE),
    **_each("shuffle_batch_per_epoch", _FLAG, when.MINIBATCHES, when.SHUFFLES),
    **_each("rl_module_spec", k.optional(k.module_spec), when.NO_CUSTOM_MODEL),
}

_REPORTING: Table = {
    **_each("metrics_num_episodes_for_smoothing", _SIZE, when.PLAYS_OR_EVALUATES),
    **_each("min_time_s_per_iteration", k.optional(_AMOUNT)),
    **_each("min_train_timesteps_per_iteration min_sample_timesteps_per_iteration", _COUNT),
    **_each(
        "log_level", k.optional(k.choice("DEBUG", "INFO", "WARN", "WARNING", "ERROR", "CRITICAL"))
    ),
    **_each("log_gradients log_sys_usage _validate_config", _FLAG),
    **_each("stats_cls_lookup", k.dictionary),
}

_CALLBACKS: Table = {
    **_each("callbacks", k.decode),
    **_each(
        "callbacks_on_algorithm_init callbacks_on_checkpoint_loaded callbacks_on_train_result",
        k.functions,
    ),
    **_each("callbacks_on_environment_created callbacks_on_sample_end", k.functions),
    **_each(
        "callbacks_on_episode_created callbacks_on_episode_start",
        k.functions,
        when.PLAYS_OR_EVALUATES,
    ),
    **_each(
        "callbacks_on_episode_step callbacks_on_episode_end", k.functions, when.PLAYS_OR_EVALUATES
    ),
    **_each("callbacks_on_evaluate_start callbacks_on_evaluate_end", k.functions, when.EVALUATES),
    **_each("callbacks_on_env_runners_recreated", k.functions, when.RUNNERS),
}

_BY_RUNNERS = (when.EVALUATES, when.EVALUATION_RUNNERS)
_BY_TIME = (when.EVALUATES, when.equals("evaluation_duration", "auto"))
_EVALUATION: Table = {
    **_each("evaluation_interval", k.optional(_COUNT)),
    **_each("evaluation_duration", k.either(_SIZE, _AUTO), when.EVALUATES),
    **_each("evaluation_duration_unit", k.choice("episodes", "timesteps"), when.EVALUATES),
    **_each("evaluation_num_env_runners", _COUNT, when.EVALUATES),
    **_each("evaluation_parallel_to_training", _FLAG, when.EVALUATES),
    **_each("custom_evaluation_function", _FUNCTION, when.EVALUATES),
    **_each(
        "evaluation_sample_timeout_s evaluation_unhealthy_workers_timeout_s", _LIMIT, *_BY_RUNNERS
    ),
    **_each("evaluation_error_after_n_consecutive_skips", k.optional(_COUNT), *_BY_RUNNERS),
    **_each("evaluation_force_reset_envs_before_iteration", _FLAG, *_BY_RUNNERS),
    **_each("evaluation_auto_duration_min_env_steps_per_sample", _SIZE, *_BY_TIME),
    **_each("evaluation_auto_duration_max_env_steps_per_sample", _SIZE, *_BY_TIME),
}

_POLICY_GRADIENTS: Table = {
    **_each("use_critic use_gae use_kl_loss", _FLAG),
    **_each("lambda", _SHARE, when.on("use_gae")),
    **_each("kl_coeff", _AMOUNT, when.on("use_kl_loss")),
    **_each("kl_target", _LIMIT, when.on("use_kl_loss"), when.on("kl_coeff")),
    **_each("clip_param", _POSITIVE_LIMIT),
    **_each("vf_loss_coeff", _AMOUNT, when.CRITIC),
    **_each("vf_clip_param", _POSITIVE_LIMIT, when.CRITIC, when.on("vf_loss_coeff")),
}

_VTRACE: Table = {
    **_each("vtrace use_circular_buffer", _FLAG),
    **_each("vtrace_clip_rho_threshold vtrace_clip_pg_rho_threshold", _LIMIT),
    **_each(
        "broadcast_interval circular_buffer_num_batches circular_buffer_iterations_per_batch", _SIZE
    ),
    **_each("learner_queue_size", _COUNT, when.not_for("APPO")),
    **_each("simple_queue_size", _COUNT, when.off("use_circular_buffer")),
    **_each("num_gpu_loader_threads", _COUNT, when.GPU),
    **_each("timeout_s_sampler_manager", _LIMIT, when.TRAINING_RUNNERS),
    **_each("timeout_s_aggregator_manager target_worker_clipping", _LIMIT, when.NEVER),
}

_ACER: Table = {
    **_each("replay_ratio", _COUNT, when.REPLAY_STARTS),
    **_each("replay_start", _COUNT, when.REPLAYS),
    **_each("importance_weight_truncation", _LIMIT),
    **_each("use_trust_region", _FLAG),
    **_each("max_kl_divergence", _LIMIT, when.on("use_trust_region")),
    **_each("average_policy_decay", _SHARE, when.on("use_trust_region")),
}

_Q_LEARNING: Table = {
    **_each("num_steps_sampled_before_learning_starts target_network_update_freq", _COUNT),
    **_each("n_step", k.either(_SIZE, k.rising_pair(_SIZE, "a rising range such as [1, 5]"))),
    **_each("training_intensity", k.optional(_POSITIVE)),
    **_each("tau", k.number(0, 1, above=True)),
    **_each("epsilon", k.schedule(_SHARE), *_BY_EPSILON),
    **_each("adam_epsilon memory_lr", _AMOUNT),
    **_each("noisy dueling double_q", _FLAG),
    **_each("sigma0", _AMOUNT, when.on("noisy")),
    **_each("num_atoms num_quantiles key_size num_neighbors", _SIZE),
    **_each("v_min v_max", _REAL, when.SEVERAL_ATOMS),
    **_each("td_error_loss_fn", k.choice("huber", "mse"), when.ONE_ATOM),
    **_each("burn_in_len", _COUNT, when.RECURRENT),
    **_each("memory_size", k.integer(2)),
    **_each("tabular_lr", _SHARE),
}

_SMOOTHS = when.on("smooth_target_policy")
_OU = when.equals("noise_type", "ou")
_ACTOR_CRITICS: Table = {
    **_each("twin_q smooth_target_policy use_huber", _FLAG),
    **_each("initial_alpha", _POSITIVE),
    **_each("target_entropy", k.optional(k.either(_REAL, _AUTO)), when.on("alpha_lr")),
    **_each("policy_delay", _SIZE),
    **_each("l2_reg", _AMOUNT),
    **_each("target_noise target_noise_clip", _LIMIT, _SMOOTHS),
    **_each("noise_type", k.choice("gaussian", "ou"), _EXPLORES),
    **_each("noise_std", _AMOUNT, _EXPLORES, when.equals("noise_type", "gaussian")),
    **_each("ou_theta", _SHARE, _EXPLORES, _OU),
    **_each("ou_sigma", _AMOUNT, _EXPLORES, _OU),
    **_each("initial_noise_scale final_noise_scale", _AMOUNT, _EXPLORES),
    **_each("noise_scale_timesteps", _SIZE, _EXPLORES, when.NOISE_MOVES),
}

# Whether the first two matter depends on the data, so `logged_checks` says that.
_LOGGED_DATA: Table = {
    **_each("holdout_fraction", k.number(0, 0.9)),
    **_each("softmax_temperature temperature", _POSITIVE),
    **_each("logged_data", k.optional(k.paths)),
    **_each("logged_columns", k.dictionary),
    **_each("actions_in_input_normalized", _FLAG, when.REAL_ACTIONS),
    **_each("data_memory_mb", _POSITIVE_LIMIT),
    **_each("beta bcq_threshold", _SHARE),
    **_each("moving_average_sqd_adv_norm_update_rate", _SHARE, when.USES_REWARDS),
    **_each("moving_average_sqd_adv_norm_start vf_coeff", _AMOUNT, when.USES_REWARDS),
    **_each("bc_iters", _COUNT),
    **_each("num_actions", _SIZE),
    **_each("min_q_weight", _AMOUNT),
    **_each("deterministic_backup", _FLAG),
}

CONFIG: Table = {
    **OWN,
    **HEAT_UP,
    **EPSILON,
    **_ENV,
    **_SAMPLING,
    **_RUNNERS,
    **_LEARNERS,
    **_LEARNING,
    **_REPORTING,
    **_CALLBACKS,
    **_EVALUATION,
    **_POLICY_GRADIENTS,
    **_VTRACE,
    **_ACER,
    **_Q_LEARNING,
    **_ACTOR_CRITICS,
    **_LOGGED_DATA,
}

# A custom model or module is handed the whole dictionary and may read any key, so these hold for
# the default network.
_HEAD_LAYERS = when.model_has("head_fcnet_hiddens")
MODEL: Table = {
    **_each("custom_model", k.optional(k.name_or_object)),
    **_each("custom_model_config", k.decode, when.CUSTOM_NETWORK),
    **_each("encoder", k.optional(k.name_or_object)),
    **_each("bfloat16", _FLAG, when.HEAVY_ENCODER, when.FAST_PATH),
    **_each("encoder_config", k.dictionary, when.OWN_ENCODER),
    **_each("fcnet_hiddens", _SOME_LAYERS, when.NO_OWN_ENCODER, when.DENSE_LAYERS),
    **_each("fcnet_activation", k.activation, when.NO_OWN_ENCODER, when.DENSE_LAYERS),
    **_each("fcnet_use_layernorm", _FLAG, when.NO_OWN_ENCODER, when.NO_IMAGE),
    **_initializers("fcnet", when.NO_OWN_ENCODER, when.NO_IMAGE),
    **_each("conv_filters", k.optional(k.conv_filters), when.NO_OWN_ENCODER, when.IMAGE),
    **_each("conv_activation", k.activation, when.NO_OWN_ENCODER, when.IMAGE),
    **_initializers("conv", when.NO_OWN_ENCODER, when.IMAGE),
    **_each("head_fcnet_hiddens", _LAYERS),
    **_each("head_fcnet_activation", k.activation, _HEAD_LAYERS),
    **_each("head_fcnet_use_layernorm", _FLAG, when.HEAD_LAYERNORM, _HEAD_LAYERS),
    **_initializers("head_fcnet"),
    **_each("free_log_std", _FLAG, when.BOX_ACTIONS),
    **_each(
        "log_std_clip_param", _LIMIT, when.BOX_ACTIONS, when.not_for("SAC", "CQL", "TD3", "DDPG")
    ),
    **_each("vf_share_layers use_lstm", _FLAG),
    **_each("max_seq_len lstm_cell_size", _SIZE, when.RECURRENT),
    **_initializers("lstm", when.RECURRENT),
    **_each("fusionnet_hiddens", _LAYERS, when.ACTION_CRITIC, when.NO_ENCODER),
    **_each("fusionnet_activation", k.activation, when.ACTION_CRITIC, when.NO_ENCODER),
    **_each(
        "fusionnet_kernel_initializer fusionnet_bias_initializer",
        k.optional(k.initializer),
        when.ACTION_CRITIC,
        when.NO_ENCODER,
    ),
    # Any key of the fusionnet switches it on, so these two matter even without their initializer.
    **_each(
        "fusionnet_kernel_initializer_kwargs fusionnet_bias_initializer_kwargs",
        k.dictionary,
        when.ACTION_CRITIC,
        when.NO_ENCODER,
    ),
}
OF_CUSTOM_MODEL: Table = _each("use_lstm", _FLAG, when.NO_CUSTOM_MODEL)
CRITIC_MODEL: Table = {
    **_each("critic_hiddens", _SOME_LAYERS),
    **_each("critic_activation", k.activation),
}

_NOT_ACER = when.not_for("ACER")
REPLAY: Table = {
    **_each("type", k.buffer_type, _NOT_ACER),
    **_each("capacity", k.integer(2), when.REPLAYS),
    **_each("alpha", _AMOUNT, _NOT_ACER, when.PRIORITISED),
    **_each("beta", _SHARE, _NOT_ACER, when.PRIORITISED),
}

# The keys of `evaluation_config` that evaluation reads. For all others it takes training's value,
# or has no use.
IN_EVALUATION: dict[str, tuple[Condition, ...]] = {
    **dict.fromkeys(
        ("env", "env_config", "horizon", "seed", "explore", "num_envs_per_env_runner"), ()
    ),
    **dict.fromkeys(
        ("restart_failed_sub_environments", "episodes_to_numpy", "episode_lookback_horizon"), ()
    ),
    **dict.fromkeys(
        ("merge_env_runner_states", "broadcast_env_runner_states", "module_to_env_connector"), ()
    ),
    "add_default_connectors_to_env_to_module_pipeline": (),
    "add_default_connectors_to_module_to_env_pipeline": (),
    "epsilon": (when.EXPLORES_IN_EVALUATION,),
    **{
        key: (when.EVALUATION_RUNNERS,)
        for key, own in _RUNNERS.items()
        if when.RUNNERS in own.conditions
    },
}
