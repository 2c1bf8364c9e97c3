"""Roboschool's env ids, served by their PyBullet counterparts."""

from __future__ import annotations

import os
import sys

from sagemaker_rl.errors import UserError, import_extra, suggestion

_NOTICE_SHOWN_VARIABLE = "SAGEMAKER_RL_ROBOSCHOOL_SAID"
NOTICE = (
    "Roboschool envs run on their PyBullet counterparts, so scores may differ from Roboschool's."
)
_SAME_NAME = (
    "InvertedPendulum",
    "InvertedPendulumSwingup",
    "InvertedDoublePendulum",
    "Reacher",
    "Hopper",
    "HalfCheetah",
    "Ant",
    "Humanoid",
    "HumanoidFlagrun",
    "HumanoidFlagrunHarder",
)
BULLET_IDS = {f"Roboschool{name}-v1": f"{name}BulletEnv-v0" for name in _SAME_NAME}
BULLET_IDS["RoboschoolWalker2d-v1"] = "Walker2DBulletEnv-v0"
WITHOUT_MATCH = ("RoboschoolAtlasForwardWalk-v1", "RoboschoolPong-v1")


def bullet_id(roboschool_id: str) -> str:
    if roboschool_id in WITHOUT_MATCH:
        raise UserError(
            f"{roboschool_id} has no counterpart in PyBullet. These have one: "
            f"{', '.join(BULLET_IDS)}."
        )
    if roboschool_id not in BULLET_IDS:
        raise UserError(f"Unknown env '{roboschool_id}'. {suggestion(roboschool_id, BULLET_IDS)}")
    return BULLET_IDS[roboschool_id]


def register_bullet_envs() -> None:
    import_extra("pybullet_envs_gymnasium", "roboschool", "A Roboschool or PyBullet env")


def say_once() -> None:
    """Once for the whole job: the processes that it starts inherit the variable."""
    if _NOTICE_SHOWN_VARIABLE not in os.environ:
        os.environ[_NOTICE_SHOWN_VARIABLE] = "1"
        print(NOTICE, file=sys.stderr, flush=True)
