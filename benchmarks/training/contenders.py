"""Runs one contender's command, and measures it from outside."""

from __future__ import annotations

import contextlib
import json
import os
import re
import secrets
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from workloads import Workload

HERE = Path(__file__).resolve().parent
BIN = Path(sys.executable).parent
_SAMPLE_EVERY_S = 0.25
# Stock RLlib would load TensorFlow in each process. The rest keeps Ray on loopback.
_FOR_RLLIB = {
    "RLLIB_TEST_NO_TF_IMPORT": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}


@dataclass(frozen=True)
class Run:
    seconds: float
    peak_bytes: int
    output: str

    @property
    def result(self) -> float:
        return float(re.findall(r"result: (\S+)", self.output)[-1])


def run(
    command: list[Any], variables: dict[str, str] | None = None, watch_memory: bool = False
) -> Run:
    """Reading the memory takes time of its own, so a run is either timed or watched."""
    started = time.perf_counter()
    peak = 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(
            list(map(str, command)), stdout=log, stderr=log, env=os.environ | (variables or {})
        )
        while watch_memory and process.poll() is None:
            peak = max(peak, _proportional_bytes(process))
            time.sleep(_SAMPLE_EVERY_S)
        code = process.wait()
        seconds = time.perf_counter() - started
        log.seek(0)
        output = log.read()
    if code:
        sys.exit(f"{command} failed:\n{output}")
    return Run(seconds, peak, output)


def _proportional_bytes(root: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def rllib(*arguments: Any, watch_memory: bool = False) -> Run:
    return run([sys.executable, HERE / "with_rllib.py", *arguments], _FOR_RLLIB, watch_memory)


def sb3(library: str, *arguments: Any) -> Run:
    return run(
        [sys.executable, HERE / "with_sb3.py", library, *arguments],
        {"PYTHONPATH": str(BIN.parent / "peers")},
    )


def peer(script: str, name: str) -> Run:
    return run([sys.executable, HERE / script, name], {"PYTHONPATH": str(BIN.parent / "peers")})


@contextlib.contextmanager
def busy_cores() -> Iterator[None]:
    command = [sys.executable, "-c", "while True: pass"]
    processes = [subprocess.Popen(command) for _ in range(os.cpu_count() or 1)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def ours(
    folder: Path, work: Workload, stop: dict[str, float], watch_memory: bool = False, **config: Any
) -> tuple[Run, list[dict[str, Any]]]:
    """Also returns the job's metrics."""
    training = {
        "env": work.env,
        "run": work.algorithm,
        "stop": stop,
        "config": work.config | config,
    }
    settings = json.dumps({"training": training, "launcher": {"saved_model": False, "fast": True}})
    command = [
        BIN / "sagemaker-rl",
        "train",
        HERE / "ours.py",
        "--output",
        folder,
        "--set",
        f"rl={settings}",
    ]
    done = run(command, watch_memory=watch_memory)
    return done, [
        json.loads(line)
        for line in (folder / "output/intermediate/metrics.jsonl").read_text().splitlines()
    ]


def score_of(model: Path) -> float:
    command = [BIN / "sagemaker-rl", "evaluate", model, "--episodes", "20", "--seed", "0", "--json"]
    return float(json.loads(subprocess.check_output(command))["mean_reward"])
