"""Training beside stock RLlib, Stable-Baselines3, SBX and Rejax.

Name the parts to run, or none for all of them.
"""

from __future__ import annotations

import collections
import functools
import math
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

import contenders
from workloads import GIVE_UP_STEPS, GOAL, USERS_WORK, WINDOW, WORKLOADS

sys.path.append(str(contenders.HERE.parent))
from reporting import Report

ROUNDS = 3
SEEDS = range(5)
SPEED_TARGETS = {"PPO": (5, 2, 1.2), "SAC": (10, 1.5, -math.inf), "DQN": (5, 1.5, -math.inf)}
USERS_WORK_TARGETS = {
    "own_network": 1.5,
    "memory": 4,
    "several_agents": 2,
    "waiting": 0.9,
    "batched": 1.3,
    "pixels_ppo": 1.8,
    "pixels_dqn": 2,
}


def our_speed(name: str, runners: int = 0, **config: Any) -> float:
    """By the clock, from iteration to iteration, so that Tune, the watchdog and checkpoints all
    count.
    """
    work = (WORKLOADS | USERS_WORK)[name]
    with tempfile.TemporaryDirectory() as folder:
        stop = {"timesteps_total": work.warm_up_steps + 2 * work.timed_steps}
        _, rows = contenders.ours(Path(folder), work, stop, num_env_runners=runners, **config)
    first, *_, last = (row for row in rows if row["timesteps_total"] >= work.warm_up_steps)
    steps = (last["timesteps_total"] - first["timesteps_total"]) * work.agents
    return float(steps / (last["timestamp"] - first["timestamp"]))


def taking_turns(measures: dict[str, Callable[[], float]]) -> dict[str, float]:
    figures = collections.defaultdict(list)
    for _ in range(ROUNDS):
        for who, measure in measures.items():
            figures[who].append(measure())
    print(
        "   ",
        {who: [round(figure, 1) for figure in own] for who, own in figures.items()},
        flush=True,
    )
    return {who: median(own) for who, own in figures.items()}


def speed(name: str, report: Report) -> None:
    rates = taking_turns(
        {
            "ours": lambda: our_speed(name),
            "stock RLlib": lambda: contenders.rllib("speed", name).result,
            "Stable-Baselines3": lambda: contenders.sb3("stable_baselines3", "speed", name).result,
            "SBX": lambda: contenders.sb3("sbx", "speed", name).result,
        }
    )
    ours = rates.pop("ours")
    for (peer, rate), target in zip(rates.items(), SPEED_TARGETS[name], strict=True):
        report.add(
            f"{name} against {peer}",
            ours / rate,
            f"{ours:,.0f} and {rate:,.1f} steps/s",
            at_least=target,
        )


def users_work(name: str, report: Report) -> None:
    rates = taking_turns(
        {
            "ours": lambda: our_speed(name),
            "Stable-Baselines3": lambda: contenders.peer("users_work_with_sb3.py", name).result,
        }
    )
    ours, theirs = rates.values()
    figures = f"{ours:,.0f} and {theirs:,.0f} steps/s"
    target = USERS_WORK_TARGETS[name]
    report.add(f"{name} against Stable-Baselines3", ours / theirs, figures, at_least=target)


def rejax(report: Report) -> None:
    for name in ("PPO", "batched"):
        rates = taking_turns(
            {
                "ours": functools.partial(our_speed, name),
                "Rejax": lambda name=name: contenders.peer("with_rejax.py", name).result,  # type: ignore[misc]
            }
        )
        ours, theirs = rates.values()
        report.add(f"{name} against Rejax", ours / theirs, f"{ours:,.0f} and {theirs:,.0f} steps/s")


def busy_machine(report: Report) -> None:
    with contenders.busy_cores():
        rates = taking_turns(
            {
                "chosen": lambda: our_speed("Defaults"),
                "one": lambda: our_speed("Defaults", num_cpus_for_main_process=1),
            }
        )
    chosen, one = rates.values()
    name = "A default job beside busy processes, against one thread"
    report.add(name, chosen / one, f"{chosen:,.0f} and {one:,.0f} steps/s", at_least=0.7)


def to_score(report: Report) -> None:
    seconds = collections.defaultdict(list)
    steps = collections.defaultdict(list)
    scores = []
    for seed in SEEDS:
        with tempfile.TemporaryDirectory() as folder:
            stop = {"episode_reward_mean": GOAL, "timesteps_total": GIVE_UP_STEPS}
            options = {"seed": seed, "metrics_num_episodes_for_smoothing": WINDOW}
            run, rows = contenders.ours(Path(folder), WORKLOADS["PPO"], stop, **options)
            scores.append(contenders.score_of(Path(folder)))
        seconds["ours"].append(run.seconds)
        steps["ours"].append(rows[-1]["timesteps_total"])
        peers = {
            "stock": contenders.rllib("job", seed, 1000),
            "sb3": contenders.sb3("stable_baselines3", "job", seed),
        }
        for who, run in peers.items():
            seconds[who].append(run.seconds)
            steps[who].append(run.result)
    print(
        "   ",
        {who: [round(s, 1) for s in own] for who, own in seconds.items()},
        dict(steps),
        flush=True,
    )
    for what, figures, peer, target in (
        ("Seconds to a model, against stock RLlib", seconds, "stock", 0.5),
        ("Seconds to a model, against Stable-Baselines3", seconds, "sb3", math.inf),
        ("Steps to the score, against stock RLlib", steps, "stock", 1.2),
    ):
        ours = median(figures["ours"])
        theirs = median(figures[peer])
        report.add(what, ours / theirs, f"{ours:,.1f} and {theirs:,.1f}", at_most=target)
    report.add("Lowest score of our published models", min(scores), f"of {scores}", at_least=GOAL)


def one_iteration(report: Report) -> None:
    def ours(watch_memory: bool) -> contenders.Run:
        with tempfile.TemporaryDirectory() as folder:
            return contenders.ours(
                Path(folder), WORKLOADS["PPO"], {"training_iteration": 1}, watch_memory
            )[0]

    figures = taking_turns(
        {
            "our s": lambda: ours(False).seconds,
            "their s": lambda: contenders.rllib("job", 0, 1).seconds,
            "our MB": lambda: ours(True).peak_bytes / 2**20,
            "their MB": lambda: contenders.rllib("job", 0, 1, watch_memory=True).peak_bytes / 2**20,
        }
    )
    for what, unit in (("A job of one iteration", "s"), ("Its peak memory", "MB")):
        own = figures[f"our {unit}"]
        theirs = figures[f"their {unit}"]
        report.add(
            f"{what}, against stock RLlib",
            own / theirs,
            f"{own:,.1f} and {theirs:,.1f} {unit}",
            at_most=1,
        )


def hopper(report: Report) -> None:
    rates = taking_turns(
        {f"{count} remote": functools.partial(our_speed, "Hopper", count) for count in (0, 1)}
    )
    here, remote = rates.values()
    report.add(
        "PPO on Hopper, one remote runner against none",
        remote / here,
        f"{remote:,.0f} and {here:,.0f} steps/s",
    )


PARTS = {
    **{name: functools.partial(speed, name) for name in SPEED_TARGETS},
    **{name: functools.partial(users_work, name) for name in USERS_WORK},
    **{part.__name__: part for part in (rejax, busy_machine, one_iteration, to_score, hopper)},
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"There is no part named {unknown.pop()}. Choose from: {', '.join(PARTS)}.")
    results = Report()
    for part in sys.argv[1:] or PARTS:
        PARTS[part](results)
    results.finish()
