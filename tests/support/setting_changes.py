"""For test_each_setting.py: the jobs to start from, and another value for every setting."""

import operator
from dataclasses import dataclass, field

import gymnasium
import numpy as np
import torch
from ray.rllib.algorithms.ppo.torch.ppo_torch_learner import PPOTorchLearner
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from toy_encoders import Normed
from toy_models import GruModel

CALLS = []
"""What the callbacks below have seen in the current run."""


class Toy(gymnasium.Env):
    """Rewards depend on both the observation and the action, and episodes end after 5 steps."""

    def __init__(self, config):
        self.bonus = config.get("bonus", 0)
        self.decimals = -1 if config.get("blind") else 5
        self.observation_space = gymnasium.spaces.Box(
            -1, 1, (8, 8, 1) if config.get("image") else (3,)
        )
        self.action_space = (
            gymnasium.spaces.Box(-0.5, 0.3, (1,))
            if config.get("real")
            else gymnasium.spaces.Discrete(3)
        )

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self._observe(), {}

    def step(self, action):
        self.t += 1
        reward = self.bonus + 3 * float(np.sum(action)) * float(self.seen.flat[0]) + 0.5
        return self._observe(), reward, self.t == 5, False, {}

    def _observe(self):
        self.seen = (
            self.np_random.uniform(-1, 1, self.observation_space.shape)
            .round(self.decimals)
            .astype(np.float32)
        )
        return self.seen


class RichToy(Toy):
    def __init__(self, config):
        super().__init__({**config, "bonus": 4})


class Pair(MultiAgentEnv):
    def __init__(self, config):
        self.possible_agents = self.agents = ["a", "b"]
        self.toys = {agent: Toy(config) for agent in self.agents}
        self.observation_spaces = {agent: toy.observation_space for agent, toy in self.toys.items()}
        self.action_spaces = {agent: toy.action_space for agent, toy in self.toys.items()}
        super().__init__()

    def reset(self, *, seed=None, options=None):
        return {agent: toy.reset(seed=seed)[0] for agent, toy in self.toys.items()}, {}

    def step(self, actions):
        steps = {agent: toy.step(actions[agent]) for agent, toy in self.toys.items()}
        seen, rewards = ({agent: step[part] for agent, step in steps.items()} for part in (0, 1))
        return seen, rewards, {"__all__": steps["a"][2]}, {"__all__": False}, {}


class Noting(ConnectorV2):
    def __call__(self, *, batch, **_):
        note()
        return batch


class NotingLearner(PPOTorchLearner):
    def build(self):
        CALLS.append(dict(self.config.learner_config_dict))
        super().build()


def note(*_, **__):
    CALLS.append("called")


def own_evaluation(algorithm, runners):
    note()
    return {"score": 1}, 1, 1


def halving(optimizer):
    return torch.optim.lr_scheduler.ConstantLR(optimizer, factor=0.5)


@dataclass(frozen=True)
class Scene:
    run: str
    settings: dict
    fast: object = "auto"


_ALL = {
    "seed": 1,
    "num_env_runners": 0,
    "num_envs_per_env_runner": 1,
    "model_config.fcnet_hiddens": [4],
}
_BATCHES = {**_ALL, "train_batch_size": 12, "min_sample_timesteps_per_iteration": 36, "lr": 0.05}
_PPO = {
    **_BATCHES,
    "minibatch_size": 6,
    "num_epochs": 2,
    "lambda": 0.9,
    "min_sample_timesteps_per_iteration": 24,
}
_VTRACE = {**_BATCHES, "rollout_fragment_length": 6, "min_time_s_per_iteration": 0}
_REPLAY = {
    **_ALL,
    "train_batch_size": 4,
    "rollout_fragment_length": 4,
    "num_steps_sampled_before_learning_starts": 12,
    "min_sample_timesteps_per_iteration": 32,
    "replay_buffer_config.capacity": 100,
}
_Q = {**_REPLAY, "lr": 0.05}
_DQN = {**_Q, "target_network_update_freq": 12, "epsilon": [[0, 0.9], [40, 0.1]]}
_CRITICS = {**_REPLAY, "env_config.real": True, "actor_lr": 0.05, "critic_lr": 0.05}
_LOGGED = {
    "seed": 1,
    "model_config.fcnet_hiddens": [4],
    "train_batch_size": 8,
    "min_sample_timesteps_per_iteration": 32,
}
_LOGGED |= {"holdout_fraction": 0}
# Rainbow and DDPG are DQN and TD3 with other defaults.
SCENES = {
    "PPO": Scene("PPO", _PPO),
    "RLlib's PPO": Scene("PPO", _PPO, fast=False),
    "DQN": Scene("DQN", _DQN),
    "RLlib's DQN": Scene("DQN", _DQN, fast=False),
    "SAC": Scene("SAC", _CRITICS),
    "RLlib's SAC": Scene("SAC", _CRITICS, fast=False),
    "APPO": Scene("APPO", _VTRACE),
    "IMPALA": Scene("IMPALA", _VTRACE),
    "A2C": Scene("A2C", _BATCHES | {"lambda": 0.9}),
    "PG": Scene("PG", _BATCHES),
    "ACER": Scene(
        "ACER", _BATCHES | {"replay_start": 12, "replay_ratio": 1, "max_kl_divergence": 0.01}
    ),
    "QRDQN": Scene("QRDQN", _DQN | {"num_quantiles": 3}),
    "NEC": Scene(
        "NEC", _Q | {"epsilon": _DQN["epsilon"], "n_step": 3, "memory_size": 20, "num_neighbors": 3}
    ),
    "TD3": Scene("TD3", _CRITICS),
    "BC": Scene("BC", _LOGGED),
    "MARWIL": Scene("MARWIL", _LOGGED),
    "BCQ": Scene("BCQ", _LOGGED | {"lr": 0.05}),
    "CQL": Scene("CQL", _LOGGED | {"env_config.real": True, "num_actions": 2, "bc_iters": 2}),
}


