"""Gives a 2019 script's settings the meanings and the defaults that they had then."""

from __future__ import annotations

from typing import Any

from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG, LAUNCHER, TRAINING, dotted
from sagemaker_rl.training.checkpoints.store import Checkpoint
from sagemaker_rl.training.workspace import Workspace

_SETTING = (*LAUNCHER, "old_meanings")
_SOURCE = "as in 2019"
_CLIPPED = {"normalize_actions": False, "clip_actions": True}
_BY_NAME: dict[str, dict[str, Any]] = {
    "PPO": {"vf_clip_by": "change", **_CLIPPED},
    "APPO": _CLIPPED,
    "IMPALA": _CLIPPED,
    "PG": _CLIPPED,
    "A2C": {"lr": 1e-4, "grad_clip": 40.0, **_CLIPPED},
    "DQN": {"final_epsilon": 0.02},
    "APEX": {"num_steps_sampled_before_learning_starts": 50_000},
    "APEX_DDPG": {"num_steps_sampled_before_learning_starts": 50_000},
}
_STEPS = "min_sample_timesteps_per_iteration"
_SECONDS = "min_time_s_per_iteration"
_ITERATIONS: dict[str, dict[str, Any]] = {
    "PG": {_STEPS: 0},
    "A2C": {_SECONDS: 10},
    "A3C": {_SECONDS: 5},
    **{name: {_STEPS: 1000} for name in ("DDPG", "TD3")},
    **{name: {_STEPS: 25_000} for name in ("APEX", "APEX_DDPG")},
}
"""A stop rule in iterations must train for as long as it did."""
_SAID_OTHERWISE = {
    "final_epsilon": ("epsilon", "noisy"),
    "clip_actions": ("normalize_actions",),
    _SECONDS: (_STEPS,),
}


def applied(plan: Plan, workspace: Workspace) -> Plan:
    if plan.launcher.old_meanings is False:
        return plan
    start = _start(plan, workspace)
    stored = start.record.settings if start else {}
    if plan.launcher.old_meanings is None:
        if start and not stored.get(dotted(_SETTING)):
            return plan.noted(
                "This is a 2019 script, but its checkpoint was trained with today's meanings of "
                "the settings, which therefore stay."
            )
        plan = plan.adjusted(Adjustment(_SETTING, True, "the script's imports"))
    algorithm = plan.algorithm
    values = _BY_NAME.get(algorithm.built_in, {}) | _BY_NAME.get(algorithm.stands_for or "", {})
    for key, value in _ITERATIONS.get(algorithm.stands_for or algorithm.built_in, {}).items():
        # A stored job goes on with the iterations that it has counted so far.
        if start is None or dotted((*CONFIG, key)) in stored:
            values[key] = value
    adjustments = [
        Adjustment((*CONFIG, key), value, _SOURCE)
        for key, value in values.items()
        if not any(
            plan.is_set_by_user(*CONFIG, own) for own in (key, *_SAID_OTHERWISE.get(key, ()))
        )
    ]
    if not adjustments:
        return plan
    return plan.adjusted(*adjustments).noted(
        f"This is a 2019 script, so the settings marked [{_SOURCE}] are as they were then. Set "
        f"'{dotted(_SETTING)}' to false for today's."
    )


def _start(plan: Plan, workspace: Workspace) -> Checkpoint | None:
    earlier = [trial.latest for trial in workspace.earlier_trials().trials.values()]
    return earlier[0] if earlier else workspace.restore_point(plan.get(*TRAINING, "restore"))
