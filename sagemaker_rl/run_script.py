"""Runs a training script so that even an error before its launcher starts reaches the failure file."""

from __future__ import annotations

import os
import re
import signal
import sys
from pathlib import Path

from sagemaker_rl import outcome
from sagemaker_rl.cluster import quiet  # noqa: F401 (it must run before the script imports RLlib)
from sagemaker_rl.errors import UserError
from sagemaker_rl.export import validation
from sagemaker_rl.job import CHECK_VARIABLE, current_job
from sagemaker_rl.report import job_end
from sagemaker_rl.script import run_as_main


def _run(script: Path, arguments: list[str]) -> None:
    source = script.read_bytes() if script.is_file() else b""
    trains = b"train_main" in source
    if os.environ.get(CHECK_VARIABLE):
        from sagemaker_rl.training import dry_run

        dry_run.forbid_ray()
    # Not if the script may be setting a variable that Ray or torch reads on import.
    elif trains and not re.search(rb"\b(environ|putenv|load_dotenv)\b", source):
        validation.fork_spare()
    try:
        run_as_main(script, arguments)
    except Exception:
        # `train_main` reports its own failures, and then exits.
        if trains:
            with current_job().claimed(), job_end.reported(current_job()):
                raise
        raise
    if os.environ.get(CHECK_VARIABLE):
        raise UserError(f"{script.name} ended without calling `train_main`, so there is nothing to check or to train.")


if __name__ == "__main__":
    # Until training starts there is nothing to save.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(outcome.exit_code(number)))
    script = Path(sys.argv[1]).absolute()
    old_copy = script.parent / "sagemaker_rl"
    if old_copy.is_dir() and not old_copy.samefile(Path(__file__).parent):
        print(f"The project has its own copy of sagemaker_rl in {old_copy}. The installed package is used instead.")
    with outcome.failures_reported():
        _run(script, sys.argv[2:])
