"""Checks a job that learns from logged data, and reads that data once."""

from __future__ import annotations

import functools
import shutil
import tempfile
from dataclasses import replace

import numpy as np

from sagemaker_rl.algorithms.rllib.algorithm_spec import AlgorithmSpec
from sagemaker_rl.algorithms.rllib.callbacks import follows_episodes
from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.config import stop
from sagemaker_rl.config.derived import learners_and_gpus
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.review import asks_for_nothing
from sagemaker_rl.config.schema import CONFIG, EPSILON_KINDS
from sagemaker_rl.envs.adapter import SOLO, AgentSpaces
from sagemaker_rl.errors import SettingError, UserError
from sagemaker_rl.experience.batch import DEFAULT_POLICY
from sagemaker_rl.experience.logged import shards
from sagemaker_rl.experience.logged.inventory import Inventory
from sagemaker_rl.experience.logged.rows import action_leaf
from sagemaker_rl.experience.logged.source import Files
from sagemaker_rl.job import host_limits
from sagemaker_rl.model.spaces import Composite
from sagemaker_rl.training.prepare import env_preparation
from sagemaker_rl.training.prepare.env_probe import EnvProbe, probe_env
from sagemaker_rl.training.prepare.precedent import Precedent
from sagemaker_rl.training.sources import logged_reading, no_env
from sagemaker_rl.training.sources.logged_reading import Reading

_SOURCE = "logged data"
_FOR_PLAYING = (
    "num_env_runners",
    "num_envs_per_env_runner",
    "rollout_fragment_length",
    "batch_mode",
    "count_steps_by",
    *("monitor", "explore", "epsilon", *EPSILON_KINDS),
)
_FOR_ESTIMATES = ("holdout_fraction", "softmax_temperature")
_NEED_AN_ENV = ("episode_reward_", "episode_len_", "env_runners/")
_NEED_NO_PROBABILITIES = ("logged_return", "direct_method")


def probe_data(
    plan: Plan, trials: int, readings: dict[str, Reading], precedent: Precedent | None
) -> tuple[Plan, EnvProbe, Inventory]:
    """`readings` remembers the data that has been read, which the trials of a sweep share."""
    _check_job(plan, trials)
    plan, agent = no_env.declared_spaces(_without_playing(plan))
    files = logged_reading.files_of(plan)
    probe = None
    if plan.option("evaluation_interval"):
        probe = _probe_env(plan, agent, files, precedent)
        agent = probe.agents[SOLO]
    elif plan.option(logged_reading.NORMALISED) and plan.option("env") and not agent:
        agent = _probe_env(plan, None, files, precedent).agents[SOLO]
    key = repr(
        [
            files,
            plan.algorithm.family,
            agent and (agent.observation.to_json(), agent.action.to_json()),
            plan.config.get(logged_reading.NORMALISED),
            env_preparation.subtracts_origins(plan),
            precedent and precedent.key,
        ]
    )
    if key not in readings:
        first = [*files.recorded, *files.logs][0]
        more = f" and {len(files) - 1:,} more" if len(files) > 1 else ""
        print(f"Checking the logged data in {first}{more}.", flush=True)
        readings[key] = logged_reading.read(plan, files, agent, precedent, probe is not None)
    inventory = readings[key].inventory
    plan = _adjusted_to_data(plan, inventory).noted(*readings[key].notices)
    probe = probe or no_env.probe_without_env(plan, inventory.source.agent, inventory.observations)
    return plan, replace(probe, observations={SOLO: inventory.observations}), inventory


def checked_spec(algorithm_spec: AlgorithmSpec, probe: EnvProbe) -> AlgorithmSpec:
    plan = algorithm_spec.plan
    (action,) = algorithm_spec.policies[DEFAULT_POLICY].actions
    if plan.algorithm.family == "SAC" and not action.is_rescaled:
        raise UserError(
            f"{plan.algorithm.name} needs finite action bounds and `normalize_actions`. BC "
            "and MARWIL do not."
        )
    if plan.has_callbacks and follows_episodes(build_config(algorithm_spec).callbacks_class()):
        plan = plan.noted(
            "The episode callbacks run only in evaluation: training plays no episode."
        )
    return no_env.with_recorded_env(replace(algorithm_spec, plan=plan), probe)


def _probe_env(
    plan: Plan, declared: AgentSpaces | None, files: Files, precedent: Precedent | None
) -> EnvProbe:
    if declared or plan.option("env") is None:
        fix = "Set `env` and no spaces, or leave it out."
        raise SettingError(
            f"`evaluation_interval` needs an env to play in. {fix}", "evaluation_interval"
        )
    recorded = files.spaces()[0].observation if files.recorded else None
    has_mask = isinstance(recorded, Composite) and bool(recorded.mask_source)
    probe = probe_env(plan, 0, precedent, adds_mask=has_mask)
    if probe.is_multi_agent:
        raise UserError(f"{plan.algorithm.name} trains a single agent, and this env has several.")
    return probe


def placement(plan: Plan) -> Placement:
    return Placement.asked_by(plan).choose("num_env_runners", 0, _SOURCE)


