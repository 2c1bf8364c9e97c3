"""Which of two models is the better founded, and so belongs in the model folder or on S3."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

Document = Mapping[str, Any]
"""A manifest, as JSON."""

MISSED = "The model misses a requirement."
UNTRAINED = "The model is untrained"
UNTESTED = "The model was not tested against the job's requirements"


def why_held_back(new: Document, old: Document) -> str | None:
    """None if the new model may take the old one's place."""
    if is_sound(new) or _warns(old, UNTRAINED):
        return None
    if _warns(new, UNTRAINED):
        return "it is untrained"
    if _warns(new, MISSED):
        return "it missed its test" if is_sound(old) else None
    if new["status"] == "failed" and is_sound(old):
        return "its training failed"
    if is_sound(old) and (old.get("passed_test") or _warns(new, UNTESTED)):
        return "it was not tested"
    if new["timesteps_total"] < old["timesteps_total"] and not _warns(old, MISSED):
        return "its training was broken off after fewer steps"
    return None


def is_sound(model: Document) -> bool:
    """Whether its job did all that exit code 0 promises."""
    return model["status"] == "completed" and not _warns(model, MISSED, UNTRAINED, UNTESTED)


def _warns(model: Document, *beginnings: str) -> bool:
    return any(warning.startswith(beginnings) for warning in model.get("warnings", ()))
