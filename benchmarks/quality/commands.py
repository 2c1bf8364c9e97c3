"""Runs the contenders, each in a process of its own."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent))
from reporting import COMMAND  # noqa: E402


def run(*command: object, **variables: str) -> str:
    # One thread each, since a job runs on every CPU.
    variables = os.environ | {"OMP_NUM_THREADS": "1"} | variables
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, env=variables)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


@contextlib.contextmanager
def trained(training: dict[str, object]) -> Iterator[Path]:
    """The output folder of a finished job of ours."""
    setting = f"rl.training={json.dumps(training)}"
    with tempfile.TemporaryDirectory() as folder:
        run(COMMAND, "train", HERE / "ours.py", "--output", folder, "--set", setting)
        yield Path(folder)
