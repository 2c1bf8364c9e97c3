"""The exceptions that we raise on purpose. Each message names the cause and the fix."""

from __future__ import annotations

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

__all__ = ["InputError", "ModelError", "SageMakerRLError", "UserError"]


class SageMakerRLError(Exception):
    """The base of all our errors."""


class UserError(SageMakerRLError):
    """The job's inputs are wrong, so trying again cannot help."""


class SettingError(UserError):
    """A setting is unknown or has an impossible value."""

    def __init__(self, message: str, script_key: str | None = None) -> None:
        super().__init__(message)
        self.script_key = script_key


class ModelError(UserError):
    """A model is missing, damaged, incomplete or of a newer format."""


class InputError(UserError, ValueError):
    """An observation, a state or a request does not fit the model."""


class TrainingFault(SageMakerRLError):
    """Training broke in a way that a restart from the last checkpoint may cure."""


class NotFiniteFault(TrainingFault):
    """NaN or infinity appeared, so the trial's present state must not be saved."""


def nearest_name(name: object, valid: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    matches = difflib.get_close_matches(str(name)[:200].lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggestion(name: object, valid: Iterable[str]) -> str:
    """A sentence with the nearest valid name. If none is near and they are few, it lists them."""
    names = sorted(set(valid))
    if nearest := nearest_name(name, names):
        return f"Did you mean '{nearest}'?"
    if len(names) <= 20:
        return f"Choose from: {', '.join(names)}."
    return f"The nearest valid name is '{nearest_name(name, names, cutoff=0)}'."


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module.split(".")[0]:
            raise
        raise UserError(missing_extra(module, extra, purpose)) from None


def missing_extra(module: str, extra: str, purpose: str) -> str:
    return (
        f"{purpose} needs '{module}', which is not installed. "
        f'Run `pip install ".[{extra}]"` in the sagemaker_rl source folder.'
    )
