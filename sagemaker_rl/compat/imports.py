"""Import hooks: stand-ins for modules that are gone, and repairs to those that have changed.

This file is imported at the start of every process of a job, so it imports next to nothing itself.
"""

from __future__ import annotations

import importlib
import importlib.machinery
import os
import sys
from collections.abc import Sequence
from types import ModuleType

OLD_SCRIPT_VARIABLE = "SAGEMAKER_RL_OLD_SCRIPT"
"""Set to its folder while a 2019 script runs."""

# By module, the file of this package that has the `repair` or the `fill` for it.
_REPAIRS = {"gym": "old_gym", "ray.tune": "old_tune"}
_REPAIRS_FOR_OLD_SCRIPTS = {
    "numpy": "old_numpy",
    "ray": "old_ray",
    **dict.fromkeys(("ray.tune.result", "ray.tune.experiment", "ray.tune.tune"), "lost_names"),
    **dict.fromkeys(("ray.rllib.evaluation", "ray.rllib.env.multi_agent_env"), "lost_names"),
    **dict.fromkeys(
        (
            "tensorflow",
            "ray.rllib.models",
            "ray.rllib.models.tf.tf_modelv2",
            "ray.rllib.models.tf.fcnet",
            "ray.rllib.models.tf.misc",
            "ray.rllib.utils.framework",
            # These may have been imported before the script, and hold what the others had then.
            "ray.rllib.models.tf",
            "ray.rllib.utils",
        ),
        "tf_models.modules",
    ),
}
_STAND_INS = {
    "roboschool": "old_gym",
    "ray.rllib.agents": "old_rllib",
    "ray.rllib.evaluation.episode": "lost_names",
    "rl_coach": "coach.modules",
    **dict.fromkeys(
        (
            "tf_slim",
            "tensorflow.contrib",
            "ray.rllib.models.misc",
            "ray.rllib.models.model",
            "ray.rllib.models.tf.fcnet_v2",
        ),
        "tf_models.modules",
    ),
}
_OLD_COPY = "common.sagemaker_rl"
_repaired: set[str] = set()


def install() -> None:
    if not any(isinstance(finder, _StandIns) for finder in sys.meta_path):
        # Last, so that a real installation always wins.
        sys.meta_path.append(_StandIns())
        sys.meta_path.insert(0, _Repairs())
    if folder := os.environ.get(OLD_SCRIPT_VARIABLE):
        _ours("opt_ml").redirect(folder)
    for name in _repairs():
        if name in sys.modules:
            _repair(sys.modules[name])


def _ours(name: str) -> ModuleType:
    return importlib.import_module(f"sagemaker_rl.compat.{name}")


def _repairs() -> dict[str, str]:
    return _REPAIRS | _REPAIRS_FOR_OLD_SCRIPTS if OLD_SCRIPT_VARIABLE in os.environ else _REPAIRS


def _repair(module: ModuleType) -> None:
    if module.__name__ not in _repaired:
        _repaired.add(module.__name__)
        _ours(_repairs()[module.__name__]).repair(module)


def _filler_of(name: str) -> str | None:
    roots = [root for root in _STAND_INS if f"{name}.".startswith(f"{root}.")]
    return _STAND_INS[roots[0]] if roots else None


class _StandIns:
    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        filler = _filler_of(name)
        if not filler or not _ours(filler).has_module(name):
            return None
        return importlib.machinery.ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """Python's default will do."""

    def exec_module(self, module: ModuleType) -> None:
        _ours(str(_filler_of(module.__name__))).fill(module)


class _Repairs:
    def find_spec(
        self, name: str, path: Sequence[str] | None, *_: object
    ) -> importlib.machinery.ModuleSpec | None:
        if f"{name}.".startswith(f"{_OLD_COPY}.") and OLD_SCRIPT_VARIABLE in os.environ:
            return importlib.machinery.ModuleSpec(name, _OursInstead())  # type: ignore[arg-type]
        if name not in _repairs() and name != "gym_notices":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None or not isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            return None
        spec.loader = _RepairingLoader(spec.loader.name, spec.loader.path)
        return spec


class _OursInstead:
    """For a script that imports its copy of the 2019 toolkit from the folder `common`."""

    def create_module(self, spec: importlib.machinery.ModuleSpec) -> None:
        """Python's default will do."""

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(name.partition(".")[2])


class _RepairingLoader(importlib.machinery.SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        if module.__name__ == "gym_notices":
            # It tells every process that gym does not work with NumPy 2, which is untrue of this
            # release.
            importlib.import_module("gym_notices.notices").notices.clear()
        else:
            _repair(module)
