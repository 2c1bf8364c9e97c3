"""Whether a job can take the fast path.

A setting that it is not known to honour sends the job to RLlib's own.
"""

from __future__ import annotations

from collections.abc import Iterator

from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule

from sagemaker_rl.algorithms.catalogue import CATALOGUE
from sagemaker_rl.algorithms.engine.record import EngineParts
from sagemaker_rl.algorithms.networks.memory import Memory
from sagemaker_rl.algorithms.rllib import callbacks
from sagemaker_rl.algorithms.rllib.algorithm_settings import (
    class_for,
    record_for,
    settings_of,
)
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.config.schema import CONFIG, EPSILON_KINDS, OWN_CONFIG_KINDS
from sagemaker_rl.envs.observation_encoding import Style
from sagemaker_rl.export.reference_runner import ReferenceRunner, recording_by_policy
from sagemaker_rl.training.prepare import module_check

_HONOURED = {
    *OWN_CONFIG_KINDS,
    *(
        "policies",
        "policy_mapping_fn",
        "policies_to_train",
        "algorithm_config_overrides_per_module",
    ),
    "burn_in_len",
    *EPSILON_KINDS,
    "env",
    "env_config",
    "seed",
    "explore",
    "normalize_actions",
    "actions_in_input_normalized",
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
    family = plan.algorithm.family
    record = record_for(plan)
    if plan.launcher.fast is False:
        yield "`rl.launcher.fast` is false"
    if record.engine is None:
        yield f"it has no {family}"
        return
    if class_for(plan) is not record.cls:
        yield "the algorithm is a class of the script's own"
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
    yield from _obstacles_in_modules(algorithm_spec, record.engine)


def _obstacles_in_modules(algorithm_spec: AlgorithmSpec, engine: EngineParts) -> Iterator[str]:
    name = algorithm_spec.plan.algorithm.built_in
    modules = algorithm_spec.plan.option("rl_module_spec")
    if getattr(modules, "multi_rl_module_class", MultiRLModule) is not MultiRLModule:
        yield "the policies share a MultiRLModule of the script's own"
    reference = None
    for policy, design in algorithm_spec.networks.items():
        has_memory = design.model_config.get("use_lstm")
        if design.encoding.style is not Style.DEFAULT:
            if not engine.takes_own_module:
                yield f"{name} has heads of its own, so it takes `model.encoder` and no whole model"
            recording = recording_by_policy(algorithm_spec, {})
            reference = reference or ReferenceRunner(algorithm_spec, recording)
            module = reference.module(policy)
            if reason := module_check.obstacle(module, algorithm_spec.plan.algorithm.family):
                whose = (
                    f"the module of '{policy}'" if algorithm_spec.is_multi_agent else "the module"
                )
                yield f"{whose} {reason}"
            has_memory = Memory.of(module) is not None
        if has_memory and not engine.takes_memory:
            yield f"the policy is recurrent, and {name} learns from single steps"
