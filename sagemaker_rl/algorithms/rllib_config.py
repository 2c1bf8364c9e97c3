"""Builds RLlib's `AlgorithmConfig` from a blueprint, giving every setting its effect."""

from __future__ import annotations

import copy
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.policy.policy import PolicySpec

from sagemaker_rl.algorithms import action_bounds, connectors, model_v2, small_replay
from sagemaker_rl.algorithms.blueprint import DEFAULT_POLICY, Blueprint, PolicyDesign
from sagemaker_rl.algorithms.callbacks import bridge_class
from sagemaker_rl.algorithms.catalogue import CATALOGUE, FastParts
from sagemaker_rl.algorithms.checked_env import EnvRecipe
from sagemaker_rl.algorithms.corrected import corrected
from sagemaker_rl.algorithms.fast.learner import THREADS_KEY
from sagemaker_rl.algorithms.heads import STARTING_OUTPUTS
from sagemaker_rl.algorithms.learner import guarded
from sagemaker_rl.algorithms.modules import RANDOM_STEPS
from sagemaker_rl.algorithms.registry import ATTRIBUTES, algorithm_class
from sagemaker_rl.algorithms.runners import WatchedMultiAgentRunner, WatchedRunner
from sagemaker_rl.algorithms.training_env import env_class, learnable_action_space
from sagemaker_rl.config.derived import epsilon_schedule, learners_and_gpus
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, EPSILON_KINDS, HEAT_UP_KINDS, OWN_CONFIG_KINDS, TRAINING
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.features import Style
from sagemaker_rl.envs.gym_spaces import to_gymnasium
from sagemaker_rl.errors import SettingError

_HOOK_PREFIX = "callbacks_"
_SET_BY_US = (
    *OWN_CONFIG_KINDS,
    *EPSILON_KINDS,
    *HEAT_UP_KINDS,
    *("env", "policies", "policy_mapping_fn", "model_config", "rl_module_spec", "evaluation_config"),
)


def build_config(blueprint: Blueprint, video_dir: Path | None = None, update_filter: bool = True) -> AlgorithmConfig:
    plan, settings = blueprint.plan, blueprint.plan.config
    config: AlgorithmConfig = algorithm_class(plan.get(*TRAINING, "run")).get_default_config()
    for attribute, value in _attributes(settings).items():
        default = getattr(config, attribute, None)
        setattr(config, attribute, default | value if isinstance(default, dict) and isinstance(value, dict) else value)
    if "train_batch_size" in settings and "train_batch_size_per_learner" not in settings:
        config._train_batch_size_per_learner = None
    config.num_learners, config.num_gpus_per_learner = learners_and_gpus(plan)
    config.disable_env_checking, config.log_sys_usage = True, bool(settings.get("log_sys_usage"))
    config._learner_class = guarded(config.learner_class)
    if plan.algorithm.family == "DQN":
        config.epsilon = epsilon_schedule(plan)
    if plan.algorithm.family == "PPO" and plan.option("use_gae") is False:
        # The advantage is then the return less the value, which is what GAE gives with a lambda of 1.
        config.use_gae, config.lambda_ = True, 1.0
    if limit := settings.get("clip_rewards"):
        config._learner_connector = functools.partial(connectors.learner, config._learner_connector, limit)

    _set_policies(config, blueprint)
    _set_callbacks(config, plan)
    if parts := _fast_parts(blueprint):
        _, config.env_runner_cls, config._learner_class = parts
        config.learner_config_dict, config.clip_rewards = {THREADS_KEY: blueprint.threads}, limit
    config.env = _env_class(blueprint, blueprint.creator, settings, video_dir if settings.get("monitor") else None)
    config._env_to_module_connector = _env_to_module(blueprint, update_filter)
    evaluation = settings.get("evaluation_config") or {}
    config.evaluation_config = {
        **(config.evaluation_config or {}),
        "explore": False,
        **_attributes(evaluation),
        "env": _env_class(blueprint, blueprint.evaluation_creator or blueprint.creator, settings | evaluation, None),
        "_env_to_module_connector": _env_to_module(blueprint, update=False),
    }
    _validate(config, plan)
    if plan.algorithm.fills_a_buffer_first and not blueprint.is_fast:
        small_replay.check_capacity(config)
    return config


def build_algorithm(blueprint: Blueprint, config: AlgorithmConfig, tune_storage: Any) -> Any:
    parts = _fast_parts(blueprint)
    cls = parts.algorithm if parts else algorithm_class(blueprint.plan.get(*TRAINING, "run"))
    return corrected(cls, blueprint.plan)(config=config, storage=tune_storage)


def _fast_parts(blueprint: Blueprint) -> FastParts | None:
    return CATALOGUE[blueprint.plan.algorithm.built_in].fast if blueprint.is_fast else None


