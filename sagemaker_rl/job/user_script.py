"""Loads the user's script without training, and finds the line of a setting in it."""

from __future__ import annotations

import contextlib
import inspect
import json
import os
import re
import runpy
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from sagemaker_rl.errors import SettingError, UserError
from sagemaker_rl.job.secrecy import redaction

_ARGUMENTS_IN = "--sagemaker-rl-arguments-in="
_EXPERIMENT_SUFFIXES = (".yaml", ".yml", ".json")
_SCRIPT_OF_EXPERIMENT_FILES = "sagemaker_rl.experiments.from_file"
_is_only_loading = False
_experiment_file: Path | None = None


class _ReachedTraining(BaseException):
    def __init__(self, launcher: Any) -> None:
        self.launcher = launcher


def arguments_in(variable: str) -> str:
    """Stands for the script's arguments, which that variable holds as JSON.

    Anyone may read a command line.
    """
    return _ARGUMENTS_IN + variable


def is_experiment_file(script: Path) -> bool:
    """Such a file can stand wherever a script can."""
    return script.suffix.lower() in _EXPERIMENT_SUFFIXES


def running_script() -> Path | None:
    """None in a notebook, and in the job of `sagemaker_rl.train`."""
    script = _experiment_file or getattr(sys.modules["__main__"], "__file__", None)
    return Path(script).absolute() if script else None


def run_as_main(script: Path, arguments: list[str]) -> dict[str, Any]:
    """As `python SCRIPT` would."""
    global _experiment_file
    if len(arguments) == 1 and arguments[0].startswith(_ARGUMENTS_IN):
        arguments = json.loads(os.environ[arguments[0].removeprefix(_ARGUMENTS_IN)])
    redaction.learn(arguments)
    sys.argv = [str(script), *arguments]
    if is_experiment_file(script):
        _experiment_file = None if _is_only_loading else script
        return runpy.run_module(_SCRIPT_OF_EXPERIMENT_FILES, run_name="__main__")
    sys.path.insert(0, str(script.parent))
    return runpy.run_path(str(script), run_name="__main__")


def load_launcher(script: Path, arguments: Sequence[str] = ()) -> Any:
    """Runs the script up to its call of `train_main`, and returns the launcher that it made."""
    global _is_only_loading
    if not script.is_file():
        raise UserError(f"There is no script at {script}.")
    _is_only_loading = True
    own_arguments = sys.argv
    try:
        names = run_as_main(script.absolute(), list(arguments))
    except _ReachedTraining as reached:
        return reached.launcher() if isinstance(reached.launcher, type) else reached.launcher
    finally:
        _is_only_loading = False
        sys.argv = own_arguments
    for value in names.values():
        is_script_class = isinstance(value, type) and value.__module__ == "__main__"
        if is_script_class and hasattr(value, "train_main"):
            return value()
    raise UserError(f"{script} defines no subclass of SageMakerRayLauncher.")


def experiment_of(launcher: Any) -> Any:
    """A script with a `launch` of its own may return more beside it."""
    experiment = launcher.get_experiment_config()
    return experiment[0] if isinstance(experiment, tuple) else experiment


def is_only_loading() -> bool:
    return _is_only_loading


def stop_if_only_loading(launcher: Any) -> None:
    if _is_only_loading:
        raise _ReachedTraining(launcher)


@contextlib.contextmanager
def pointing_into_script(function: Callable[..., Any]) -> Iterator[None]:
    """Adds the file and line to an error about one of the settings that `function` returns."""
    try:
        yield
    except SettingError as error:
        with contextlib.suppress(OSError, TypeError):
            lines, first = inspect.findsource(function)
            name = re.escape(error.script_key or "?")
            key = re.compile(rf"""["']{name}["']|\b{name}=""")
            for index in (*range(first, len(lines)), *range(first)):
                if error.script_key and key.search(lines[index]):
                    error.args = (f"{error} (at {inspect.getsourcefile(function)}:{index + 1})",)
                    break
        raise
