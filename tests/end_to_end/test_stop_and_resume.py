"""Signals, kills and restarts, on real jobs."""

import json
import os
import re
import signal
import time

import boto3
import jobs
import psutil
import pytest

pytestmark = pytest.mark.slow

SLOW_STEPS = {"step_s": 0.01}
TOOLKIT_HOOK = {"SAGEMAKER_TRAINING_MODULE": "sagemaker_rl.toolkit:train"}


def descendants(job):
    return psutil.Process(job.process.pid).children(recursive=True)


def assert_interrupted(job, code):
    processes = descendants(job)
    job.finish(code, timeout_s=60)
    assert (job.manifest["status"], job.failure) == ("interrupted", None)
    jobs.assert_all_gone(processes)


def test_ctrl_c_saves_then_the_job_resumes_spends_the_rest_and_stays_finished(tmp_path):
    folder = tmp_path / "ml"
    first = jobs.train_toy(folder, env_config=SLOW_STEPS).wait_for("training_iteration: 2,")
    assert "There is no stop rule" in first.log
    assert "Another job is writing to" in jobs.train_toy(folder).finish(code=1).log
    os.killpg(first.process.pid, signal.SIGINT)
    assert_interrupted(first, 130)
    reached = first.manifest["training_iteration"]
    assert reached >= 2
    assert first.checkpoints[-1] == first.metrics[-1]["training_iteration"] == reached

    # As after a spot interruption, only the checkpoints come back.
    (folder / "output/intermediate/metrics.jsonl").unlink()
    options = {"stop": {"timesteps_total": (reached + 2) * 100}, "config": {"lr": 0.01}}
    channel = ("--channel", f"checkpoint={jobs.FIXTURES / 'format_1/model'}")
    assert "did not begin from it" in jobs.train_toy(folder, *channel, **options).finish(1).failure
    second = jobs.train_toy(folder, **options).finish()
    assert f"Resuming from iteration {reached} " in second.log
    assert (
        "Changed since the checkpoint: rl.training.config.lr was 5e-05 and is now 0.01."
        in second.log
    )
    assert second.log.count("training_iteration: ") == 2
    assert second.column("timesteps_total") == list(range(100, (reached + 3) * 100, 100))
    assert second.column("time_total_s") == sorted(second.column("time_total_s"))
    assert second.manifest["status"] == "completed"

    third = jobs.train_toy(folder, **options).finish()
    assert "Training already finished" in third.log
    assert "training_iteration: " not in third.log
    assert third.manifest["training_iteration"] == len(third.metrics) == reached + 2

    wider = jobs.train_toy(folder, config={"model": {"fcnet_hiddens": [9]}}).finish(code=1)
    assert "holds a different network: fcnet_hiddens was [8] and is now [9]" in wider.failure
    assert wider.manifest == third.manifest


@pytest.mark.parametrize(
    "options",
    [
        pytest.param(
            {"env_config": {"step_s": 1, "slow_from": 201}, "config": {"num_workers": 1}},
            id="worker",
        ),
        pytest.param({"env_config": {"step_s": 999, "slow_from": 201}}, id="local env"),
        pytest.param(
            {
                "env_config": {"step_s": 999, "slow_from": 101},
                "config": {"gym_env_vectorize_mode": "async", "num_envs_per_env_runner": 2},
            },
            id="env processes",
        ),
    ],
)
def test_sigterm_in_the_middle_of_a_long_iteration_takes_a_new_checkpoint(tmp_path, options):
    job = jobs.train_toy(tmp_path / "ml", **options).wait_for("training_iteration: 2,")
    assert job.checkpoints == []
    os.killpg(job.process.pid, signal.SIGTERM)
    assert_interrupted(job, 143)
    assert job.manifest["timesteps_total"] == 200
    # Of a vector env, one copy's observation is kept at each step.
    is_vector = "gym_env_vectorize_mode" in options.get("config", {})
    assert f"validated on {101 if is_vector else 200} observations" in job.log


def test_sigterm_in_the_middle_of_a_long_update_keeps_its_steps(tmp_path):
    job = jobs.train_toy(tmp_path / "ml", config={"num_sgd_iter": 10**6}).wait_for(
        "Effective settings"
    )
    job.wait_for(lambda: (job.folder / "checkpoints/trial_000/metrics.jsonl").exists())
    time.sleep(8)
    job.process.terminate()
    assert_interrupted(job, 143)
    assert job.column("timesteps_total") == [job.manifest["timesteps_total"]] == [100]


def test_trial_that_cannot_be_interrupted_falls_back_to_its_last_checkpoint(tmp_path):
    options = {
        "env_config": {"fault": "freeze", "fault_at": 350},
        "settings": {"training.checkpoint_freq": 2},
    }
    job = jobs.train_toy(tmp_path / "ml", **options).wait_for("training_iteration: 3,")
    time.sleep(2)
    job.process.terminate()
    assert_interrupted(job, 143)
    assert "could not be interrupted in time" in job.log
    assert job.manifest["training_iteration"] == 2


def test_sigterm_before_training_exits_143_with_no_failure_file(tmp_path):
    job = jobs.train_toy(tmp_path / "ml").wait_for("Effective settings")
    time.sleep(1)
    processes = descendants(job)
    job.process.terminate()
    assert job.finish(143, timeout_s=60).failure is None
    jobs.assert_all_gone(processes)


