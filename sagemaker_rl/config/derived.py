"""RLlib settings that are made from several of ours."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, EPSILON_KINDS

# The 2019 defaults, for a script that sets only one of the pair and has no budget of steps.
_EXPLORATION_FRACTION = 0.1
_SCHEDULE_STEPS = 100_000


def epsilon_schedule(plan: Plan) -> Any:
    """`epsilon`, changed by the keys that set only its first value, last value or length."""
    parts = {
        key: plan.get(*CONFIG, key) for key in EPSILON_KINDS if (*CONFIG, key) in plan.settings
    }
    explores_by_noise = plan.option("noisy") and not plan.is_set_by_user(*CONFIG, "epsilon")
    schedule = 0.0 if explores_by_noise else plan.option("epsilon")
    if not parts:
        return schedule
    if explores_by_noise:
        schedule = [(step, parts.get("final_epsilon", 0.0)) for step, _ in plan.option("epsilon")]
    elif not isinstance(schedule, list):
        schedule = [(0, schedule), (_SCHEDULE_STEPS * _EXPLORATION_FRACTION, schedule)]
    (_, initial), *middle, (last_step, final) = schedule
    length = max(1, round(_length(plan, parts) or last_step))
    # The points between keep their place in proportion. Of two that land on one step, the later
    # stays.
    between = {round(step * length / last_step): value for step, value in middle}
    return [
        [0, parts.get("initial_epsilon", initial)],
        *([step, value] for step, value in between.items() if 0 < step < length),
        [length, parts.get("final_epsilon", final)],
    ]


def _length(plan: Plan, parts: Mapping[str, float]) -> float | None:
    if "epsilon_timesteps" in parts:
        return parts["epsilon_timesteps"]
    if "schedule_max_timesteps" in parts:
        return (
            parts.get("exploration_fraction", _EXPLORATION_FRACTION)
            * parts["schedule_max_timesteps"]
        )
    if "exploration_fraction" in parts:
        budget = plan.limits.get("timesteps_total", math.inf)
        return parts["exploration_fraction"] * (budget if budget < math.inf else _SCHEDULE_STEPS)
    return None


def learners_and_gpus(plan: Plan) -> tuple[int, float]:
    """Remote learners, and GPUs for each.

    The old `num_gpus` counts the GPUs of all learners together.
    """
    learners = plan.option("num_learners")
    gpus = plan.get(*CONFIG, "num_gpus")
    if not gpus or plan.get(*CONFIG, "num_gpus_per_learner"):
        each = plan.option("num_gpus_per_learner")
    else:
        learners = max(learners, math.ceil(gpus)) if gpus > 1 else learners
        each = gpus / max(learners, 1)
    return learners, int(each) if each == int(each) else each
