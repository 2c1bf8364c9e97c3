"""Import hooks: stand-ins for modules that are gone, and repairs to the old gym.

This file is imported at the start of every process of a job, so it imports next to nothing itself.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType

_REPAIRS = {"gym": "sagemaker_rl.compat.old_gym", "ray.tune": "sagemaker_rl.compat.old_tune"}


def install() -> None:
    if any(isinstance(finder, _StandIns) for finder in sys.meta_path):
        return
    # Last, so that a real installation always wins.
    sys.meta_path.append(_StandIns())
    sys.meta_path.insert(0, _Repairs())
    for name in _REPAIRS:
        if name in sys.modules:
            _repair(sys.modules[name])


def _repair(module: ModuleType) -> None:
    importlib.import_module(_REPAIRS[module.__name__]).repair(module)


def _has_stand_in(name: str) -> bool:
    if name == "ray.rllib.agents" or name.startswith("ray.rllib.agents."):
        return bool(importlib.import_module("sagemaker_rl.compat.old_rllib").has_module(name))
    return name == "roboschool"


class _StandIns:
    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if not _has_stand_in(name):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """Python's default will do."""

    def exec_module(self, module: ModuleType) -> None:
        filler = "old_gym" if module.__name__ == "roboschool" else "old_rllib"
        importlib.import_module(f"sagemaker_rl.compat.{filler}").fill(module)


class _Repairs:
    def find_spec(
        self, name: str, path: Sequence[str] | None, *_: object
    ) -> importlib.machinery.ModuleSpec | None:
        if name not in _REPAIRS and name != "gym_notices":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        spec.loader = _RepairingLoader(spec.loader.name, spec.loader.path)
        return spec


class _RepairingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if module.__name__ == "gym_notices":
            # It tells every process that gym does not work with NumPy 2, which is untrue of this
            # release.
            importlib.import_module("gym_notices.notices").notices.clear()
        else:
            _repair(module)
