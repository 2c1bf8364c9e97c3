"""Gives a 2019 script's settings the meanings and the defaults that they had then."""

from __future__ import annotations

from typing import Any

from sagemaker_rl.config.plan import Adjustment, Plan
from sagemaker_rl.config.schema import CONFIG, LAUNCHER, TRAINING, dotted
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
_SAID_OTHERWISE = {"final_epsilon": ("epsilon", "noisy"), "clip_actions": ("normalize_actions",)}


def applied(plan: Plan, workspace: Workspace) -> Plan:
    if plan.launcher.old_meanings is False:
        return plan
    if plan.launcher.old_meanings is None:
        if not _began_with_them(plan, workspace):
            return plan.noted(
                "This is a 2019 script, but its checkpoint was trained with today's meanings of "
                "the settings, which therefore stay."
            )
        plan = plan.adjusted(Adjustment(_SETTING, True, "the script's imports"))
    algorithm = plan.algorithm
    values = _BY_NAME.get(algorithm.built_in, {}) | _BY_NAME.get(algorithm.stands_for or "", {})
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


def _began_with_them(plan: Plan, workspace: Workspace) -> bool:
    """True if there is no checkpoint to go on from."""
    earlier = [trial.latest for trial in workspace.earlier_trials().trials.values()]
    start = earlier[0] if earlier else workspace.restore_point(plan.get(*TRAINING, "restore"))
    return start is None or bool(start.record.settings.get(dotted(_SETTING)))
