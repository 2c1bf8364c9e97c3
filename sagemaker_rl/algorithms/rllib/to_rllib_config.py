"""Builds RLlib's `AlgorithmConfig` from an algorithm spec, giving every setting its effect."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.policy.policy import PolicySpec

from sagemaker_rl.algorithms.engine.learner import learner_class
from sagemaker_rl.algorithms.engine.record import EngineParts
from sagemaker_rl.algorithms.engine.runner import runner_class
from sagemaker_rl.algorithms.networks import action_bounds
from sagemaker_rl.algorithms.networks.heads import STARTING_OUTPUTS
from sagemaker_rl.algorithms.networks.modules import RANDOM_STEPS, TEMPERATURE
from sagemaker_rl.algorithms.networks.user_encoder import ENCODER_SPEC
from sagemaker_rl.algorithms.rllib import connectors, scripted, small_replay
from sagemaker_rl.algorithms.rllib.algorithm_settings import (
    ATTRIBUTES,
    class_for,
    record_for,
)
from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec, PolicyDesign
from sagemaker_rl.algorithms.rllib.callbacks import bridge_class
from sagemaker_rl.algorithms.rllib.checked_env import EnvRecipe
from sagemaker_rl.algorithms.rllib.corrected import corrected
from sagemaker_rl.algorithms.rllib.guarded_learner import guarded
from sagemaker_rl.algorithms.rllib.old_stack import model_v2
from sagemaker_rl.algorithms.rllib.runners import WatchedMultiAgentRunner, WatchedRunner
from sagemaker_rl.algorithms.rllib.training_env import env_class, learnable_action_space
from sagemaker_rl.config.derived import epsilon_schedule
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import (
    CONFIG,
    EPSILON_KINDS,
    HEAT_UP_KINDS,
    OWN_CONFIG_KINDS,
)
from sagemaker_rl.envs import luck
from sagemaker_rl.envs.creators import EnvCreator
from sagemaker_rl.envs.gym_spaces import to_gymnasium
from sagemaker_rl.envs.observation_encoding import Style
from sagemaker_rl.errors import SettingError
from sagemaker_rl.experience.batch import DEFAULT_POLICY

_HOOK_PREFIX = "callbacks_"
_HINDSIGHT_RATIO = 0.8
"""Four relabelled steps for each real one, as in the paper."""
_SET_BY_US = (
    *OWN_CONFIG_KINDS,
    *EPSILON_KINDS,
    *HEAT_UP_KINDS,
    "env",
    "policies",
    "policy_mapping_fn",
    "model_config",
    "rl_module_spec",
    "evaluation_config",
)


def build_config(
    algorithm_spec: AlgorithmSpec,
    video_dir: Path | None = None,
    update_filter: bool = True,
    steps_at_start: int = 0,
) -> AlgorithmConfig:
    """`steps_at_start` gives a resumed job other luck than its earlier starts had."""
    plan = algorithm_spec.effective_plan
    placement = algorithm_spec.placement
    settings = plan.config
    config: AlgorithmConfig = class_for(plan).get_default_config()
    for attribute, value in _attributes(settings).items():
        default = getattr(config, attribute, None)
        setattr(
            config,
            attribute,
            default | value if isinstance(default, dict) and isinstance(value, dict) else value,
        )
    if "train_batch_size" in settings and "train_batch_size_per_learner" not in settings:
        config._train_batch_size_per_learner = None
    config.num_learners = placement.num_learners
    config.num_gpus_per_learner = placement.num_gpus_per_learner
    config.steps_at_start = steps_at_start
    config.disable_env_checking = True
    config.log_sys_usage = bool(settings.get("log_sys_usage"))
    config._learner_class = guarded(config.learner_class)
    config.adam_options = settings.get("adam_options") or {}
    if plan.algorithm.family == "DQN":
        config.epsilon = epsilon_schedule(plan)
    if plan.algorithm.family == "PPO" and plan.option("use_gae") is False:
        # The advantage is then the return less the value, which is what GAE gives with a lambda of
        # 1.
        config.use_gae = True
        config.lambda_ = 1.0
    if plan.algorithm.fills_a_buffer_first:
        _lengthen_fragments_to_n_step(config)
    if limit := settings.get("clip_rewards"):
        config._learner_connector = functools.partial(
            connectors.learner, config._learner_connector, limit
        )

    _set_policies(config, algorithm_spec)
    _set_callbacks(config, plan)
    if parts := _engine_parts(algorithm_spec):
        config.env_runner_cls = runner_class(config.env_runner_cls, parts.actor)
        config._learner_class = learner_class(parts.rllib_learner, parts.learner, placement.threads)
        config.clip_rewards = limit
        config.normalize_rewards = settings.get("normalize_rewards", False)
        config.reward_multiplier = settings.get("reward_multiplier", 1.0)
        config.clip_param_schedule = settings.get("clip_param_schedule")
        config.vf_clip_by = settings.get("vf_clip_by", "error")
        config.train_batch_episodes = settings.get("train_batch_episodes") or 0
        config.hindsight_replay = settings.get("hindsight_replay", False)
        config.replays_unfiltered = config.hindsight_replay or _can_filter_in_replay(algorithm_spec)
        config.hindsight_ratio = settings.get("hindsight_ratio", _HINDSIGHT_RATIO)
    config.gym_env_vectorize_mode = "sync"  # The other modes are ours, inside RLlib's one env.
    video_dir = video_dir if settings.get("monitor") else None
    recipe = _recipe(algorithm_spec, algorithm_spec.creator, settings, video_dir)
    config.env = env_class(_for_training(recipe, algorithm_spec), algorithm_spec.is_multi_agent)
    config._env_to_module_connector = _env_to_module(algorithm_spec, update_filter)
    evaluation = settings.get("evaluation_config") or {}
    evaluation_creator = algorithm_spec.evaluation_creator or algorithm_spec.creator
    evaluation_recipe = _recipe(algorithm_spec, evaluation_creator, settings | evaluation, None)
    evaluation_recipe = _for_evaluation(evaluation_recipe, algorithm_spec)
    config.evaluates_on_engine = _evaluates_on_engine(algorithm_spec, evaluation)
    config.evaluation_config = {
        **(config.evaluation_config or {}),
        "explore": False,
        **({"num_envs_per_env_runner": 1} if algorithm_spec.vector_mode else {}),
        **_attributes(evaluation),
        "env": env_class(evaluation_recipe, algorithm_spec.is_multi_agent),
        "_env_to_module_connector": _env_to_module(algorithm_spec, update=False),
    }
    _validate(config, plan)
    if plan.algorithm.fills_a_buffer_first and not algorithm_spec.is_fast:
        small_replay.check_capacity(config)
    return config


def build_algorithm(
    algorithm_spec: AlgorithmSpec, config: AlgorithmConfig, tune_storage: Any
) -> Any:
    parts = _engine_parts(algorithm_spec)
    cls = parts.loop if parts else class_for(algorithm_spec.plan)
    algorithm = corrected(cls, algorithm_spec.plan)(config=config, storage=tune_storage)
    if config.steps_at_start:  # RLlib's learner has just set the job's seed again.
        luck.PROCESS.seed(luck.own_seed(config.seed, config.steps_at_start))
    return algorithm


def _lengthen_fragments_to_n_step(config: AlgorithmConfig) -> None:
    """RLlib refuses shorter ones. Each step keeps its share of the updates."""
    length = config.rollout_fragment_length
    n_step = max(config.n_step) if isinstance(config.n_step, tuple) else config.n_step
    if length == "auto" or length >= n_step:
        return
    if config.batch_mode == "truncate_episodes" and not config.training_intensity:
        steps = length * config.num_envs_per_env_runner * (config.num_env_runners + 1)
        config.training_intensity = config.total_train_batch_size / steps
    config.rollout_fragment_length = length * math.ceil(n_step / length)


def _can_filter_in_replay(algorithm_spec: AlgorithmSpec) -> bool:
    """Steps that were filtered when they were played no longer fit once the statistics move.

    But a memory holds what was made from the filtered ones.
    """
    plan = algorithm_spec.plan
    has_plain_steps = all(
        design.encoding.style is Style.DEFAULT
        and not design.encoding.image_shape
        and not design.model_config.get("use_lstm")
        for design in algorithm_spec.networks.values()
    )
    replays = plan.algorithm.fills_a_buffer_first and plan.algorithm.built_in != "NEC"
    is_filtered = algorithm_spec.filter_clip is not None
    return replays and is_filtered and has_plain_steps


def _evaluates_on_engine(algorithm_spec: AlgorithmSpec, evaluation: Mapping[str, Any]) -> bool:
    """Only where nothing could tell it from RLlib's sampling, which is several times slower."""
    plan = algorithm_spec.plan
    needs_rllib = (
        plan.has_callbacks
        or algorithm_spec.is_multi_agent
        or plan.algorithm.learns_from_logged_data
        or set(evaluation) - {"env", "env_config", "horizon", "seed", "num_envs_per_env_runner"}
    )
    return algorithm_spec.is_fast and not needs_rllib