@dataclass(frozen=True)
class Change:
    value: object
    """A function is given the present value, and returns the new one."""
    beside: dict = field(default_factory=dict)
    """What the job needs for the setting to show."""
    is_switch: bool = True
    """Whether `beside` switches the setting's feature on.

    If not, it only lets so short a run show the effect.
    """


FLIP = operator.not_
ITERATIONS = "iterations"
"""Not a setting: how long the run is, if not one iteration."""


def _each(names, value, beside=None):
    return dict.fromkeys(names.split(), Change(value, beside or {}))


def _subtle(names, value, beside):
    return dict.fromkeys(names.split(), Change(value, beside, is_switch=False))


def _initializers(part, beside):
    changes = {}
    for kind in ("kernel", "bias"):
        key = f"model_config.{part}_{kind}_initializer"
        changes[key] = Change("normal_", beside)
        changes[f"{key}_kwargs"] = Change({"std": 0.1}, {**beside, key: "normal_"})
    return changes


_REAL = {"env_config.real": True}
_IMAGE = {"env_config.image": True}
_AGENTS = {"env": Pair}
_LSTM = {
    "model_config.use_lstm": True,
    "model_config.lstm_cell_size": 3,
    "model_config.max_seq_len": 4,
}
_HEAD = {"model_config.head_fcnet_hiddens": [3]}
_FUSION = {"model_config.fusionnet_hiddens": [3, 3]}
_EVALUATES = {"evaluation_interval": 1, "evaluation_duration": 2}
_FALLING = {"initial_epsilon": 0.9, "final_epsilon": 0.1}
_APART = {**_AGENTS, "policies": ["a", "b"]}
_QUICK_TARGETS = {"target_network_update_freq": 0, "tau": 0.9}
_ESTIMATES = {"holdout_fraction": 0.4}

