"""Rollout workers: their memory over many policy reloads, and how the speed grows with their
number.
"""

from __future__ import annotations

import json
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import psutil
from reporting import COMMAND, ROOT, Report

RELOADS = 1000
WARM_UP_RELOADS = 100
ROUNDS = 3
SLEEP_S = 0.01
BATCH = 2000
TIMED_BATCHES = 2


def train(
    folder: Path, workers: int, job: list[Any], stop: dict[str, int], config: dict[str, Any]
) -> psutil.Popen:
    launcher = {"saved_model": False, "policy_store": str(folder / "store")}
    settings = json.dumps(
        {"training": {"stop": stop, "config": config, "checkpoint_freq": 0}, "launcher": launcher}
    )
    command = [
        COMMAND,
        "train",
        *job,
        "--output",
        folder,
        f"--rollout-workers={workers}",
        "--set",
        f"rl={settings}",
    ]
    return psutil.Popen(command, stdout=subprocess.DEVNULL)


def memory(report: Report) -> None:
    """A lone synchronous worker must load every version, since the trainer waits for its steps."""
    config = {"train_batch_size": 20, "minibatch_size": 20, "num_epochs": 1, "lr": 1e-5}
    config |= {
        "min_sample_timesteps_per_iteration": 2000,
        "model_config": {"fcnet_hiddens": [256, 256]},
    }
    sizes: dict[int, int] = {}
    with tempfile.TemporaryDirectory() as name:
        pointer = Path(name) / "store/current.json"
        job = train(Path(name), 1, ["--preset=ppo-cartpole"], {"timesteps_total": 10**9}, config)
        while max(sizes, default=0) < WARM_UP_RELOADS + RELOADS + 50:
            time.sleep(0.02)
            if job.poll() is not None:
                raise SystemExit("The job failed.")
            if pointer.exists() and (version := json.loads(pointer.read_bytes())["version"]):
                (worker,) = (child for child in job.children() if "worker" in child.cmdline())
                sizes[version] = worker.memory_info().rss
        job.terminate()
        job.wait()
    early, late = (
        median(size for version, size in sizes.items() if abs(version - around) <= 50) / 2**20
        for around in (WARM_UP_RELOADS, WARM_UP_RELOADS + RELOADS)
    )
    report.add(
        f"A worker's memory after {RELOADS:,} reloads",
        late / early,
        f"{late:.1f} and {early:.1f} MB",
        at_most=1.05,
    )


def speed(workers: int) -> float:
    """The first batch is left out, since it includes the workers' start."""
    config = {
        "train_batch_size": BATCH,
        "sgd_minibatch_size": 250,
        "num_sgd_iter": 10,
        "env_config": {"step_s": SLEEP_S},
    }
    config["model"] = {"fcnet_hiddens": [64, 64]}
    with tempfile.TemporaryDirectory() as name:
        script = ROOT / "tests/scripts/train_toy.py"
        if train(
            Path(name), workers, [script], {"training_iteration": 1 + TIMED_BATCHES}, config
        ).wait():
            raise SystemExit("The job failed.")
        first, *_, last = map(
            json.loads, (Path(name) / "output/intermediate/metrics.jsonl").read_text().splitlines()
        )
    return float(
        (last["timesteps_total"] - first["timesteps_total"])
        / (last["timestamp"] - first["timestamp"])
    )


if __name__ == "__main__":
    results = Report()
    memory(results)
    one, four = map(median, zip(*((speed(1), speed(4)) for _ in range(ROUNDS)), strict=True))
    results.add(
        "Four workers against one", four / one, f"{four:.0f} and {one:.0f} steps/s", at_least=3.5
    )
    results.finish()
