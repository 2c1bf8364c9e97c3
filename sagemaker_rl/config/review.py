"""Checks what the user set against the declarations, and says which settings cannot matter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from sagemaker_rl.config import conditions, declarations
from sagemaker_rl.config.conditions import Condition
from sagemaker_rl.config.layer import Setting
from sagemaker_rl.config.plan import Plan
from sagemaker_rl.config.schema import CONFIG, EVALUATION, LAUNCHER, MODEL, REPLAY, TRAINING, Path
from sagemaker_rl.config.situation import Situation

_NOT_IN_EVALUATION = Condition(
    lambda job: False, "evaluation does not read it from `evaluation_config`"
)


def notices(plan: Plan, policies: Mapping[str, Situation]) -> list[str]:
    """The settings stay in the plan, so that it goes on describing what the user gave."""
    found: dict[Path, str] = {}
    for path, setting in plan.settings.items():
        if setting.is_given and not _is_harmless(plan, path, setting):
            key_path = _declared_part(path)
            if reason := _reason(key_path, list(policies.values())):
                found.setdefault(key_path, f"Dropped {setting.origin}: {reason}.")
    own = [notice for name, job in policies.items() for notice in _of_own_settings(name, job)]
    return [*found.values(), *own]


def asks_for_nothing(value: Any, default: Any) -> bool:
    """Old scripts spell out many settings that are off anyway."""
    if isinstance(value, bool | list | dict):
        return not value and not default
    return value is None or (isinstance(value, int | float) and value == default == 0)


def _is_harmless(plan: Plan, path: Path, setting: Setting) -> bool:
    defaults = plan.algorithm.model_defaults if path[:-1] == MODEL else plan.algorithm.defaults
    default = defaults.get(path[-1]) if path[:-1] in (CONFIG, MODEL, EVALUATION) else True
    # A script with its own `launch` hands our defaults back as if they were its own.
    is_ours = path in plan.defaults and plan.defaults[path].value == setting.value != default
    return is_ours or asks_for_nothing(setting.value, default)


def _declared_part(path: Path) -> Path:
    """`env_config` for a key inside it."""
    sections = (MODEL, REPLAY, EVALUATION, CONFIG, TRAINING, LAUNCHER)
    return next(path[: len(section) + 1] for section in sections if path[: len(section)] == section)


def _reason(path: Path, situations: Sequence[Situation]) -> str | None:
    """A setting matters if it does for any policy."""
    failed = [_first_failed(path, job) for job in situations]
    if failed[0] is None or None in failed:
        return None
    return failed[0].reason.replace("{name}", situations[0].plan.algorithm.name)


def _first_failed(path: Path, job: Situation) -> Condition | None:
    return next((one for one in _conditions(path, job) if not one.holds(job)), None)


def _conditions(path: Path, job: Situation) -> tuple[Condition, ...]:
    section = path[:-1]
    key = path[-1]
    algorithm = job.plan.algorithm
    if section == EVALUATION:
        own = (
            ()
            if key in algorithm.added_keys
            else declarations.IN_EVALUATION.get(key, (_NOT_IN_EVALUATION,))
        )
        return (conditions.EVALUATES, *own)
    tables = {
        LAUNCHER: declarations.LAUNCHER,
        TRAINING: declarations.TRAINING,
        CONFIG: algorithm.declared,
        MODEL: declarations.MODEL if job.has_default_network else declarations.OF_CUSTOM_MODEL,
        REPLAY: declarations.REPLAY,
    }
    declaration = tables.get(section, {}).get(key)
    return declaration.conditions if declaration else ()


def _of_own_settings(name: str, job: Situation) -> Iterator[str]:
    """For what only this policy has, from `policies` or from a module's spec."""
    shared = job.plan.section(*MODEL)
    algorithm = job.plan.algorithm
    own = {
        (*CONFIG, key): (value, algorithm.defaults.get(key)) for key, value in job.overrides.items()
    }
    for key, value in job.model.items():
        default = algorithm.model_defaults.get(key)
        if key in declarations.MODEL and key not in shared and value != default:
            own[(*MODEL, key)] = (value, default)
    for path, (value, default) in own.items():
        if not asks_for_nothing(value, default) and (reason := _reason(path, [job])):
            yield f"Dropped `{path[-1]}` of the policy '{name}': {reason}."
