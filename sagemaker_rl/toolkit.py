"""Our hook for the `train` command: set SAGEMAKER_TRAINING_MODULE=sagemaker_rl.toolkit:train.

The toolkit alone forwards no signal to the script, turns every exit code into 0 or 1, and knows
nothing of the compatibility layer.
"""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from sagemaker_training import entry_point, environment, errors, intermediate_output, process

from sagemaker_rl.compat import activation
from sagemaker_rl.job.exit_codes import (
    STOP_SIGNALS,
    exit_code,
    signal_when_parent_dies,
    stop_signals_to_hear,
)
from sagemaker_rl.job.stop_signal import GRACE_S
from sagemaker_rl.job.user_script import is_experiment_file

__all__ = ["train"]

_SYNC_PASS_S = 1.5
_SYNC_LIMIT_S = GRACE_S - 5
"""From the first signal."""
_signalled_at: list[float] = []


def train() -> None:
    """Runs the user's script as the toolkit would, and passes stop signals on to it."""
    for number in stop_signals_to_hear():
        signal.signal(number, lambda received, _: _exit_interrupted(exit_code(received)))
    job = environment.Environment()
    arguments = (job.user_entry_point, job.to_cmd_args(), job.to_env_vars())
    runner = _Runner(*arguments, 1)
    if is_experiment_file(Path(job.user_entry_point)):
        # The toolkit would make any other file executable, and install no requirements.txt.
        arguments = (f"{job.user_entry_point}.py", *arguments[1:])
    try:
        entry_point.run(job.module_dir, *arguments, runner_type=runner)
    except (errors.InstallRequirementsError, errors.InstallModuleError):
        # The toolkit's own message is empty.
        raise errors.ClientError(
            "pip could not install the script's requirements.txt or setup.py. The log has its "
            "reason."
        ) from None


class _Runner(process.ProcessRunner):
    def run(self, wait: bool = True, capture_error: bool = False) -> None:
        command = self._create_command()
        script = Path(environment.code_dir, self._user_entry_point)
        if script.suffix == ".py" or is_experiment_file(script):
            if script.is_file():
                command = activation.script_command(script, self._args)
            elif not script.with_name("setup.py").exists():
                raise errors.ClientError(
                    f"The job's source has no {self._user_entry_point}. Check its entry point."
                )
        child = subprocess.Popen(
            command,
            cwd=environment.code_dir,
            env=activation.with_startup_hook(os.environ),
            preexec_fn=lambda: signal_when_parent_dies(signal.SIGTERM),
        )
        for number in stop_signals_to_hear():
            signal.signal(number, lambda received, _: _pass_on(received, child))
        code = child.wait()
        if code < 0:  # Killed by that signal.
            code = exit_code(-code)
        if code in map(exit_code, STOP_SIGNALS):
            _exit_interrupted(code)
        if code == exit_code(signal.SIGKILL):
            raise errors.ClientError(
                "The script was killed by SIGKILL, which most often means it ran out of memory."
            )
        if code:
            raise errors.ClientError(
                f"The script {self._user_entry_point} ended with the exit code {code}."
            )


def _pass_on(number: int, child: subprocess.Popen[bytes]) -> None:
    _signalled_at.append(time.monotonic())
    child.send_signal(number)


def _exit_interrupted(code: int) -> None:
    """Returning would report success, and raising would write a failure file."""
    if uploaders := multiprocessing.active_children():
        deadline = min(_signalled_at, default=time.monotonic()) + _SYNC_LIMIT_S
        time.sleep(_SYNC_PASS_S)
        staged = Path(intermediate_output.tmp_dir_path)
        while any(path.is_file() for path in staged.rglob("*")) and time.monotonic() < deadline:
            time.sleep(0.1)
        for uploader in uploaders:
            uploader.kill()
    with contextlib.suppress(OSError):
        sys.stdout.flush()
    os._exit(code)
