"""The algorithms, and the settings that each takes, as read from RLlib."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.tune.registry import TRAINABLE_CLASS

from sagemaker_rl.algorithm_api import Algorithm
from sagemaker_rl.algorithms.catalogue import CATALOGUE, PARALLEL_FORMS
from sagemaker_rl.algorithms.engine.record import AlgorithmRecord
from sagemaker_rl.algorithms.rllib import registered, tune_registry
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import EPSILON_KINDS, HEAT_UP_KINDS, TRAINING, AlgorithmSchema, Path
from sagemaker_rl.errors import SettingError, UserError, suggestion

ALGORITHMS: dict[str, Any] = {name: entry.cls for name, entry in CATALOGUE.items()}
_BY_NAME = ALGORITHMS | {name: ALGORITHMS[runs] for name, runs in PARALLEL_FORMS.items()}
_registered: dict[str, AlgorithmRecord] = {}
USERS_ALGORITHMS: dict[str, Algorithm] = {}
"""As they were given, by their names in upper case."""
"""The users' own, by their names in upper case."""

# Settings whose attribute on `AlgorithmConfig` has another name.
ATTRIBUTES = {
    "lambda": "lambda_",
    "input": "input_",
    "framework": "framework_str",
    "callbacks": "callbacks_class",
    "model_config": "_model_config",
    "rl_module_spec": "_rl_module_spec",
    "learner_class": "_learner_class",
    "learner_connector": "_learner_connector",
    "env_to_module_connector": "_env_to_module_connector",
    "module_to_env_connector": "_module_to_env_connector",
    "train_batch_size_per_learner": "_train_batch_size_per_learner",
}
KEYS = {attribute: key for key, attribute in ATTRIBUTES.items()}
_DEPRECATED = -1
_PRIVATE_BUT_READ = ("_torch_lr_scheduler_classes", "_torch_grad_scaler_class", "_validate_config")
_INTERNAL = ("algo_class", "in_evaluation", "env_runner_cls")
_OFFLINE_MARKS = (
    "offline",
    "input_",
    "output_",
    "prelearner",
    "dataset_",
    "materialize",
    "_batches_kwargs",
    "ope_",
)
_OFFLINE_KEYS = ("postprocess_inputs", "shuffle_buffer_size", "ignore_final_observation")


def register(algorithm: Algorithm) -> None:
    if not isinstance(algorithm, Algorithm):
        raise UserError("`register_algorithm` takes a `sagemaker_rl.algorithm_api.Algorithm`.")
    if algorithm.name.upper() in map(str.upper, _BY_NAME):
        raise UserError(
            f"There is an algorithm named {algorithm.name} already. Choose another name."
        )
    _registered[algorithm.name.upper()] = registered.record_of(algorithm)
    USERS_ALGORITHMS[algorithm.name.upper()] = algorithm


def record_for(plan: Plan) -> AlgorithmRecord:
    record: AlgorithmRecord = plan.algorithm.registered or CATALOGUE[plan.algorithm.built_in]
    return record


def class_for(plan: Plan) -> Any:
    if plan.algorithm.registered:
        return plan.algorithm.registered.cls
    return algorithm_class(plan.get(*TRAINING, "run"))


def _named_by(run: Any) -> Any:
    """A 2019 trainer class stands for its algorithm's name. A subclass of one does not."""
    return getattr(run, "__dict__", {}).get("stands_for", run)


def algorithm_class(run: Any) -> Any:
    run = _named_by(run)
    if isinstance(run, str):
        if run.upper() in _registered:
            return _registered[run.upper()].cls
        if name := next((name for name in _BY_NAME if name.upper() == run.upper()), None):
            return _BY_NAME[name]
        if not (trainable := tune_registry.lookup(TRAINABLE_CLASS, run)):
            hint = suggestion(run, [*_BY_NAME, *(own.name for own in _registered.values())])
            known = f" The algorithms are: {', '.join(_BY_NAME)}." if "mean" in hint else ""
            raise SettingError(
                f"Unknown algorithm '{run}' in 'rl.training.run'. {hint}{known}", "run"
            )
        run = trainable
    if getattr(run, "__module__", "").startswith("ray.rllib.algorithms."):
        # RLlib's own BC, MARWIL and CQL stand for ours, which read the data themselves.
        run = ALGORITHMS.get(getattr(run, "__name__", ""), run)
    if not isinstance(run, type) or not issubclass(run, tuple(ALGORITHMS.values())):
        raise SettingError(
            f"'rl.training.run' must be one of {', '.join(ALGORITHMS)}, or a subclass of one.",
            "run",
        )
    return run


