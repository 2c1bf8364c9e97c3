"""Tells a script of the years of Ray 0.6 to 1.6 from a current one, by what it imports."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from pathlib import Path

from sagemaker_rl.compat.imports import OLD_SCRIPT_VARIABLE

_OLD = (
    "gym",
    "roboschool",
    "rl_coach",
    "ray.rllib.agents",
    "ray.rllib.models.tf",
    "ray.rllib.models.Model",
    "sagemaker_rl.coach_launcher",
    "sagemaker_rl.mpi_launcher",
    "sagemaker_rl.stable_baselines_launcher",
)
_CURRENT = "gymnasium"
_OLD_COPY = "common."
_MAX_FILES = 500


def is_running() -> bool:
    return OLD_SCRIPT_VARIABLE in os.environ


def is_old(script: Path) -> bool:
    """Whether it, or a module of its folder that it imports, uses an old library and none uses
    Gymnasium.
    """
    names: set[str] = set()
    seen = {script}
    waiting = [script]
    while waiting and len(seen) < _MAX_FILES:
        file = waiting.pop()
        for name, level in _imports_in(file):
            names.add(f"{'.' * level}{name.removeprefix(_OLD_COPY)}.")
            folder = file.parents[min(level, len(file.parents)) - 1] if level else script.parent
            own = set(_files_of(name, folder)) - seen
            seen |= own
            waiting += own

    def uses(library: str) -> bool:
        return any(name.startswith(f"{library}.") for name in names)

    return any(map(uses, _OLD)) and not uses(_CURRENT)


def _imports_in(file: Path) -> Iterator[tuple[str, int]]:
    """With the number of leading dots. Python itself reports a file that does not parse."""
    try:
        tree = ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, 0) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            start = f"{node.module}." if node.module else ""
            yield from ((start + alias.name, node.level) for alias in node.names)


def _files_of(name: str, folder: Path) -> Iterator[Path]:
    """A 2019 copy of our package is never imported."""
    for part in name.split("."):
        folder = folder / part
        if part == "sagemaker_rl":
            return
        yield from filter(Path.is_file, (Path(f"{folder}.py"), folder / "__init__.py"))
