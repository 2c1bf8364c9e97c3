"""Made-up runs, for tests of the report."""

import json

from sagemaker_rl.report import page
from sagemaker_rl.report.run_folder import RunFolder

MARKUP = "</script><img src=x onerror=console.error(1)><!--$data"


def row(iteration, reward, trial=0, **more):
    counters = {
        "training_iteration": iteration,
        "timesteps_total": 100 * iteration,
        "episodes_total": 3 * iteration,
    }
    times = {
        "time_total_s": 2.0 * iteration,
        "time_this_iter_s": 2,
        "sampling_s": 1.5,
        "learning_s": 0.25,
    }
    scores = {"episode_reward_mean": reward, "episode_len_mean": 7, "total_loss": 1 / iteration}
    return {
        **counters,
        **times,
        **scores,
        "trainer_memory_mb": 500,
        "trial": trial,
        "timestamp": 1003 + 2 * iteration,
        **more,
    }


def write_run(folder, rows, *events, **settings):
    settings = {f"rl.training.config.{key}": [value, "script"] for key, value in settings.items()}
    first = [{"event": "start", "format_version": 1, "process_started": 1000}]
    first += [{"event": "plan", "trial": 0, "settings": settings, "notices": [MARKUP]}]
    (folder / "output/intermediate").mkdir(parents=True)
    for name, documents in (("metrics", rows), ("events", [*first, *events])):
        (folder / f"output/intermediate/{name}.jsonl").write_text(
            "".join(json.dumps(d) + "\n" for d in documents)
        )
    return folder


def content_of(*folders):
    return page.content_of([RunFolder.at(folder) for folder in folders])