def _engine_parts(algorithm_spec: AlgorithmSpec) -> EngineParts | None:
    return record_for(algorithm_spec.plan).engine if algorithm_spec.is_fast else None


def _attributes(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        ATTRIBUTES.get(key, key): value
        for key, value in settings.items()
        if key not in _SET_BY_US and not key.startswith("callbacks")
    }


def _recipe(
    algorithm_spec: AlgorithmSpec,
    creator: EnvCreator,
    settings: Mapping[str, Any],
    video_dir: Path | None,
) -> EnvRecipe:
    agents = {
        agent: algorithm_spec.policies[policy]
        for agent, policy in algorithm_spec.agent_policies.items()
    }
    return EnvRecipe(
        creator,
        agents,
        algorithm_spec.policies,
        algorithm_spec.policy_mapping,
        algorithm_spec.agents_at_once,
        settings.get("horizon"),
        bool(settings.get("no_done_at_end")),
        video_dir,
        for_one_copy=_for_one_copy(algorithm_spec),
    )


def _for_one_copy(algorithm_spec: AlgorithmSpec) -> str:
    placement = algorithm_spec.placement
    changes = {
        "`evaluation_interval` to null": algorithm_spec.plan.option("evaluation_interval"),
        "`evaluation_num_env_runners` to 0": placement.evaluation_num_env_runners,
        "`num_env_runners` to 0": placement.num_env_runners > 1,
        "`num_envs_per_env_runner` to 1": placement.num_envs_per_env_runner > 1
        and algorithm_spec.vector_mode in (None, "async"),
    }
    return " and ".join(change for change, is_needed in changes.items() if is_needed)