def _check_job(plan: Plan, trials: int) -> None:
    name = plan.algorithm.name
    if plan.launcher.uses_rollout_workers:
        raise UserError(
            f"{name} learns only from logged data, so it takes no rollout workers. Remove "
            "`rl.launcher.rollout_workers` and `rl.launcher.redis_url`. Workers can `--record` "
            "data for a later job."
        )
    if plan.option("preprocess"):
        raise SettingError(
            f"{name} takes logged observations as they are. Leave `preprocess` out, and resize "
            "images in an `encoder`.",
            "preprocess",
        )
    for key, setting in plan.result_keys.items():
        if key.startswith(_NEED_AN_ENV):
            raise SettingError(
                f"{name} plays no episodes, so it never reports '{key}' for {setting.origin}. Use "
                "`timesteps_total`, `training_iteration`, an estimate such as "
                f"`{stop.ESTIMATES}/weighted_importance_sampling`, or `evaluation_return_mean` "
                "with an env.",
                key,
            )
    if trials > 1 and not plan.score:
        raise SettingError(
            f"{name} reports no reward to rank a sweep's trials by. Set `checkpoint_score_attr`."
        )
    if learners_and_gpus(plan)[0] > 1:
        raise SettingError(
            f"{name} has a single learner. Set `num_learners` to 0, and `num_gpus` to 1 at most."
        )


def _dropped(plan: Plan, keys: tuple[str, ...], reason: str) -> Plan:
    paths = [(*CONFIG, key) for key in keys if plan.is_set_by_user(*CONFIG, key)]
    asking = [
        path
        for path in paths
        if not asks_for_nothing(plan.get(*path), plan.algorithm.defaults.get(path[-1]))
    ]
    notices = [f"Dropped {plan.settings[path].origin}: {reason}." for path in asking]
    return plan.without(*paths).noted(*notices)


def _without_playing(plan: Plan) -> Plan:
    plan = _dropped(
        plan, _FOR_PLAYING, f"{plan.algorithm.name} learns from logged data, and plays no episodes"
    )
    return _dropped(plan, ("num_learners",), "the learner runs in the trainer, beside the data")


def _adjusted_to_data(plan: Plan, inventory: Inventory) -> Plan:
    source = inventory.source
    notices = []
    if action_leaf(source.agent).kind != "discrete":
        plan = _dropped(plan, _FOR_ESTIMATES, "value estimates need a Discrete action space")
        plan = plan.adjusted(Adjustment((*CONFIG, "holdout_fraction"), 0.0, _SOURCE))
    held_out = int(
        shards.is_held_out(np.arange(inventory.episodes), plan.option("holdout_fraction")).sum()
    )
    if held_out == inventory.episodes:
        raise SettingError(
            f"All {held_out} episode(s) would be held out. Lower `holdout_fraction`.",
            "holdout_fraction",
        )
    if not held_out:
        plan = _dropped(
            plan, ("softmax_temperature",), "no episode is held out for value estimates"
        )
    elif not inventory.has_probabilities:
        missing = inventory.steps - inventory.steps_with_probability
        notices.append(
            f"{missing:,} steps have no action probabilities, so only the direct method estimates "
            "the value."
        )
    elif not inventory.steps_by_chance:
        notices.append(
            "Warning: the logged policy never explored, so the estimates hold only where ours "
            "acts as it did."
        )
    _check_estimate_keys(plan, inventory, held_out)
    _check_room(plan, inventory)
    count = len(source.files)
    return plan.noted(
        f"Training learns from {inventory.steps:,} logged steps in {count:,} file(s), with "
        f"{source.agent.summary()}. {held_out:,} of their {inventory.episodes:,} episodes are "
        "held out for value estimates.",
        *notices,
    )


def _check_estimate_keys(plan: Plan, inventory: Inventory, held_out: int) -> None:
    for key, setting in plan.result_keys.items():
        section, _, name = key.partition("/")
        refusal = functools.partial(
            "There will be no '{}' for {}: {}. Use another result.".format, key, setting.origin
        )
        if section == stop.ESTIMATES and not held_out:
            raise SettingError(
                refusal("it needs Discrete actions, and episodes that `holdout_fraction` holds out")
            )
        if (
            section == stop.ESTIMATES
            and not inventory.has_probabilities
            and not name.startswith(_NEED_NO_PROBABILITIES)
        ):
            raise SettingError(refusal("it needs the action probabilities of every step"))


def _check_room(plan: Plan, inventory: Inventory) -> None:
    if shards.shard_count(inventory, plan.option("data_memory_mb")) > shards.MAX_SHARDS:
        needed = shards.shard_count(inventory, 1) / shards.MAX_SHARDS
        raise SettingError(
            f"This much data needs a `data_memory_mb` above {needed:.3g}. Raise it.",
            "data_memory_mb",
        )
    folder = tempfile.gettempdir()
    if (size := shards.disk_bytes(inventory)) > shutil.disk_usage(folder).free:
        raise UserError(
            f"The logged data needs {host_limits.readable_size(size)} of scratch space, which "
            f"{folder} lacks. Set TMPDIR to a folder on a larger disk."
        )
