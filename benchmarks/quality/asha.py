"""One sweep of the learning rate with and without `asha`: what it saves, and what it finds."""

from __future__ import annotations

import json
import sys

import numpy as np
from commands import HERE, trained

sys.path.append(str(HERE.parent))
from reporting import Report

RATES = (10 ** np.random.default_rng(0).uniform(-5, -1, 20)).tolist()


def sweep(scheduler: str | None) -> tuple[int, int, dict[int, float]]:
    """The steps of all trials, the published trial, and the last score of each."""
    config = {"seed": 0, "env_config": {"problem": "inventory"}, "lr": {"grid_search": RATES}}
    training = {"stop": {"timesteps_total": 45_000}, "config": config, "scheduler": scheduler}
    with trained(training) as folder:
        lines = (folder / "output/intermediate/metrics.jsonl").read_text().splitlines()
        published = json.loads((folder / "model/manifest.json").read_text())["trial"]
    last_rows = {row["trial"]: row for row in map(json.loads, lines)}
    steps = sum(row["timesteps_total"] for row in last_rows.values())
    scores = {trial: row["evaluation_return_mean"] for trial, row in last_rows.items()}
    return steps, published, scores


if __name__ == "__main__":
    all_steps, best, scores = sweep(None)
    steps, found, _ = sweep("asha")
    results = Report()
    detail = f"{steps:,} against {all_steps:,}"
    results.add("Share of the steps", steps / all_steps, detail, at_most=0.5)
    ranking = sorted(scores, key=scores.__getitem__, reverse=True)
    ends = ", ".join(f"trial {n} (lr {RATES[n]:.2g}) {scores[n]:.5g}" for n in ranking)
    detail = f"asha published trial {found}, and the whole sweep {best}. It ends with: {ends}"
    results.add("The same trial", found == best, detail, at_least=1)
    results.finish()
