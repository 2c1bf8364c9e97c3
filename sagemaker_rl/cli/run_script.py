"""Runs a training script, so that an error before its launcher starts is reported too."""

from __future__ import annotations

import os
import sys
from pathlib import Path

from sagemaker_rl.cluster import quiet  # noqa: F401 (it must run before the script imports RLlib)
from sagemaker_rl.compat import activation
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import exit_codes, script_exit
from sagemaker_rl.job.context import CHECK_VARIABLE, current_job
from sagemaker_rl.job.diagnosis import PACKAGE_FOLDER
from sagemaker_rl.job.user_script import run_as_main
from sagemaker_rl.report import job_end


def _run(script: Path, arguments: list[str]) -> None:
    if os.environ.get(CHECK_VARIABLE):
        from sagemaker_rl.training.prepare import dry_run

        dry_run.forbid_ray()
    written_before = script_exit.outputs()
    activation.prepare_for(script)
    try:
        with script_exit.ending:
            run_as_main(script, arguments)
    except SystemExit as exit:
        if exit.code or not script_exit.unstarted_launchers():
            raise
    except Exception:
        # This one arose outside `train_main`, which reports its own failures and then exits.
        with current_job().claimed(), job_end.reported(current_job()):
            raise
    if os.environ.get(CHECK_VARIABLE):
        raise UserError(
            f"{script.name} ended without calling `train_main`, so there is nothing to check or "
            "to train."
        )
    if launchers := script_exit.unstarted_launchers():
        name = launchers[0]
        cause = f"{script.name} defines {name} but never starts it."
        script_exit.without_a_model(f"{cause} End it with `{name}().train_main()`.", written_before)


def _main() -> None:
    exit_codes.exit_on_stop_signals()
    script = Path(sys.argv[1]).absolute()
    old_copy = script.parent / "sagemaker_rl"
    if old_copy.is_dir() and not old_copy.samefile(PACKAGE_FOLDER):
        print(
            f"The project has its own copy of sagemaker_rl in {old_copy}. The installed package "
            "is used instead."
        )
    with exit_codes.failures_reported():
        _run(script, sys.argv[2:])


if __name__ == "__main__":
    _main()
