"""`make bench-memory`: memory over 200 save-and-restore cycles, and over a run ten times the usual
length.
"""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import ray
from reporting import COMMAND, ROOT, Report

from sagemaker_rl.cluster import startup
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.prepare.preflight import Preflight
from sagemaker_rl.training.trials.trainer import Trainer

CYCLES = 200
USUAL_STEPS = 110_000
"""A generous count of what examples/cartpole.py takes to meet its stop rule."""
CYCLE_CONFIGS = {
    "PPO": {"train_batch_size": 128, "num_epochs": 1, "observation_filter": "MeanStdFilter"},
    # A small buffer is full by the end of the warm-up, and may grow no further.
    "DQN": {
        "buffer_size": 1000,
        "learning_starts": 100,
        "timesteps_per_iteration": 64,
        "rollout_fragment_length": 32,
    },
}


def add_growth(report: Report, name: str, megabytes: list[float]) -> None:
    """The first tenth is the warm-up. The second tenth is compared with the last."""
    tenth = len(megabytes) // 10
    early = statistics.median(megabytes[tenth : 2 * tenth])
    late = statistics.median(megabytes[-tenth:])
    report.add(name, late / early, f"{early:.0f} MB to {late:.0f} MB", at_least=0.95, at_most=1.05)


def measure_cycles(report: Report, run: str, folder: Path) -> None:
    training = {
        "env": "CartPole-v1",
        "run": run,
        "config": {"num_workers": 0, **CYCLE_CONFIGS[run]},
    }
    spec = Preflight(Room(2, 0), folder / run, folder).check(
        0, make_plan({"training": training}, {}, 2), None
    )
    trainer = Trainer(spec)
    megabytes = []
    for _ in range(CYCLES):
        trainer.iterate()
        trainer.restore(trainer.save())
        megabytes.append(psutil.Process().memory_info().rss / 1e6)
    trainer.algorithm.stop()
    add_growth(report, f"{run}, {CYCLES} cycles of train, save and restore", megabytes)


def measure_long_run(report: Report, folder: Path) -> None:
    settings = [
        f"stop.timesteps_total={10 * USUAL_STEPS}",
        "stop.episode_reward_mean=null",
        "config.num_workers=1",
    ]
    options = [part for setting in settings for part in ("--set", f"rl.training.{setting}")]
    options += ["--set", "rl.launcher.max_restarts=0"]  # A restart would hide any growth.
    command = [COMMAND, "train", ROOT / "examples/cartpole.py", "--output", folder, *options]
    metrics = folder / "output/intermediate/metrics.jsonl"
    samples = {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as job:
        while job.poll() is None:
            time.sleep(0.5)
            iterations = metrics.read_bytes().count(b"\n") if metrics.exists() else 0
            with contextlib.suppress(psutil.Error):
                tree = [psutil.Process(job.pid), *psutil.Process(job.pid).children(recursive=True)]
                samples.setdefault(
                    iterations, sum(process.memory_full_info().pss for process in tree) / 1e6
                )
    if job.returncode:
        raise RuntimeError("The job failed.")
    # The first sample is from start-up, and the last may be from publishing.
    add_growth(
        report,
        f"PPO with a worker, {10 * USUAL_STEPS:,} steps, all processes",
        list(samples.values())[1:-1],
    )


def main() -> None:
    from ray.tune.trainable import trainable

    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        measure_long_run(report, Path(folder) / "long")
        trainable.DEFAULT_STORAGE_PATH = folder
        startup.start(startup.init_arguments(2, 0))
        for run in CYCLE_CONFIGS:
            measure_cycles(report, run, Path(folder))
        ray.shutdown()
    report.finish()


if __name__ == "__main__":
    main()