# Each learner reads these itself, so they are tried in every scene that has them.
OF_LEARNERS = {
    **_each("lr actor_lr critic_lr alpha_lr memory_lr", 0.2),
    **_each("gamma lambda beta average_policy_decay", 0.5),
    **_subtle("tabular_lr", 0.9, {"env_config.blind": True}),
    **_each("entropy_coeff l2_reg min_q_weight initial_alpha temperature", 0.3),
    # Adam undoes the scale of a loss that has a network to itself.
    **_subtle("vf_loss_coeff vf_coeff", 0.01, {"model_config.vf_share_layers": True}),
    **_each("clip_rewards grad_clip clip_param vf_clip_param importance_weight_truncation", 0.001),
    **_each("vtrace_clip_rho_threshold vtrace_clip_pg_rho_threshold", 0.1),
    **_subtle("grad_clip_by", "value", {"grad_clip": 0.01}),
    **_each("train_batch_size train_batch_size_per_learner", 18),
    **_subtle("minibatch_size", 12, {"train_batch_size": 24}),
    **_each("num_epochs policy_delay num_actions replay_ratio", 3),
    **_each("shuffle_batch_per_epoch", FLIP, {"minibatch_size": 6, "num_epochs": 2}),
    **_each("use_gae use_kl_loss use_trust_region dueling noisy twin_q smooth_target_policy", FLIP),
    **_each("use_huber deterministic_backup use_critic normalize_rewards", FLIP),
    **_subtle("double_q", FLIP, {"lr": 0.5, "target_network_update_freq": 1000}),
    **_each("kl_coeff", 5.0, {"use_kl_loss": True}),
    **_each("kl_target", 1000.0, {"use_kl_loss": True, "lr": 0.3}),
    **_each("max_kl_divergence", 100.0),
    **_each("replay_start", 30),
    **_each("n_step num_quantiles key_size num_neighbors", 2),
    **_each("memory_size num_atoms", 4),
    **_each("v_min", -3.0, {"num_atoms": 5}),
    **_each("v_max", 3.0, {"num_atoms": 5}),
    **_each("td_error_loss_fn", lambda now: "mse" if now == "huber" else "huber"),
    **_each("sigma0", 2.0, {"noisy": True}),
    **_each("adam_epsilon", 0.1),
    **_subtle("target_network_update_freq", 20, _QUICK_TARGETS),
    **_subtle("tau", 0.5, _QUICK_TARGETS),
    **_each("burn_in_len", 1, _LSTM),
    **_subtle("target_entropy", 20.0, {"alpha_lr": 0.5}),
    **_each("target_noise target_noise_clip", 0.01, {"smooth_target_policy": True}),
    **_each(
        "moving_average_sqd_adv_norm_update_rate moving_average_sqd_adv_norm_start bcq_threshold",
        0.99,
    ),
    **_each("bc_iters", 0),
    **_each("softmax_temperature", 0.01, _ESTIMATES),
    **_each("replay_buffer_config.capacity", 14),
    **_each(
        "replay_buffer_config.type",
        lambda now: (
            "EpisodeReplayBuffer" if "Prioritized" in now else "PrioritizedEpisodeReplayBuffer"
        ),
    ),
    **_each(
        "replay_buffer_config.alpha",
        3.0,
        {"replay_buffer_config.type": "PrioritizedEpisodeReplayBuffer"},
    ),
    **_each(
        "replay_buffer_config.beta",
        1.0,
        {"replay_buffer_config.type": "PrioritizedEpisodeReplayBuffer"},
    ),
}

# The runners and the training step read these, and several algorithms share one.
OF_SAMPLING = {
    **_each("seed", 2),
    **_each("explore heatup_using_network_decisions no_done_at_end", FLIP),
    **_each("horizon", 3),
    **_each("observation_filter", "MeanStdFilter"),
    **_each("normalize_actions", FLIP, _REAL),
    **_each("clip_actions", FLIP, {**_REAL, "normalize_actions": False}),
    **_each("num_envs_per_env_runner", 2),
    **_each(
        "batch_mode",
        lambda now: "truncate_episodes" if now == "complete_episodes" else "complete_episodes",
    ),
    **_each("rollout_fragment_length", 3, {"batch_mode": "truncate_episodes"}),
    **_each("min_sample_timesteps_per_iteration", 50),
    **_subtle("min_train_timesteps_per_iteration", 70, {"num_epochs": 1, "minibatch_size": None}),
    **_each("num_steps_sampled_before_learning_starts", 20),
    **_each("training_intensity", 2.0),
    **_each("epsilon initial_epsilon", 0.0),
    **_each("final_epsilon", 1.0),
    **_each("exploration_temperature", 0.001),
    **_each("epsilon_timesteps schedule_max_timesteps", 5, _FALLING),
    **_each("exploration_fraction", 0.00001, _FALLING),
    **_each("noise_type", lambda now: "ou" if now == "gaussian" else "gaussian"),
    **_each("noise_std", 0.7, {"noise_type": "gaussian"}),
    **_each("ou_theta ou_sigma", 0.7, {"noise_type": "ou"}),
    **_each("initial_noise_scale final_noise_scale", 5.0),
    **_each("noise_scale_timesteps", 20, {"final_noise_scale": 0.0}),
}