def _for_evaluation(recipe: EnvRecipe, algorithm_spec: AlgorithmSpec) -> EnvRecipe:
    """RLlib counts its runners from 0 again, so two envs would take the same port."""
    plan = algorithm_spec.plan
    placement = algorithm_spec.placement
    runners = placement.num_env_runners
    plays = not (plan.launcher.uses_rollout_workers or plan.algorithm.learns_from_logged_data)
    shares_trainer = plays and bool(not runners or plan.config.get("create_env_on_local_worker"))
    return replace(
        recipe,
        evaluation_seed=plan.config.get("evaluation_seed"),
        local_index=runners + placement.evaluation_num_env_runners + 1 if shares_trainer else 0,
        workers_before=runners,
    )


def _for_training(recipe: EnvRecipe, algorithm_spec: AlgorithmSpec) -> EnvRecipe:
    placement = algorithm_spec.placement
    recipe = replace(recipe, normalises_rewards=algorithm_spec.normalises_rewards_outside)
    if algorithm_spec.vector_mode:
        copies = placement.num_envs_per_env_runner
        return replace(recipe, vector_mode=algorithm_spec.vector_mode, copies=copies)
    is_left_open = not (
        placement.set_by_user & {"num_env_runners", "num_envs_per_env_runner"}
        or algorithm_spec.plan.is_set_by_user(*CONFIG, "gym_env_vectorize_mode")
    )
    return replace(recipe, may_advise_async=is_left_open and not algorithm_spec.is_multi_agent)


