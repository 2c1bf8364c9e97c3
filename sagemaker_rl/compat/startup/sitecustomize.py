"""Python runs this at start-up, because our entry points put its folder on PYTHONPATH."""

import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.realpath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))


def _import_our_package() -> None:
    """Imports by location, so that a 2019 copy beside the script cannot take our place."""
    spec = importlib.machinery.PathFinder.find_spec("sagemaker_rl", [os.path.dirname(_PACKAGE)])
    if spec and spec.loader and "sagemaker_rl" not in sys.modules:
        module = importlib.util.module_from_spec(spec)
        sys.modules["sagemaker_rl"] = module
        spec.loader.exec_module(module)


def _run_shadowed_sitecustomize() -> None:
    others = [entry for entry in sys.path if os.path.realpath(entry) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader and not str(spec.origin).endswith("compat/startup/sitecustomize.py"):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_import_our_package()
importlib.import_module("sagemaker_rl.compat.imports").install()
_run_shadowed_sitecustomize()