# Each family has its own catalog of networks.
OF_NETWORKS = {
    **_each(
        "model_config.fcnet_hiddens model_config.head_fcnet_hiddens model_config.critic_hiddens",
        [5],
    ),
    **_each("model_config.fcnet_activation model_config.critic_activation", "elu"),
    **_each("model_config.fcnet_use_layernorm model_config.vf_share_layers", True),
    **_initializers("fcnet", {}),
    **_each("model_config.conv_filters", [[2, 3, 2]], _IMAGE),
    **_each("model_config.conv_activation", "elu", _IMAGE),
    **_initializers("conv", _IMAGE),
    **_each("model_config.head_fcnet_activation", "elu", _HEAD),
    **_each("model_config.head_fcnet_use_layernorm", True, _HEAD),
    **_initializers("head_fcnet", {}),
    **_each("model_config.free_log_std", True, _REAL),
    **_each("model_config.log_std_clip_param", 0.001, _REAL),
    **_each("model_config.use_lstm", True),
    **_each("model_config.encoder", lambda now: Normed),
    **_each("model_config.encoder_config", {"width": 5}, {"model_config.encoder": Normed}),
    **_each("model_config.bfloat16", True, _IMAGE),
    **_each("model_config.max_seq_len model_config.lstm_cell_size", 2, _LSTM),
    **_initializers("lstm", _LSTM),
    **_each("model_config.fusionnet_hiddens", [2]),
    **_each("model_config.fusionnet_activation", "elu", _FUSION),
    **_initializers("fusionnet", _FUSION),
}

# One piece of code reads each of these for all algorithms.
OF_ALL = {
    **_each("env", RichToy),
    **_each("env_config", {"bonus": 4}),
    **_subtle("metrics_num_episodes_for_smoothing", 1, {ITERATIONS: 2}),
    **_subtle("min_time_s_per_iteration", 0.3, {"min_sample_timesteps_per_iteration": 1}),
    **_each("policies", ["a", "b"], _AGENTS),
    **_each("policy_mapping_fn", lambda now: lambda agent: f"for_{agent}", _AGENTS),
    **_each("count_steps_by", "agent_steps", _AGENTS),
    **_each("rl_module_spec", RLModuleSpec(model_config={"fcnet_hiddens": [7]})),
    **_each("model_config.custom_model", lambda now: GruModel),
    **_each(
        "env_to_module_connector module_to_env_connector learner_connector",
        lambda now: lambda *_: Noting(),
    ),
    **_each("learner_class", lambda now: NotingLearner),
    **_each("learner_config_dict", {"rate": 2}, {"learner_class": NotingLearner}),
    **_each("_torch_lr_scheduler_classes", [halving]),
    **_each("log_gradients", FLIP),
    **_each("callbacks", {"on_train_result": note}),
    **_each(
        "callbacks_on_algorithm_init callbacks_on_environment_created callbacks_on_train_result",
        [note],
    ),
    **_each(
        "callbacks_on_episode_created callbacks_on_episode_start callbacks_on_episode_step", [note]
    ),
    **_each("callbacks_on_episode_end callbacks_on_sample_end", [note]),
    **_each("callbacks_on_evaluate_start callbacks_on_evaluate_end", [note], _EVALUATES),
    **_each("evaluation_interval", 1),
    **_each("evaluation_duration", 3, _EVALUATES),
    **_each("custom_evaluation_function", lambda now: own_evaluation, _EVALUATES),
    **_each("evaluation_config", {"env_config": {"bonus": 4}}, _EVALUATES),
    **_each("evaluation_duration_unit", "timesteps", {**_EVALUATES, "evaluation_duration": 20}),
    **_each("holdout_fraction", 0.4),
    **_each("policies_to_train", ["a"], _APART),
    **_each("algorithm_config_overrides_per_module", {"a": {"num_epochs": 3}}, _APART),
    **_each("log_sys_usage", True),
}

# Nothing reads these in a job with an env and the default network, so they must get a notice or a
# refusal.
UNREAD = {
    **_each("torch_compile_worker vtrace disable_env_checking", FLIP),
    **_each("torch_compile_worker_dynamo_backend torch_compile_worker_dynamo_mode", "other"),
    **_each("timeout_s_aggregator_manager target_worker_clipping", 3.0),
    **_each("observation_space action_space", gymnasium.spaces.Discrete(7)),
    **_each("model_config.custom_model_config", {"offset": 1}),
}

# These change what a trial asks Ray for.
_RUNNER = {"num_env_runners": 1}
_LEARNER = {"num_learners": 1}
OF_PLACEMENT = {
    **_each(
        "num_env_runners num_learners num_gpus num_gpus_per_learner num_cpus_for_main_process", 2
    ),
    **_each("num_cpus_per_env_runner num_gpus_per_env_runner", 2, _RUNNER),
    **_each("num_cpus_per_learner", 2, _LEARNER),
    **_each("num_aggregator_actors_per_learner", 1),
    **_each("evaluation_num_env_runners", 1, _EVALUATES),
    **_each("placement_strategy", "STRICT_PACK", _RUNNER),
    **_each("custom_resources_for_main_process", {"licence": 1}),
    **_each("custom_resources_per_env_runner", {"licence": 1}, _RUNNER),
    **_each("custom_resources_per_learner", {"licence": 1}, _LEARNER),
}