def _attributes(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        ATTRIBUTES.get(key, key): value
        for key, value in settings.items()
        if key not in _SET_BY_US and not key.startswith("callbacks")
    }


def _env_class(blueprint: Blueprint, creator: EnvCreator, settings: Mapping[str, Any], video_dir: Path | None) -> type:
    agents = {agent: blueprint.policies[policy] for agent, policy in blueprint.agent_policies.items()}
    recipe = EnvRecipe(creator, agents, settings.get("horizon"), bool(settings.get("no_done_at_end")), video_dir)
    return env_class(recipe, blueprint.is_multi_agent)


def _env_to_module(blueprint: Blueprint, update: bool) -> Any:
    mask_sizes = {name: design.features.mask_size for name, design in blueprint.policies.items()}
    users = blueprint.plan.option("env_to_module_connector")
    return functools.partial(connectors.env_to_module, users, mask_sizes, blueprint.filter_clip, update)


def _set_policies(config: AlgorithmConfig, blueprint: Blueprint) -> None:
    specs = {name: _module_spec(design, blueprint.plan) for name, design in blueprint.policies.items()}
    lengths = [spec.model_config["max_seq_len"] for spec in specs.values() if "max_seq_len" in spec.model_config]
    # Replay buffers read the sequence length from here.
    config._model_config = {"max_seq_len": max(lengths)} if lengths else {}
    if not blueprint.is_multi_agent:
        config.env_runner_cls, config._rl_module_spec = WatchedRunner, specs[DEFAULT_POLICY]
        return
    config.env_runner_cls = WatchedMultiAgentRunner
    users = blueprint.plan.option("rl_module_spec")
    config._rl_module_spec = (
        copy.copy(users) if isinstance(users, MultiRLModuleSpec) else MultiRLModuleSpec(rl_module_specs=specs)
    )
    config._rl_module_spec.rl_module_specs = specs
    config.multi_agent(
        policies={name: PolicySpec(None, s.observation_space, s.action_space) for name, s in specs.items()},
        policy_mapping_fn=blueprint.policy_mapping,
    )
    overrides = {name: _attributes(design.overrides) for name, design in blueprint.policies.items() if design.overrides}
    for name, given in config.algorithm_config_overrides_per_module.items():
        overrides[name] = {**overrides.get(name, {}), **given}
    config.algorithm_config_overrides_per_module = overrides
    if buffer := getattr(config, "replay_buffer_config", None):
        buffer["type"] = "MultiAgent" + buffer["type"].removeprefix("MultiAgent")


def _module_spec(design: PolicyDesign, plan: Plan) -> RLModuleSpec:
    spec = copy.copy(design.custom_spec) if design.custom_spec else RLModuleSpec()
    spec.model_config = dict(design.model_config)
    spec.observation_space, spec.action_space = design.features.space, learnable_action_space(design)
    if design.features.style is Style.MODEL_V2:
        spec.module_class = model_v2.QModule if plan.algorithm.family == "DQN" else model_v2.PolicyGradientModule
        spec.model_config[model_v2.ORIGINAL_SPACE] = to_gymnasium(design.features.agent.observation)
    spec.module_class = spec.module_class or CATALOGUE[plan.algorithm.built_in].module
    if plan.algorithm.fills_a_buffer_first and not plan.option("heatup_using_network_decisions"):
        spec.model_config[RANDOM_STEPS] = plan.option("num_steps_sampled_before_learning_starts")
    if design.features.style is Style.DEFAULT and any(offsets := action_bounds.starting_outputs(design.actions)):
        spec.model_config[STARTING_OUTPUTS] = offsets
    if plan.option("noisy"):
        spec.model_config["noisy"] = True
    return spec


def _set_callbacks(config: AlgorithmConfig, plan: Plan) -> None:
    if plan.has_callbacks:
        settings = plan.config
        functions = {k.removeprefix(_HOOK_PREFIX): v for k, v in settings.items() if k.startswith(_HOOK_PREFIX)}
        window = config.metrics_num_episodes_for_smoothing
        config.callbacks_class = bridge_class(settings.get("callbacks"), functions, window)


def _validate(config: AlgorithmConfig, plan: Plan) -> None:
    try:
        config.validate()
        config.get_evaluation_config_object().validate()
    except ValueError as error:
        message = str(error).partition("\nTo suppress")[0]
        spelled = [
            f"`{path[-1]}` is {setting.origin}"
            for path, setting in plan.settings.items()
            if path[:-1] == CONFIG and path[-1] in message and setting.spelled != path
        ]
        raise SettingError(
            " ".join([f"The settings do not fit together: {message}", *(f"{s}." for s in spelled)])
        ) from None
