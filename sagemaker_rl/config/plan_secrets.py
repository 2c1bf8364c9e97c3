"""The secrets in a plan, and the environment variables that it names."""

from __future__ import annotations

from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, EVALUATION, LAUNCHER, dotted
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.secrecy import redaction, references

_TAKE_REFERENCES = (
    (*CONFIG, "env_config"),
    (*EVALUATION, "env_config"),
    (*LAUNCHER, "test_env_config"),
    (*LAUNCHER, "redis_url"),
)


def learn(plan: Plan) -> None:
    """Call this in each process that gets a plan, before it shows or stores any of it."""
    for path, setting in plan.settings.items():
        redaction.learn(setting.value, path)


def check(plan: Plan) -> None:
    """Learns the secrets, and refuses a reference that could not be read."""
    learn(plan)
    for path, setting in plan.settings.items():
        if any(path[: len(prefix)] == prefix for prefix in _TAKE_REFERENCES):
            references.require(setting.value, dotted(path))
        elif path[: len(LAUNCHER)] == LAUNCHER and references.names_in(setting.value):
            raise UserError(
                f"The setting {setting.origin} names an environment variable, and only "
                "`env_config` and `rl.launcher.redis_url` can. Write the value itself."
            )