# These leave the numbers alone: faults, timeouts, queues, compiling and plumbing. RLlib acts on
# them, in that file.
FOR_RLLIB = {
    "env/env_runner_group.py": {
        **_each("validate_env_runners_after_construction create_env_on_local_worker", FLIP),
        **_each(
            "restart_failed_env_runners ignore_env_runner_failures broadcast_env_runner_states",
            FLIP,
        ),
        **_each("merge_env_runner_states", False),
        **_each("max_num_env_runner_restarts max_requests_in_flight_per_env_runner", 7),
        **_each("env_runner_health_probe_timeout_s sync_filters_on_rollout_workers_timeout_s", 7),
    },
    "algorithms/algorithm.py": {
        **_each(
            "num_consecutive_env_runner_failures_tolerance env_runner_restore_timeout_s "
            "sample_timeout_s",
            7,
        ),
        **_each("evaluation_sample_timeout_s evaluation_unhealthy_workers_timeout_s", 7),
        **_each(
            "evaluation_error_after_n_consecutive_skips "
            "max_requests_in_flight_per_aggregator_actor",
            7,
        ),
        **_each("evaluation_auto_duration_min_env_steps_per_sample", 7),
        **_each("evaluation_auto_duration_max_env_steps_per_sample", 700),
        **_each("evaluation_force_reset_envs_before_iteration", FLIP),
        **_each("evaluation_parallel_to_training", FLIP, {"evaluation_num_env_runners": 1}),
        **_each("log_level", "CRITICAL"),
        **_each("stats_cls_lookup", {"mean": float}),
    },
    "algorithms/algorithm_config.py": {
        **_each("add_default_connectors_to_env_to_module_pipeline", FLIP),
        **_each("add_default_connectors_to_module_to_env_pipeline", FLIP),
        **_each("add_default_connectors_to_learner_pipeline _validate_config", FLIP),
    },
    "algorithms/impala/impala.py": {
        **_each("use_env_runner_state_server", FLIP),
        **_each("env_runner_state_server_max_concurrency timeout_s_sampler_manager", 7),
    },
    "algorithms/impala/impala_learner.py": _each(
        "learner_queue_size num_gpu_loader_threads broadcast_interval", 7
    ),
    "algorithms/appo/appo_learner.py": {
        **_each("use_circular_buffer", FLIP),
        **_each(
            "simple_queue_size circular_buffer_num_batches circular_buffer_iterations_per_batch", 7
        ),
    },
    "core/learner/learner.py": _each("never_skip_update", FLIP),
    "core/learner/learner_group.py": _each("max_requests_in_flight_per_learner", 7),
    "core/learner/torch/torch_learner.py": {
        **_each("torch_compile_learner", FLIP),
        **_each("torch_compile_learner_what_to_compile", "complete_update"),
        **_each("torch_compile_learner_dynamo_backend", "eager"),
        **_each("torch_compile_learner_dynamo_mode", "default"),
        **_each("torch_ddp_kwargs", {"find_unused_parameters": True}),
        **_each("_torch_grad_scaler_class", lambda now: torch.amp.GradScaler),
    },
    "env/single_agent_env_runner.py": {
        **_each("episodes_to_numpy", FLIP),
        **_each("episode_lookback_horizon", 7),
    },
    "env/env_runner.py": _each("restart_failed_sub_environments", FLIP),
    "utils/actor_manager.py": _each("delay_between_env_runner_restarts_s", 7),
    "utils/framework.py": _each("local_gpu_idx", 1),
}

# What evaluation itself plays by. The rest of what it reads is in FOR_RLLIB and OF_PLACEMENT.
IN_EVALUATION = {
    **{key: OF_ALL[key] for key in ("env", "env_config", "module_to_env_connector")},
    **{key: OF_SAMPLING[key] for key in ("horizon", "seed", "num_envs_per_env_runner")},
    **_each("explore", True),
    **_each("epsilon", 1.0, {"evaluation_config.explore": True}),
}

# No run of one iteration in one process has these events.
RARE_CALLBACKS = ("callbacks_on_checkpoint_loaded", "callbacks_on_env_runners_recreated")
