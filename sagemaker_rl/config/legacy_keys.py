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
    return (
        "PrioritizedEpisodeReplayBuffer"
        if value_types.boolean(prioritized)
        else "EpisodeReplayBuffer"
    )


def _data_location(value: Any) -> Any:
    value = value_types.decode(value)
    value = value[0] if isinstance(value, list) and len(value) == 1 else value
    return NOTHING if value in ("sampler", "dataset", None) else value


def _noise_type(name: Any) -> Any:
    return {"OrnsteinUhlenbeckNoise": "ou", "GaussianNoise": "gaussian"}.get(
        value_types.text(name), name
    )


_C = "config."
_M = "config.model_config."
_R = "config.replay_buffer_config."
_REPLAYING = ("DQN", "SAC")
_VTRACE = ("APPO", "IMPALA")
_DDPG = ("TD3", "DDPG")
_BATCH = ("BC", "BCQ", "MARWIL", "CQL")
_OLD_STACK = "current RLlib has nothing that reads it"
_OFF = (None, False)

_EXPERIMENT = [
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

_FRAMEWORK = [
    *_dropped(
        _C,
        "framework use_pytorch",
        "training always uses torch; a TensorFlow SavedModel can still be exported",
    ),
    *_dropped(
        _C,
        "eager eager_tracing eager_max_retraces tf_session_args local_tf_session_args "
        "enable_tf1_exec_eagerly",
        "it configures TensorFlow, and training uses torch",
    ),
    *_dropped(
        _C,
        "enable_rl_module_and_learner enable_env_runner_and_connector_v2",
        "training always uses RLlib's new API stack",
    ),
    *_dropped(
        _C,
        "torch_skip_nan_gradients",
        "RLlib then applies the NaN gradients; the watchdog handles NaN",
    ),
    *_dropped(_C, "create_local_env_runner", "checkpoints need the local env runner"),
    *_dropped(
        _C, "store_buffer_in_checkpoints", "checkpoints for resuming always hold the replay buffer"
    ),
    *_dropped(
        _C,
        "export_native_model_files checkpoint_trainable_policies_only",
        "every policy is saved and exported",
    ),
]

_RESOURCES = [
    *_renamed(
        _C,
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
        _C + "gpu",
        (_C + "num_gpus",),
        convert=lambda wanted: int(value_types.boolean(wanted)),
        rank=-1,
    ),
    *_dropped(_C, "gpu_fraction", "give `num_gpus` a fraction instead"),
    *_dropped(_C, "use_gpu_for_workers", "set `num_gpus_per_worker` instead"),
]

_SAMPLING = [
    Rule(_C + "sample_batch_size", (_C + "rollout_fragment_length",), rank=-1),
    *_renamed(
        _C,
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
        _C + "record_env", (_C + "monitor",), convert=lambda value: bool(value_types.decode(value))
    ),
    *_dropped(_C, "render_env", "set `monitor` to record video"),
    *_dropped(
        _C,
        "soft_horizon",
        "the env is always reset at `horizon`; the value is still bootstrapped there",
    ),
    *_dropped(
        _C,
        "action_mask_key",
        "the mask's key is always `action_mask`",
        refuse_unless=("action_mask",),
    ),
    *_dropped(
        _C,
        "sample_async compress_observations preprocessor_pref synchronize_filters "
        "update_worker_filter_stats use_worker_filter_stats remote_worker_envs "
        "remote_env_batch_wait_ms collect_metrics_timeout metrics_episode_collection_timeout_s "
        "sample_collector sampler_perf_stats_ema_coef fake_sampler "
        "keep_per_episode_custom_metrics simple_optimizer shuffle_sequences optimizer "
        "extra_python_environs_for_driver extra_python_environs_for_worker",
        _OLD_STACK,
    ),
]

_LEARNING = [
    *_renamed(
        _C,
        {"num_sgd_iter": "num_epochs", "sgd_minibatch_size": "minibatch_size", "lambda_": "lambda"},
    ),
    Rule(_C + "grad_norm_clipping", (_C + "grad_clip",)),
    *_dropped(_C, "microbatch_size", "a batch is learned from in one piece", families=("A2C",)),
    Rule(_C + "sgd_stepsize", (_C + "lr",), rank=-1),
    *_renamed(
        _C,
        {"lr_schedule": "lr", "entropy_coeff_schedule": "entropy_coeff"},
        rank=1,
        convert=_unless_null,
    ),
    Rule(_C + "vf_share_layers", (_M + "vf_share_layers",), rank=1),
    *_dropped(
        _C,
        "num_epochs minibatch_size shuffle_batch_per_epoch",
        "a batch is used once",
        families=_REPLAYING,
    ),
    *_dropped(
        _C, "use_gae lambda use_critic", "V-trace estimates the advantages", families=_VTRACE
    ),
    *_dropped(_C, "opt_type decay momentum epsilon", "the optimiser is Adam", families=_VTRACE),
    *_dropped(
        _C,
        "num_multi_gpu_tower_stacks num_data_loader_buffers minibatch_buffer_size "
        "replay_proportion replay_buffer_num_slots learner_queue_timeout "
        "max_sample_requests_in_flight_per_worker",
        _OLD_STACK,
    ),
]

_REPLAY = [
    Rule(_C + "learning_starts", (_C + "num_steps_sampled_before_learning_starts",)),
    Rule(_C + "buffer_size", (_R + "capacity",)),
    Rule(_C + "prioritized_replay", (_R + "type",), "false gives a uniform buffer", _buffer_type),
    *[
        Rule(f"{scope}prioritized_replay_{name}", (_R + name,))
        for scope in (_C, _R)
        for name in ("alpha", "beta")
    ],
    Rule(_C + "hiddens", (_M + "head_fcnet_hiddens",), families=("DQN",), rank=1),
    *_dropped(
        _C, "parameter_noise", "set `noisy` for noise on a Q-network's weights", families=_REPLAYING
    ),
    Rule(_C + "exploration_final_eps", (_C + "final_epsilon",)),
    *[
        Rule(f"{_C}exploration_config.{name}", (_C + name,))
        for name in ("initial_epsilon", "final_epsilon", "epsilon_timesteps")
    ],
    *_dropped(
        _C,
        "exploration_config.type",
        "DQN explores epsilon-greedily, and the others sample from their policy",
    ),
    *_dropped(
        _C,
        "beta_annealing_fraction final_prioritized_replay_beta "
        "prioritized_replay_beta_annealing_timesteps",
        "the importance-sampling exponent stays at `prioritized_replay_beta`",
    ),
    *_dropped(
        _C,
        "prioritized_replay_eps replay_buffer_config.prioritized_replay_eps "
        "worker_side_prioritization per_worker_exploration replay_sequence_length "
        "before_learn_on_batch categorical_distribution_temperature",
        _OLD_STACK,
    ),
    Rule(
        _C + "lr",
        (_C + "actor_lr", _C + "critic_lr", _C + "alpha_lr"),
        "",
        _unless_null,
        ("SAC",),
        rank=-2,
    ),
    *_renamed(
        _C,
        {
            "optimization.actor_learning_rate": "actor_lr",
            "optimization.critic_learning_rate": "critic_lr",
            "optimization.entropy_learning_rate": "alpha_lr",
        },
    ),
    *_renamed(_C, {"policy_model": "model_config", "policy_model_config": "model_config"}, rank=1),
    *_dropped(_C, "Q_model q_model_config", "the critics are built from `model`, like the policy"),
]

_DETERMINISTIC_POLICIES = [
    Rule(_C + "lr", (_C + "actor_lr", _C + "critic_lr"), "", _unless_null, _DDPG, rank=-2),
    Rule(_C + "actor_hiddens", (_M + "fcnet_hiddens",), families=_DDPG, rank=1),
    Rule(_C + "actor_hidden_activation", (_M + "fcnet_activation",), families=_DDPG, rank=1),
    Rule(_C + "critic_hiddens", (_M + "critic_hiddens",), families=_DDPG),
    Rule(_C + "critic_hidden_activation", (_M + "critic_activation",), families=_DDPG),
    Rule(_C + "exploration_config.type", (_C + "noise_type",), convert=_noise_type, families=_DDPG),
    *_renamed(
        _C,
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
        _C,
        "noise_scale exploration_ou_noise_scale exploration_should_anneal "
        "exploration_config.ou_base_scale",
        "the noise's scale goes from `initial_noise_scale` to `final_noise_scale`",
        families=_DDPG,
    ),
    *_dropped(
        _C,
        "pure_exploration_steps exploration_config.random_timesteps",
        "actions are random until `learning_starts`",
        families=_REPLAYING,
    ),
    *_dropped(_C, "huber_threshold", "the Huber loss's threshold is 1", families=_DDPG),
    *_dropped(
        _C,
        "use_state_preprocessor actor_loss_coeff critic_loss_coeff",
        "the actor and the critics are apart, and each has its own learning rate",
        families=_DDPG,
    ),
]

_MODEL = [
    Rule(_C + "model", (_C + "model_config",)),
    *_renamed(
        _M,
        {
            "custom_options": "custom_model_config",
            "post_fcnet_hiddens": "head_fcnet_hiddens",
            "post_fcnet_activation": "head_fcnet_activation",
            "fcnet_weights_initializer": "fcnet_kernel_initializer",
            "fcnet_weights_initializer_config": "fcnet_kernel_initializer_kwargs",
            "fcnet_bias_initializer_config": "fcnet_bias_initializer_kwargs",
        },
    ),
    *_dropped(_M, "no_final_linear", "the network always ends in a linear layer"),
    *_dropped(
        _M,
        "lstm_use_prev_action_reward lstm_use_prev_action lstm_use_prev_reward",
        "the LSTM sees only observations; add the last action or reward to them in an env wrapper",
    ),
    *_dropped(
        _M, "dim grayscale zero_mean framestack", "resize and stack frames in an env wrapper"
    ),
    *_dropped(
        _M,
        "free_log_std vf_share_layers",
        "this algorithm's networks have no such part",
        families=_REPLAYING,
    ),
    *_dropped(
        _M, "custom_preprocessor", "move the preprocessing into an env wrapper", refuse_unless=_OFF
    ),
    *_dropped(
        _M, "custom_action_dist use_attention", "this needs a custom RLModule", refuse_unless=_OFF
    ),
]

_MULTI_AGENT = [
    *[
        Rule(f"{_C}multiagent.{name}", (_C + name,))
        for name in ("policies", "policy_mapping_fn", "policies_to_train", "count_steps_by")
    ],
    Rule(_C + "multiagent.policy_graphs", (_C + "policies",)),
    *_dropped(
        _C,
        "observation_fn multiagent.observation_fn",
        "build the observations in an env wrapper",
        refuse_unless=_OFF,
    ),
    *_dropped(
        _C,
        "policy_map_capacity policy_states_are_swappable multiagent.policy_map_capacity "
        "multiagent.replay_mode",
        _OLD_STACK,
    ),
]

_OFFLINE = [
    *_dropped(
        _C,
        "input",
        "only BC, BCQ, MARWIL and CQL learn from logged data",
        refuse_unless=("sampler", None),
    ),
    Rule(_C + "input", (_C + "logged_data",), convert=_data_location, families=_BATCH),
    *_dropped(_C, "output", "`evaluate` and rollout workers record experience, with `--record`"),
    *_dropped(
        _C,
        "input_evaluation off_policy_estimation_methods",
        "training from logged data reports every estimator that its data allows",
    ),
]

RULES = (
    *_EXPERIMENT,
    *_FRAMEWORK,
    *_RESOURCES,
    *_SAMPLING,
    *_LEARNING,
    *_REPLAY,
    *_DETERMINISTIC_POLICIES,
    *_MODEL,
    *_MULTI_AGENT,
    *_OFFLINE,
)


def rules_for(algorithm: AlgorithmSchema) -> dict[tuple[str, ...], Rule]:
    """Of two rules for one key, the later wins."""
    names = {algorithm.family, algorithm.built_in}
    return {
        ("training", *r.old.split(".")): r
        for r in RULES
        if not r.families or names.intersection(r.families)
    }


def markdown_table() -> str:
    rows: dict[str, list[str]] = {}
    for rule in RULES:
        if rule.new:
            outcome = ", ".join(f"`{new}`" for new in rule.new) + (
                f" ({rule.note})" if rule.note else ""
            )
        elif rule.refuse_unless:
            outcome = f"Refused unless `{rule.refuse_unless[0]!r}`: {rule.note}"
        else:
            outcome = f"Dropped: {rule.note}"
        scope = f"For {' and '.join(rule.families)}: " if rule.families else ""
        rows.setdefault(scope + outcome, []).append(f"`{rule.old}`".replace(_M, "config.model."))
    lines = [f"| {', '.join(keys)} | {outcome} |" for outcome, keys in rows.items()]
    return "\n".join(["| Key under `training` | Becomes |", "|---|---|", *lines])
