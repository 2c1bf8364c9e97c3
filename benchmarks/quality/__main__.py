"""How well `auto` learns, beside Stable-Baselines3 and the optimum.

Name the problems to run, or none for all of them.
"""

from __future__ import annotations

import functools
import statistics
import sys
from concurrent.futures import ThreadPoolExecutor

from commands import HERE, run, trained
from problems import PROBLEMS, score

from sagemaker_rl import load_policy
from sagemaker_rl.job import host_limits

sys.path.append(str(HERE.parent))
from reporting import COMMAND, Report

SEEDS = (0, 1, 2)


def ours(name: str, seed: int) -> float:
    problem = PROBLEMS[name]
    config = {"seed": seed, "env_config": {"problem": name}}
    with trained({"stop": {"timesteps_total": problem.budget}, "config": config}) as folder:
        # `score` plays the env with its wrappers.
        return score(problem, load_policy(folder / "model", wrappers_applied=True).act)


def sb3(form: str, name: str, seed: int) -> float:
    peers = str(COMMAND.parent.parent / "peers")
    return float(run(sys.executable, HERE / "with_sb3.py", name, seed, form, PYTHONPATH=peers))


CONTENDERS = {
    "auto": ours,
    "SB3": functools.partial(sb3, "plain"),
    "SB3 with VecNormalize": functools.partial(sb3, "normalised"),
}


def compare(name: str, scores: dict[str, list[float]], report: Report) -> bool:
    """Returns whether `auto` is no worse than the better peer."""
    problem = PROBLEMS[name]
    auto, *peers = map(statistics.fmean, scores.values())
    detail = "; ".join(f"{who} {', '.join(f'{s:.5g}' for s in own)}" for who, own in scores.items())
    title = f"{name} (held out)" if problem.is_held_out else name
    report.add(title, auto, detail, at_least=problem.bar)
    if problem.best_action:
        best = score(problem, problem.best_action)
        gaps = [100 * (best - mean) / abs(best) for mean in (auto, *peers)]
        detail = (
            f"the optimum is {best:.5g}, and the peers are {gaps[1]:.1f}% and {gaps[2]:.1f}% off"
        )
        report.add(f"{title}, % off the optimum", gaps[0], detail, at_most=5)
    return auto >= max(peers)


if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PROBLEMS):
        sys.exit(f"There is no problem named {unknown.pop()}. Choose from: {', '.join(PROBLEMS)}.")
    results = Report()
    with ThreadPoolExecutor(host_limits.cpu_count()) as pool:
        started = {
            name: {
                who: [pool.submit(contender, name, seed) for seed in SEEDS]
                for who, contender in CONTENDERS.items()
            }
            for name in sys.argv[1:] or PROBLEMS
        }
        wins = [
            compare(
                name, {who: [one.result() for one in own] for who, own in runs.items()}, results
            )
            for name, runs in started.items()
        ]
    share = f"{sum(wins)} of {len(wins)}"
    results.add("No worse than the better peer", statistics.fmean(wins), share, at_least=0.9)
    results.finish()
