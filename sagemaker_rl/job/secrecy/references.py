"""`${env:NAME}` in a text stands for that environment variable.

It is stored as written, and read where it is used.
"""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

from sagemaker_rl.errors import UserError
from sagemaker_rl.job.secrecy import redaction
from sagemaker_rl.job.secrecy.syntax import REFERENCE


def names_in(value: Any) -> set[str]:
    if isinstance(value, str):
        return {found["name"] for found in REFERENCE.finditer(value) if not found["escape"]}
    if isinstance(value, Mapping):
        return names_in(list(value.values()))
    if isinstance(value, list | tuple):
        return set().union(*map(names_in, value))
    if hasattr(value, "domain_str"):  # One of Tune's search spaces.
        return names_in(getattr(value, "categories", None))
    return set()


def require(value: Any, where: str) -> None:
    """Refuses a value that names variables which are not set."""
    if missing := sorted(names_in(value) - set(os.environ)):
        if len(missing) == 1:
            what = f"variable {missing[0]}, which is"
        else:
            what = f"variables {', '.join(missing)}, which are"
        raise UserError(
            f"`{where}` names the environment {what} not set. Run `export {missing[0]}=...`, or "
            "add it to the environment of every host of the job. With --image, add "
            f"--docker-option=--env={missing[0]}."
        )


def resolved(value: Any, where: str, encode: Callable[[str], str] = str) -> Any:
    """`value` with the variables' values. A part that names none stays the same object."""
    require(value, where)
    redaction.learn(value)

    def replacement(reference: re.Match[str]) -> str:
        return reference[0][1:] if reference["escape"] else encode(os.environ[reference["name"]])

    return _replaced(value, replacement)


def _replaced(value: Any, replacement: Callable[[re.Match[str]], str]) -> Any:
    if isinstance(value, str):
        return REFERENCE.sub(replacement, value) if REFERENCE.search(value) else value
    if not isinstance(value, Mapping | list | tuple):
        return value
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    changes = {}
    for key, old in items:
        new = _replaced(old, replacement)
        if new is not old:
            changes[key] = new
    if not changes:
        return value
    if isinstance(value, tuple):
        make = getattr(value, "_make", tuple)  # A named tuple keeps its class.
        return make(changes.get(index, item) for index, item in enumerate(value))
    # A copy keeps the attributes that RLlib gives `env_config`.
    result: Any = copy.copy(value) if isinstance(value, dict | list) else dict(value)
    for key, new in changes.items():
        result[key] = new
    return result