def find_algorithm(run: Any) -> AlgorithmSchema:
    run = _named_by(run)
    cls = algorithm_class(run)
    names = {built_in: name for name, built_in in ALGORITHMS.items()}
    built_in = next(names[base] for base in cls.__mro__ if base in names)
    family = CATALOGUE[built_in].family
    own = settings_of(cls)
    offline = [
        key for key in own if key in _OFFLINE_KEYS or any(mark in key for mark in _OFFLINE_MARKS)
    ]
    if "logged_data" in own:
        offline.remove("actions_in_input_normalized")
    others = {
        key: name
        for name, other in reversed(ALGORITHMS.items())
        for key in settings_of(other)
        if key not in own
    }
    others |= dict.fromkeys(offline, "RLlib's own reader of offline data")
    others |= {} if family == "DQN" else dict.fromkeys(EPSILON_KINDS, "DQN")
    others |= {} if family in ("DQN", "SAC") else dict.fromkeys(HEAT_UP_KINDS, "DQN")
    # Only plain values are kept, so that a plan can be pickled without RLlib's objects.
    defaults = {
        key: value if _is_plain(value) else None for key, value in own.items() if key not in offline
    }
    return AlgorithmSchema(
        name=names.get(cls, cls.__name__),
        built_in=built_in,
        family=family,
        defaults=defaults,
        model_defaults=dataclasses.asdict(DefaultModelConfig()),
        keys_of_others=others,
        registered=next((own for own in _registered.values() if own.cls is cls), None),
        stands_for=str(run).upper() if str(run).upper() in PARALLEL_FORMS else None,
        added_keys=tuple(key for key in own if key not in settings_of(ALGORITHMS[built_in])),
    )


def config_defaults(schema: AlgorithmSchema, cpus: int) -> dict[Path, Any]:
    """Where we differ from RLlib, and a few of its own defaults that are worth printing."""
    runners = min(schema.defaults["num_env_runners"], cpus - 1)
    batch = (
        "train_batch_size_per_learner"
        if schema.defaults["train_batch_size_per_learner"]
        else "train_batch_size"
    )
    printed = (
        "lr",
        "gamma",
        batch,
        *(("num_epochs", "minibatch_size") if schema.family == "PPO" else ()),
    )
    defaults = {
        **{key: schema.defaults[key] for key in printed if schema.defaults.get(key) is not None},
        # PPO's trainer waits while it samples, so a single remote runner would only add start-up
        # time.
        "num_env_runners": 0 if runners == 1 and schema.family == "PPO" else runners,
        "num_learners": 0,
        # SAC's iterations would last a second, and a seed could not repeat them.
        **({"min_time_s_per_iteration": None} if schema.family == "SAC" else {}),
        # RLlib would throw a slow env's samples away after 60 s. The watchdog tells slow from
        # stuck.
        "sample_timeout_s": None,
        "delay_between_env_runner_restarts_s": 1.0,
        "log_level": "ERROR",
    }
    by_path: dict[Path, Any] = {(key,): value for key, value in defaults.items()}
    if schema.stands_for:
        by_path["num_env_runners",] = max(1, cpus - 1)
        if schema.fills_a_buffer_first:
            by_path["replay_buffer_config", "type"] = "PrioritizedEpisodeReplayBuffer"
    if schema.built_in in ("TD3", "DDPG"):
        by_path["model_config", "fcnet_activation"] = "relu"
    return by_path


@functools.cache
def settings_of(cls: Any) -> Mapping[str, Any]:
    config: AlgorithmConfig = cls.get_default_config()
    return {
        KEYS.get(attribute, attribute): value
        for attribute, value in vars(config).items()
        if (attribute in KEYS or attribute in _PRIVATE_BUT_READ or not attribute.startswith("_"))
        and attribute not in _INTERNAL
        and KEYS.get(attribute, attribute) not in getattr(config, "UNUSED", ())
        and not (isinstance(value, int) and value == _DEPRECATED)
    }


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return value is None or type(value) in (bool, int, float, str)
