"""RLlib settings that are made from several of ours."""

from __future__ import annotations

import math
from typing import Any

from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, EPSILON_KINDS

# The 2019 defaults, for a script that sets only one of the pair.
_EXPLORATION_FRACTION = 0.1
_SCHEDULE_STEPS = 100_000


def epsilon_schedule(plan: Plan) -> Any:
    schedule = plan.option("epsilon")
    parts = {key: plan.get(*CONFIG, key) for key in EPSILON_KINDS if (*CONFIG, key) in plan.settings}
    if not parts:
        explores_by_noise = plan.option("noisy") and not plan.is_set_by_user(*CONFIG, "epsilon")
        return 0.0 if explores_by_noise else schedule
    points = (
        schedule if isinstance(schedule, list) else [(0, schedule), (_SCHEDULE_STEPS * _EXPLORATION_FRACTION, schedule)]
    )
    (_, initial), (steps, final) = points[0], points[-1]
    if "exploration_fraction" in parts or "schedule_max_timesteps" in parts:
        fraction = parts.get("exploration_fraction", _EXPLORATION_FRACTION)
        steps = fraction * parts.get("schedule_max_timesteps", _SCHEDULE_STEPS)
    steps = max(1, round(parts.get("epsilon_timesteps", steps)))
    return [[0, parts.get("initial_epsilon", initial)], [steps, parts.get("final_epsilon", final)]]


def learners_and_gpus(plan: Plan) -> tuple[int, float]:
    """Remote learners, and GPUs for each. The old `num_gpus` counts the GPUs of all learners together."""
    learners, gpus = plan.option("num_learners"), plan.get(*CONFIG, "num_gpus")
    if not gpus or plan.get(*CONFIG, "num_gpus_per_learner"):
        each = plan.option("num_gpus_per_learner")
    else:
        learners = max(learners, math.ceil(gpus)) if gpus > 1 else learners
        each = gpus / max(learners, 1)
    return learners, int(each) if each == int(each) else each
