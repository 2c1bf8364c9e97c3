"""`make soak`: one job, ended 24 times at seeded random moments and in several ways, with files
damaged in between.
"""

import itertools
import json
import os
import random
import shutil
import signal
import time

import jobs
import pytest

from sagemaker_rl import load_policy

STARTS = 24
BUDGET_STEPS = 50_000
CHECKPOINT_FREQ = 2
LONGEST_WAIT_S = {"start-up": 8, "training": 1, "publishing": 0.3}
KILL = signal.SIGKILL
TERM = signal.SIGTERM
HUP = signal.SIGHUP
INT = signal.SIGINT
# The phase that each ending waits for, and its signals.
ENDINGS = [
    *[("training", [KILL])] * 3,
    ("start-up", [KILL]),
    ("start-up", [HUP]),
    ("training", [HUP]),
    ("training", [TERM, TERM]),
    ("training", [HUP, TERM]),
    *[("publishing", [KILL])] * 2,
    *[("publishing", [INT])] * 2,
]


def newest_checkpoint(job):
    return max(job.folder.glob("checkpoints/trial_000/checkpoint_*/checkpoint.json")).parent


def cut_a_state_file(job):
    file = newest_checkpoint(job) / "learner_group/learner/state.pkl"
    file.write_bytes(file.read_bytes()[:100])


def tear_the_record(job):
    (newest_checkpoint(job) / "checkpoint.json").write_text("{")


def damage_every_checkpoint(job):
    for file in job.folder.glob("checkpoints/trial_000/*/observations.pkl"):
        file.unlink()


def delete_the_checkpoints(job):
    shutil.rmtree(job.folder / "checkpoints")


DAMAGES = (cut_a_state_file, tear_the_record, damage_every_checkpoint, delete_the_checkpoints)


def end(job, phase, signals, moments):
    if phase != "start-up":
        job.wait_for("training_iteration: ")
    if phase == "publishing":
        job.process.send_signal(INT)
        # A Ctrl-C that follows at once counts as the same one.
        time.sleep(2.1 if signals == [INT] else 0)
        job.wait_for(
            lambda: (job.model / ".publishing").exists() or "Published iteration" in job.log
        )
    time.sleep(moments.uniform(0, LONGEST_WAIT_S[phase]))
    for number in signals:
        job.process.send_signal(number)
        time.sleep(moments.uniform(0, 0.5))
    code = job.process.wait(120)
    # A signal may come before the job listens, or after it has stopped listening.
    heard = {*signals, *([INT] if phase == "publishing" else [])}
    assert code in {code for number in heard for code in (128 + number, -number)}, job.log
    assert job.failure is None
    time.sleep(1)


@pytest.mark.timeout(3600)
def test_job_keeps_a_model_and_reaches_its_exact_budget_however_it_is_ended(tmp_path):
    moments = random.Random(int(os.environ.get("SOAK_SEED", 0)))
    options = {
        "stop": {"timesteps_total": BUDGET_STEPS},
        "config": {"lr": 0.01, "observation_filter": "MeanStdFilter"},
        "env_config": {"step_s": 0.0005},
        "settings": {
            "training.checkpoint_freq": CHECKPOINT_FREQ,
            "training.keep_checkpoints_num": 2,
        },
    }
    history = tmp_path / "ml/checkpoints/trial_000/metrics.jsonl"
    endings = ENDINGS * (STARTS // len(ENDINGS))
    moments.shuffle(endings)
    damages = itertools.cycle(DAMAGES)
    published = 0
    for start, (phase, signals) in enumerate(endings, 1):
        job = jobs.train_toy(tmp_path / "ml", **options)
        end(job, phase, signals, moments)
        trained = len(history.read_text().splitlines()) if history.exists() else 0
        saved = max(job.checkpoints, default=0)
        if phase != "start-up":
            assert trained - saved <= CHECKPOINT_FREQ
        if published or (job.model / "manifest.json").exists():
            assert load_policy(job.model).act([0, 0, 0]) in (0, 1)
            assert job.manifest["training_iteration"] >= published
            published = job.manifest["training_iteration"]
        if phase == "training" and KILL not in signals:
            assert published == trained
        damage = next(damages) if published and phase != "start-up" and start % 2 else None
        print(
            f"Start {start}: {' and '.join(number.name for number in signals)} during {phase}. "
            f"Trained {trained}, saved {saved}, published "
            f"{published}.{f' Then {damage.__name__}.' if damage else ''}"
        )
        if damage:
            damage(job)

    job = jobs.train_toy(tmp_path / "ml", **options).finish()
    assert (job.manifest["status"], job.manifest["timesteps_total"]) == ("completed", BUDGET_STEPS)
    assert job.column("timesteps_total") == list(range(100, BUDGET_STEPS + 1, 100))
    result = jobs.evaluate(job.model, "--env", f"{jobs.SCRIPTS}/toy_envs.py:Corridor")
    assert result["mean_reward"] == 10, json.dumps(result)
