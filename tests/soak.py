"""`make soak`: one job, killed 20 times at seeded random moments."""

import json
import os
import random
import time

import jobs
import pytest

KILLS, BUDGET_STEPS, CHECKPOINT_FREQ = 20, 40_000, 2
LONGEST_WAIT_S = {"start-up": 12, "training": 2, "publishing": 0.5}


@pytest.mark.timeout(3600)
def test_job_reaches_its_exact_budget_however_often_it_is_killed(tmp_path):
    moments = random.Random(int(os.environ.get("SOAK_SEED", 0)))
    options = {
        "stop": {"timesteps_total": BUDGET_STEPS},
        "config": {"lr": 0.01, "observation_filter": "MeanStdFilter"},
        "env_config": {"step_s": 0.0005},
        "settings": {"training.checkpoint_freq": CHECKPOINT_FREQ, "training.keep_checkpoints_num": 2},
    }
    history = tmp_path / "ml/checkpoints/trial_000/metrics.jsonl"
    for kill in range(1, KILLS + 1):
        job = jobs.train_toy(tmp_path / "ml", **options)
        phase = "publishing" if kill > KILLS - 2 else moments.choice(["start-up", *["training"] * 3])
        if phase == "training":
            job.wait_for("training_iteration: ")
        elif phase == "publishing":
            (job.model / "params.json").unlink(missing_ok=True)
            job.wait_for((job.model / "params.json").exists, timeout_s=600)
        time.sleep(moments.uniform(0, LONGEST_WAIT_S[phase]))
        job.process.kill()
        job.finish(code=-9)
        time.sleep(1)
        trained = len(history.read_text().splitlines()) if history.exists() else 0
        saved = max(job.checkpoints, default=0)
        print(f"Kill {kill} during {phase}: trained {trained} iterations, saved {saved}.")
        assert trained - saved <= CHECKPOINT_FREQ

    job = jobs.train_toy(tmp_path / "ml", **options).finish()
    assert (job.manifest["status"], job.manifest["timesteps_total"]) == ("completed", BUDGET_STEPS)
    assert job.column("timesteps_total") == list(range(100, BUDGET_STEPS + 1, 100))
    result = jobs.evaluate(job.model, "--env", f"{jobs.SCRIPTS}/toy_envs.py:Corridor")
    assert result["mean_reward"] == 10, json.dumps(result)
