"""Whether a job can take the fast path.

A setting that it is not known to honour sends the job to RLlib's own.
"""

from __future__ import annotations

from collections.abc import Iterator

from sagemaker_rl.algorithms.catalogue import CATALOGUE
from sagemaker_rl.algorithms.rllib import callbacks
from sagemaker_rl.algorithms.rllib.algorithm_settings import algorithm_class, settings_of
from sagemaker_rl.algorithms.rllib.algorithm_spec import DEFAULT_POLICY, AlgorithmSpec
from sagemaker_rl.config.schema import CONFIG, EPSILON_KINDS, OWN_CONFIG_KINDS, TRAINING
from sagemaker_rl.envs.observation_encoding import Style
from sagemaker_rl.model.spaces import Leaf

_HONOURED = {
    *OWN_CONFIG_KINDS,
    *EPSILON_KINDS,
    "env",
    "env_config",
    "seed",
    "explore",
    "normalize_actions",
    "clip_actions",
    "model_config",
    "rl_module_spec",
    "gamma",
    "lr",
    "grad_clip",
    "grad_clip_by",
    "train_batch_size",
    "train_batch_size_per_learner",
    "batch_mode",
    "rollout_fragment_length",
    "count_steps_by",
    "sample_timeout_s",
    "metrics_num_episodes_for_smoothing",
    "lambda",
    "use_gae",
    "use_critic",
    "use_kl_loss",
    "kl_coeff",
    "kl_target",
    "clip_param",
    "vf_clip_param",
    *("vf_loss_coeff", "entropy_coeff", "num_epochs", "minibatch_size", "shuffle_batch_per_epoch"),
    "replay_buffer_config",
    "n_step",
    "training_intensity",
    "target_network_update_freq",
    "tau",
    "epsilon",
    "double_q",
    "dueling",
    "num_atoms",
    "v_min",
    "v_max",
    "td_error_loss_fn",
    "adam_epsilon",
    "noisy",
    "sigma0",
    *("twin_q", "actor_lr", "critic_lr", "alpha_lr", "initial_alpha", "target_entropy"),
    *("num_steps_sampled_before_learning_starts", "env_to_module_connector"),
    # RLlib's own code goes on reading these and the ones below.
    "num_env_runners",
    "num_envs_per_env_runner",
    "num_learners",
    "placement_strategy",
    "gym_env_vectorize_mode",
    *("log_level", "log_sys_usage", "disable_env_checking", "create_env_on_local_worker"),
    *("restart_failed_env_runners", "ignore_env_runner_failures", "max_num_env_runner_restarts"),
    *("delay_between_env_runner_restarts_s", "num_consecutive_env_runner_failures_tolerance"),
    *("merge_env_runner_states", "broadcast_env_runner_states", "custom_evaluation_function"),
}
_HONOURED_STARTS = ("evaluation_", "num_cpus_", "num_gpus_", "min_", "callbacks", "env_runner_")


def obstacle(algorithm_spec: AlgorithmSpec) -> str | None:
    """The first reason why not, if there is one."""
    return next(_obstacles(algorithm_spec), None)


def _obstacles(algorithm_spec: AlgorithmSpec) -> Iterator[str]:
    plan = algorithm_spec.plan
    family = algorithm_spec.plan.algorithm.family
    entry = CATALOGUE[plan.algorithm.built_in]
    if plan.launcher.fast is False:
        yield "`rl.launcher.fast` is false"
    if entry.fast is None:
        yield f"it has no {family}"
    if algorithm_class(plan.get(*TRAINING, "run")) is not entry.cls:
        yield "the algorithm is a class of the script's own"
    if algorithm_spec.is_multi_agent:
        yield "the env has several agents"
    design = algorithm_spec.policies[DEFAULT_POLICY]
    action = design.encoding.agent.action
    if design.encoding.style is not Style.DEFAULT:
        yield "the model is a custom one"
    if design.model_config.get("use_lstm"):
        yield "the policy is recurrent"
    if not isinstance(action, Leaf):
        yield "the action space is a Dict or a Tuple"
    elif family == "SAC" and action.kind != "box":
        yield "its SAC takes only real-valued actions"
    if algorithm_spec.has_own_connectors:
        yield "`env_to_module_connector` has a connector of the script's own"
    # What one of our own algorithms adds to RLlib's settings exists only on the fast path.
    stock_keys = settings_of(CATALOGUE[family].cls)
    for key, value in plan.config.items():
        is_default = not plan.is_set_by_user(*CONFIG, key) and (*CONFIG, key) in plan.settings
        if not (
            key in _HONOURED
            or key.startswith(_HONOURED_STARTS)
            or is_default
            or key not in stock_keys
        ):
            if value != plan.algorithm.defaults.get(key):
                yield f"`{key}` is set"
    if callbacks.reads_samples(plan.config):
        yield "a callback reads the sampled batch"
