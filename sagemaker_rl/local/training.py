"""Runs a training script as processes on this machine."""

from __future__ import annotations

import errno
import json
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

from sagemaker_rl.compat import activation
from sagemaker_rl.errors import UserError
from sagemaker_rl.local import job_folder


def train(script: Path, output: Path, hyperparameters: Mapping[str, Any], channels: Mapping[str, Path]) -> NoReturn:
    """Becomes the script's process, so that signals and the exit code need no passing on."""
    if not script.is_file():
        raise UserError(f"There is no script at {script}.")
    script, output = script.absolute(), output.absolute()
    hyperparameters = json.loads(json.dumps(hyperparameters, default=str))
    job_folder.write_inputs(output, hyperparameters, channels)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("SM_")}
    own = job_folder.variables(output, script, hyperparameters, list(channels))
    command = activation.script_command(script, job_folder.script_arguments(hyperparameters))
    print(f"Output goes to {output}.", flush=True)
    os.chdir(script.parent)
    try:
        os.execve(sys.executable, command, activation.with_startup_hook(inherited | own))
    except ValueError:
        raise UserError("A hyperparameter holds a NUL character, or its name an '='. Remove it.") from None
    except OSError as error:
        if error.errno != errno.E2BIG:
            raise
        raise UserError("The hyperparameters are over the limit of about 100 kB. Pass data in a channel.") from None
