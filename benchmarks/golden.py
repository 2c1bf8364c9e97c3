"""Trains each preset on three seeds with the real command, and holds the published models' median
to its bar.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from reporting import COMMAND, Report

from sagemaker_rl.config.presets import Preset, all_presets, find_preset
from sagemaker_rl.job import host_limits

SEEDS = (0, 1, 2)
EPISODES = 100
EVALUATION_SEED = 1000


class Outcome(NamedTuple):
    score: float
    steps: int
    seconds: float


def run(*arguments: object) -> str:
    # One thread each, since a job runs on every CPU.
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [COMMAND, *map(str, arguments)], capture_output=True, text=True, env=variables
    )
    if done.returncode:
        raise RuntimeError(f"{arguments} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def outcome_of(preset: Preset, seed: int) -> Outcome:
    """A model that took more than its budget scores nothing."""
    with tempfile.TemporaryDirectory() as folder:
        settings = (
            "--set",
            f"rl.training.config.seed={seed}",
            "--set",
            "rl.launcher.saved_model=false",
        )
        started = time.perf_counter()
        run("train", "--preset", preset.name, "--output", folder, *settings)
        seconds = time.perf_counter() - started
        spent = json.loads(Path(folder, "model/checkpoint/checkpoint.json").read_text())["metrics"]
        result = json.loads(
            run("evaluate", folder, "--episodes", EPISODES, "--seed", EVALUATION_SEED, "--json")
        )
    is_within = all(spent[key] <= limit for key, limit in preset.budget.items())
    return Outcome(
        result["mean_reward"] if is_within else float("-inf"), spent["timesteps_total"], seconds
    )


if __name__ == "__main__":
    quick = [preset for preset in all_presets().values() if not preset.takes_hours]
    presets = [find_preset(name) for name in sys.argv[1:]] or quick
    report = Report()
    with ThreadPoolExecutor(host_limits.cpu_count()) as pool:
        started = [[pool.submit(outcome_of, preset, seed) for seed in SEEDS] for preset in presets]
        for preset, runs in zip(presets, started, strict=True):
            outcomes = [future.result() for future in runs]
            detail = "; ".join(
                f"{score:.1f} after {steps:,} steps, {s:.0f} s" for score, steps, s in outcomes
            )
            report.add(
                preset.name,
                statistics.median(o.score for o in outcomes),
                detail,
                at_least=preset.bar,
            )
    report.finish()
