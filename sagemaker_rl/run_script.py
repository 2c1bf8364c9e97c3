"""Runs a training script so that even an error before its launcher starts reaches the failure file."""

from __future__ import annotations

import re
import signal
import sys
from pathlib import Path

from sagemaker_rl import outcome
from sagemaker_rl.cluster import quiet  # noqa: F401 (it must run before the script imports RLlib)
from sagemaker_rl.export import validation
from sagemaker_rl.script import run_as_main


def _can_import_ahead(script: Path) -> bool:
    """Whether it trains, and cannot be setting a variable that Ray or torch reads on import."""
    source = script.read_bytes() if script.is_file() else b""
    return b"train_main" in source and not re.search(rb"\b(environ|putenv|load_dotenv)\b", source)


if __name__ == "__main__":
    # Until training starts there is nothing to save.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(outcome.exit_code(number)))
    script = Path(sys.argv[1]).absolute()
    old_copy = script.parent / "sagemaker_rl"
    if old_copy.is_dir() and not old_copy.samefile(Path(__file__).parent):
        print(f"The project has its own copy of sagemaker_rl in {old_copy}. The installed package is used instead.")
    with outcome.failures_reported():
        if _can_import_ahead(script):
            validation.fork_spare()
        run_as_main(script, sys.argv[2:])
