"""Refuses settings that are each within their range, but are nonsense together."""

from __future__ import annotations

from typing import NoReturn

from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, EVALUATION

# Evaluation builds its own copy of the network, so other values would score another policy.
_SHAPE_THE_POLICY = (
    "dueling",
    "num_atoms",
    "v_min",
    "v_max",
    "num_quantiles",
    "memory_size",
    "key_size",
    "num_neighbors",
    "bcq_threshold",
)


def check_consistent(plan: Plan) -> None:
    option = plan.option
    declared = plan.algorithm.declared
    keys = {key for key in plan.algorithm.defaults if key in declared}
    if "v_min" in keys and option("v_min") >= option("v_max"):
        # With one atom a single bound does nothing, so it cannot clash with the other's default.
        are_both_set = all(plan.is_set_by_user(*CONFIG, key) for key in ("v_min", "v_max"))
        if option("num_atoms") > 1 or are_both_set:
            _refuse(
                plan, "v_min", "must be below", "v_max", "Set them around your discounted returns."
            )
    if "num_neighbors" in keys and option("num_neighbors") > option("memory_size"):
        _refuse(
            plan,
            "num_neighbors",
            "cannot be above",
            "memory_size",
            "Lower the first, or raise the second.",
        )
    if not option("evaluation_interval"):
        return
    for key in keys.intersection(_SHAPE_THE_POLICY):
        setting = plan.settings.get((*EVALUATION, key))
        if setting and setting.value != option(key):
            raise setting.error(
                f"The setting {setting.origin} would make evaluation play another policy than the "
                "trained one. Remove it."
            )


def _refuse(plan: Plan, first: str, relation: str, second: str, fix: str) -> NoReturn:
    def described(key: str) -> str:
        name = f"the default `{key}`"
        if plan.is_set_by_user(*CONFIG, key):
            name = plan.settings[(*CONFIG, key)].origin
        return f"{name}, which is {plan.option(key):g}"

    culprit = plan.settings.get((*CONFIG, first)) or plan.settings[(*CONFIG, second)]
    raise culprit.error(
        f"The settings do not fit together: {described(first)}, {relation} {described(second)}. "
        f"{fix}"
    )
