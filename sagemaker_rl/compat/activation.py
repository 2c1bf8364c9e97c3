"""Switches the compatibility layer on, in this process and in each that it starts."""

from __future__ import annotations

import importlib.util
import os
import sys
from collections.abc import Mapping
from pathlib import Path

from sagemaker_rl.compat import imports, old_script
from sagemaker_rl.job.user_script import arguments_in

STARTUP_DIR = str(Path(__file__).with_name("startup"))


def activate() -> None:
    imports.install()
    os.environ["PYTHONPATH"] = with_startup_hook(os.environ)["PYTHONPATH"]


def prepare_for(script: Path) -> None:
    """Before the script's first line."""
    if old_script.is_old(script):
        os.environ[imports.OLD_SCRIPT_VARIABLE] = str(script.absolute().parent)
        if importlib.util.find_spec("tf_keras"):
            os.environ.setdefault("TF_USE_LEGACY_KERAS", "1")
        activate()
    else:
        os.environ.pop(imports.OLD_SCRIPT_VARIABLE, None)


def with_startup_hook(variables: Mapping[str, str]) -> dict[str, str]:
    entries = variables.get("PYTHONPATH", "").split(os.pathsep)
    others = [entry for entry in entries if entry not in ("", STARTUP_DIR)]
    return {**variables, "PYTHONPATH": os.pathsep.join([STARTUP_DIR, *others])}


def script_command(script: Path, arguments: list[str]) -> list[str]:
    """Unbuffered, so that a log shows each line when it is printed.

    The arguments may hold secrets, so the script takes them from SM_USER_ARGS, which the toolkit
    and local mode set.
    """
    placeholder = [arguments_in("SM_USER_ARGS")] if arguments else []
    return [
        sys.executable,
        "-P",
        "-u",
        "-m",
        "sagemaker_rl.cli.run_script",
        str(script),
        *placeholder,
    ]
