"""From a plan to the preparation of its env, and the settings that follow from the env."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.tune.registry import ENV_CREATOR

from sagemaker_rl.algorithms.rllib import connectors, multi_agent, scripted, tune_registry
from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG, MODEL
from sagemaker_rl.envs import atari, normalisers, wrappers
from sagemaker_rl.envs.preparation import Preparation
from sagemaker_rl.envs.preprocess import Steps
from sagemaker_rl.model.spaces import Array, Space
from sagemaker_rl.training.prepare import precision
from sagemaker_rl.training.prepare.precedent import Precedent

_ATARI = "usual for Atari"
_ATARI_PREPROCESS = ["grey", {"resize": [84, 84]}, {"frame_stack": 4}]


def preparation_for(plan: Plan, precedent: Precedent | None) -> Preparation:
    """Without the mask's source, which only the env can tell."""
    steps: dict[str, Any] = {}
    for step in plan.option("preprocess") or ():
        steps |= {step: True} if isinstance(step, str) else step
    return Preparation(
        wrappers=wrappers.from_setting(plan.option("env_wrappers")),
        removes_normalisers=precedent is None or bool(precedent.setup.removed_wrappers),
        preprocess=Steps(**steps, scales_bytes=has_own_network(plan)) if steps else None,
    )


def with_atari_defaults(plan: Plan, precedent: Precedent | None, is_old_game: bool = False) -> Plan:
    """A job that makes or wraps the game itself, or changes what it shows, gets none.

    But RLlib wrapped the game that a 2019 script made.
    """
    env_config = plan.config.get("env_config", {})
    env = plan.option("env")
    if (
        not (is_old_game or (atari.is_game(env) and not tune_registry.lookup(ENV_CREATOR, env)))
        or (*CONFIG, "env_wrappers") in plan.settings
        or env_config.get("obs_type", "rgb") != "rgb"
        or plan.algorithm.learns_from_logged_data
        or (precedent and not precedent.setup.wrappers)
    ):
        return plan
    defaults: dict[tuple[str, ...], Any] = {
        ("env_wrappers",): [atari.AtariFrames.__name__],
        **({} if is_old_game else {("env_config", "frameskip"): 1}),
        ("preprocess",): _ATARI_PREPROCESS,
        ("clip_rewards",): True,
    }
    return plan.adjusted(
        *(
            Adjustment((*CONFIG, *path), value, _ATARI)
            for path, value in defaults.items()
            if (*CONFIG, *path) not in plan.settings
        )
    )


def with_filter_for(removed: Sequence[str], plan: Plan) -> Plan:
    if normalisers.OBSERVATIONS not in removed:
        return plan
    if not is_filtered(plan):
        path = (*CONFIG, "observation_filter")
        plan = plan.adjusted(Adjustment(path, "MeanStdFilter", normalisers.OBSERVATIONS))
    return plan.noted(
        f"`observation_filter` takes the place of the env's {normalisers.OBSERVATIONS}, so the "
        "statistics are part of the model, which takes raw observations."
    )


def with_precision(
    plan: Plan, precedent: Precedent | None, space: Space, origins: dict[int, Array]
) -> Space:
    if precedent:
        earlier = precedent.space_like(space)
        return precision.as_in(earlier, space) if earlier else space
    return precision.with_origins(space, origins) if subtracts_origins(plan) else space


def subtracts_origins(plan: Plan) -> bool:
    """The user's own code expects the env's own values, unless a filter changes them anyway."""
    return is_filtered(plan) or not (has_own_network(plan) or plan.get(*MODEL, "encoder"))


def is_filtered(plan: Plan) -> bool:
    stock = connectors.stock_connectors(plan.option("env_to_module_connector"))
    return bool(stock.filter_clip) or plan.option("observation_filter") not in (None, "NoFilter")


def has_own_network(plan: Plan) -> bool:
    """Whether any policy's whole network is the user's code, which gets the env's own values."""
    given = plan.option("rl_module_spec")
    specs = given.rl_module_specs if isinstance(given, MultiRLModuleSpec) else given
    for spec in filter(None, specs.values() if isinstance(specs, dict) else [specs]):
        if is_own_module(spec) and not scripted.is_scripted(spec):
            return True
    overrides = [own.config or {} for own in multi_agent.declared_policies(plan).values()]
    models = [dict(own).get(key) or {} for own in overrides for key in ("model", "model_config")]
    return any(model.get("custom_model") for model in (plan.section(*MODEL), *models))


def is_own_module(spec: Any) -> bool:
    module_class = spec.module_class
    is_stock = not module_class or module_class.__module__.startswith("ray.rllib.algorithms.")
    return not is_stock or bool(spec.catalog_class)