def test_sigterm_reaches_the_script_under_the_toolkit_and_intermediate_output_is_uploaded(
    tmp_path, s3_endpoint
):
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="output", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    hyperparameters = {
        "sagemaker_s3_output": "s3://output/",
        "sagemaker_region": "us-west-2",
        "rl": {
            "launcher": {"saved_model": False},
            "training": {"env": "CartPole-v1", "config": {"monitor": True}},
        },
    }
    variables = {**TOOLKIT_HOOK, "S3_ENDPOINT_URL": s3_endpoint, "TRAINING_JOB_NAME": "job"}
    job = jobs.toolkit_train(
        tmp_path / "ml", jobs.SCRIPTS / "train_toy.py", hyperparameters, env=variables
    )

    def uploaded():
        keys = [item["Key"] for item in s3.list_objects_v2(Bucket="output").get("Contents", [])]
        return {key.removeprefix("job/output/intermediate/"): key for key in keys}

    job.wait_for(
        lambda: all(
            any(part in name for name in uploaded()) for part in ("metrics", "tfevents", ".mp4")
        )
    )
    job.process.terminate()
    assert_interrupted(job, 143)
    assert not (job.folder / "output/success").exists()
    folder = job.folder / "output/intermediate"
    in_s3 = {
        name: s3.get_object(Bucket="output", Key=key)["Body"].read()
        for name, key in uploaded().items()
    }
    assert in_s3 == {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


def test_sigkill_leaves_no_process_and_a_torn_checkpoint_is_skipped(tmp_path):
    # The iteration count would never ask for a checkpoint; the clock does.
    settings = {"training.checkpoint_freq": 100000, "launcher.checkpoint_interval_s": 0.5}
    options = {"env_config": SLOW_STEPS, "config": {"num_workers": 1}, "settings": settings}
    first = jobs.train_toy(tmp_path / "ml", **options).wait_for("training_iteration: 3,")
    processes = descendants(first)
    first.process.kill()
    jobs.assert_all_gone(processes)
    *_, whole, torn = sorted(first.folder.glob("checkpoints/*/checkpoint_*/checkpoint.json"))
    (torn.parent / "learner_group/learner/state.pkl").write_bytes(b"partly synced")
    (whole.parent / "algorithm_state.pkl.sagemaker-uploading").touch()
    start = json.loads(whole.read_text())["metrics"]["training_iteration"]

    second = jobs.train_toy(
        tmp_path / "ml", stop={"training_iteration": start + 2}, settings=settings
    ).finish()
    assert (
        f"Skipped the incomplete checkpoint {torn.parent}: 'learner_group/learner/state.pkl'"
        in second.log
    )
    assert f"Resuming from iteration {start} " in second.log
    assert second.column("training_iteration") == list(range(1, start + 3))


def test_a_killed_search_resumes_without_repeating_a_trial(tmp_path):
    settings = {
        "training.search_alg": "optuna",
        "training.num_samples": 3,
        "training.max_concurrent_trials": 1,
        "training.config.seed": 0,
        "training.config.lr": {"loguniform": [1e-5, 1e-2]},
    }

    def start():
        return jobs.train_toy(tmp_path / "ml", stop={"training_iteration": 2}, settings=settings)

    first = start().wait_for("Trial 1: rl.training.config.lr")
    first.process.kill()
    first.process.wait()
    second = start().finish()
    assert "Trial 0: Training already finished" in second.log
    assert "trial 0, training_iteration" not in second.log
    rates = dict(re.findall(r"Trial (\d): rl.training.config.lr = (.+)", second.log))
    assert len(set(rates.values())) == 3
    assert f"Trial 0: rl.training.config.lr = {rates['0']}" in first.log
    assert second.column("trial") == [0, 0, 1, 1, 2, 2]
    assert second.params["lr"] == float(rates[str(second.manifest["trial"])])


def test_sweep_resumes_with_the_same_draws(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "from ray import tune\n"
        "from train_toy import Launcher\n"
        "class Sweep(Launcher):\n"
        "    def get_experiment_config(self):\n"
        "        experiment = super().get_experiment_config()\n"
        "        experiment['training'].update(num_samples=2, stop={'training_iteration': 12})\n"
        "        experiment['training']['config'].update(lr=tune.uniform(0, 0.01), "
        "env_config={'step_s': 0.01})\n"
        "        return experiment\n"
        "Sweep.train_main()\n"
    )
    start = lambda: jobs.train(tmp_path / "ml", script, env={"PYTHONPATH": str(jobs.SCRIPTS)})  # noqa: E731
    first = (
        start()
        .wait_for("trial 0, training_iteration: 1,")
        .wait_for("trial 1, training_iteration: 1,")
    )
    first.process.terminate()
    assert_interrupted(first, 143)
    second = start().finish()
    assert all(f"Trial {trial}: Resuming from iteration" in second.log for trial in (0, 1))
    assert "Changed since" not in second.log
    rows = sorted((row["trial"], row["training_iteration"]) for row in second.metrics)
    assert rows == [(trial, iteration) for trial in (0, 1) for iteration in range(1, 13)]


def test_stop_function_ends_the_job_for_good(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "from train_toy import Launcher\n"
        "class Stops(Launcher):\n"
        "    def get_experiment_config(self):\n"
        "        experiment = super().get_experiment_config()\n"
        "        experiment['training']['stop'] = lambda trial_id, result: "
        "result['episodes_total'] >= 30\n"
        "        return experiment\n"
        "Stops.train_main()\n"
    )
    for _ in range(2):
        job = jobs.train(tmp_path / "ml", script, env={"PYTHONPATH": str(jobs.SCRIPTS)}).finish()
        assert job.manifest["training_iteration"] == len(job.metrics) == 3
    assert "Training already finished" in job.log