def _env_to_module(algorithm_spec: AlgorithmSpec, update: bool) -> Any:
    mask_sizes = {
        name: design.encoding.mask_size for name, design in algorithm_spec.networks.items()
    }
    users = algorithm_spec.plan.option("env_to_module_connector")
    return functools.partial(
        connectors.env_to_module, users, mask_sizes, algorithm_spec.filter_clip, update
    )


def _set_policies(config: AlgorithmConfig, algorithm_spec: AlgorithmSpec) -> None:
    specs = {
        name: _module_spec(design, algorithm_spec.plan)
        for name, design in algorithm_spec.policies.items()
    }
    lengths = [
        spec.model_config["max_seq_len"]
        for spec in specs.values()
        if "max_seq_len" in spec.model_config
    ]
    # Replay buffers read the sequence length from here.
    config._model_config = {"max_seq_len": max(lengths)} if lengths else {}
    if not algorithm_spec.is_multi_agent:
        config.env_runner_cls = WatchedRunner
        config._rl_module_spec = specs[DEFAULT_POLICY]
        return
    config.env_runner_cls = WatchedMultiAgentRunner
    users = algorithm_spec.plan.option("rl_module_spec")
    config._rl_module_spec = (
        copy.copy(users)
        if isinstance(users, MultiRLModuleSpec)
        else MultiRLModuleSpec(rl_module_specs=specs)
    )
    config._rl_module_spec.rl_module_specs = specs
    config.multi_agent(
        policies={
            name: PolicySpec(None, s.observation_space, s.action_space) for name, s in specs.items()
        },
        policy_mapping_fn=algorithm_spec.policy_mapping,
    )
    overrides = {
        name: _attributes(design.overrides)
        for name, design in algorithm_spec.policies.items()
        if design.overrides
    }
    for name, given in config.algorithm_config_overrides_per_module.items():
        overrides[name] = {**overrides.get(name, {}), **given}
    config.algorithm_config_overrides_per_module = overrides
    if buffer := getattr(config, "replay_buffer_config", None):
        buffer["type"] = "MultiAgent" + buffer["type"].removeprefix("MultiAgent")


def _module_spec(design: PolicyDesign, plan: Plan) -> RLModuleSpec:
    spec = copy.copy(design.custom_spec) if design.custom_spec else RLModuleSpec()
    spec.model_config = dict(design.model_config)
    spec.observation_space = design.encoding.space
    spec.action_space = learnable_action_space(design)
    if design.is_scripted:
        spec.module_class = scripted.ScriptedModule
        spec.model_config = {scripted.DESIGN: design}
        return spec
    if design.encoding.style is Style.MODEL_V2:
        spec.module_class = (
            model_v2.QModule if plan.algorithm.family == "DQN" else model_v2.PolicyGradientModule
        )
        spec.model_config[model_v2.ORIGINAL_SPACE] = to_gymnasium(design.encoding.agent.observation)
    spec.module_class = spec.module_class or record_for(plan).module
    if plan.algorithm.fills_a_buffer_first and not plan.option("heatup_using_network_decisions"):
        spec.model_config[RANDOM_STEPS] = plan.option("num_steps_sampled_before_learning_starts")
    if design.encoding.style is Style.DEFAULT and any(
        offsets := action_bounds.starting_outputs(design.actions)
    ):
        spec.model_config[STARTING_OUTPUTS] = offsets
    if design.encoder:
        spec.model_config[ENCODER_SPEC] = design.encoder
    if temperature := plan.option("exploration_temperature"):
        spec.model_config[TEMPERATURE] = temperature
    if plan.option("noisy"):
        spec.model_config["noisy"] = True
    return spec


def _set_callbacks(config: AlgorithmConfig, plan: Plan) -> None:
    if plan.has_callbacks:
        settings = plan.config
        functions = {
            k.removeprefix(_HOOK_PREFIX): v
            for k, v in settings.items()
            if k.startswith(_HOOK_PREFIX)
        }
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
