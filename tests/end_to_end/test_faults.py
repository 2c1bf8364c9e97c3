"""Faults injected into real jobs. The watchdog's own rules are in `test_watchdog.py`."""

import os

import jobs
import psutil
import pytest

pytestmark = pytest.mark.slow

ENVS = jobs.SCRIPTS / "toy_envs.py"
FOUR_ITERATIONS = {"timesteps_total": 400}


def line_of(comment):
    lines = ENVS.read_text().splitlines()
    return next(
        f"{ENVS}:{number}"
        for number, line in enumerate(lines, 1)
        if line.endswith(f"# line of the {comment}")
    )


def faulty_job(
    tmp_path,
    fault,
    workers,
    once=False,
    at=250,
    restarts=0,
    stop=FOUR_ITERATIONS,
    config=None,
    env_config=None,
    **settings,
):
    env_config = {
        **(env_config or {}),
        "fault": fault,
        "fault_at": at,
        "marker": str(tmp_path / "marker") if once else None,
    }
    settings = {"launcher.max_restarts": restarts, "launcher.stall_timeout_s": 600, **settings}
    config = {"num_workers": workers, **(config or {})}
    return jobs.train_toy(
        tmp_path / "ml", stop=stop, env_config=env_config, config=config, settings=settings
    )


def test_exception_in_a_remote_env_restarts_then_fails_with_the_users_line_and_publishes(tmp_path):
    job = faulty_job(tmp_path, "raise", workers=1, at=150, restarts=1).finish(code=1)
    assert job.failure.startswith(
        f"ValueError: the simulator broke (at {line_of('exception')}, in step)"
    )
    assert "Training restarts from the checkpoint of iteration 1 (restart 1 of 1)." in job.log
    assert "Training was restarted 1 time(s)" in job.failure
    assert (job.manifest["status"], job.manifest["timesteps_total"]) == ("failed", 200)
    assert job.column("timesteps_total") == [100, 200]


@pytest.mark.parametrize(
    ("fault", "workers", "env_config"),
    [
        ("hang", 0, {}),
        # The 50 steps before the freeze outlast the timeout, and are no stall.
        ("freeze", 1, {"step_s": 0.16, "slow_from": 201}),
    ],
)
def test_stall_dumps_the_stacks_and_names_the_users_line(tmp_path, fault, workers, env_config):
    settings = {"launcher.stall_timeout_s": 6}
    job = faulty_job(tmp_path, fault, workers, env_config=env_config, **settings).finish(code=1)
    who = "worker 1" if workers else "trainer"
    assert job.failure.startswith(f"Training stalled: no env step for 6 s. The {who} (pid ")
    assert f"is stuck at {line_of(fault)}, in step" in job.failure[:1024]
    assert "Stack of the trainer" in job.failure
    assert (job.manifest["status"], job.manifest["timesteps_total"]) == ("failed", 200)


def test_stall_in_an_envs_own_process_names_the_users_line_and_leaves_no_process(tmp_path):
    config = {"gym_env_vectorize_mode": "async", "num_envs_per_env_runner": 2}
    job = faulty_job(tmp_path, "hang", 0, at=125, config=config, **{"launcher.stall_timeout_s": 6})
    job.wait_for("training_iteration: 2,")
    processes = psutil.Process(job.process.pid).children(recursive=True)
    job.finish(code=1)
    assert f"is stuck at {line_of('hang')}, in step" in job.failure[:1024]
    assert (job.manifest["status"], job.manifest["timesteps_total"]) == ("failed", 200)
    jobs.assert_all_gone(processes)


def test_non_finite_value_from_a_remote_env_is_named_and_training_restarts(tmp_path):
    settings = {"training.checkpoint_freq": 1}
    job = faulty_job(tmp_path, "inf_reward", workers=1, once=True, restarts=2, **settings).finish()
    assert "The env returned a reward of infinity at step 10 of an episode" in job.log
    assert "restarts from the checkpoint of iteration 2 (restart 1 of 2)" in job.log
    assert job.column("timesteps_total") == [100, 200, 300, 400]
    assert job.manifest["status"] == "completed"


@pytest.mark.parametrize("run", ["PPO", "APPO"])
def test_non_finite_loss_is_named_and_never_checkpointed(tmp_path, run):
    config = {"min_iter_time_s": 0, "vf_clip_param": 1e30} | (
        {"sgd_minibatch_size": None} if run == "APPO" else {}
    )
    settings = {
        "training.checkpoint_freq": 1,
        "training.run": run,
        "training.config.env_config.bonus": 0,
    }
    stop = {"timesteps_total": 10**6}
    job = faulty_job(tmp_path, "huge_reward", 0, stop=stop, config=config, **settings).finish(
        code=1
    )
    assert job.failure.startswith(
        "The learner's total_loss for the policy 'default_policy' became "
    )
    assert job.manifest["status"] == "failed"
    if run == "PPO":
        assert "at step 300." in job.failure
        assert job.checkpoints == [1, 2]


def test_killed_worker_is_simply_replaced(tmp_path):
    job = faulty_job(tmp_path, "die", workers=1, once=True, stop={"training_iteration": 4}).finish()
    assert (tmp_path / "marker").exists()
    assert job.column("timesteps_total") == [100, 200, 300, 400]
    assert "restarts from" not in job.log


def test_killed_trainer_restarts_from_its_checkpoint(tmp_path):
    job = faulty_job(
        tmp_path, "die", workers=0, once=True, restarts=1, **{"training.checkpoint_freq": 1}
    ).finish()
    assert "The trainer's process died." in job.log
    assert job.column("timesteps_total") == [100, 200, 300, 400]


def test_endless_episodes_get_a_warning_and_no_reward(tmp_path):
    job = jobs.train_toy(
        tmp_path / "ml", config={"batch_mode": "complete_episodes"}, env_config={"length": -1}
    )
    job.wait_for("set `rl.training.config.horizon`").process.terminate()
    job.finish(143)
    assert "episode_reward_mean: " not in job.log
    assert job.manifest["episode_reward_mean"] is None


def run_variant(tmp_path, body, **settings):
    script = tmp_path / "train.py"
    script.write_text(f"import time\nfrom train_toy import *\n{body}\nVariant.train_main()\n")
    settings = {"launcher.max_restarts": 0, "training.stop.training_iteration": 2, **settings}
    return jobs.train(
        tmp_path / "ml", script, settings=settings, env={"PYTHONPATH": str(jobs.SCRIPTS)}
    ), script


@pytest.mark.parametrize(
    ("hangs_if", "deadline_s", "message"),
    [
        ("True", 2, "Making the env took more than 2 s"),
        ("config.worker_index", 40, "Start-up stalled: training had not begun for 40 s"),
    ],
)
def test_start_up_has_its_own_deadline(tmp_path, hangs_if, deadline_s, message):
    body = (
        "class Variant(Launcher):\n"
        "    def register_env_creator(self):\n"
        f"        register_env('corridor', lambda config: time.sleep(9999) if {hangs_if} else "
        "Corridor(config))"
    )
    settings = {"launcher.startup_timeout_s": deadline_s, "training.config.num_workers": 1}
    job, script = run_variant(tmp_path, body, **settings)
    assert job.finish(code=1).failure.startswith(message)
    assert f"{script}:5" in job.failure[:1024]


def test_trial_never_waits_for_resources_for_ever(tmp_path):
    body = (
        "class Variant(Launcher):\n"
        "    def ray_init_config(self):\n"
        "        return super().ray_init_config() | {'num_cpus': 0}"
    )
    job, _ = run_variant(tmp_path, body)
    assert "It needs {'CPU': 1.0}, and Ray has {}" in job.finish(code=1).failure


def test_full_object_store_is_named(tmp_path):
    body = (
        "import numpy, ray\n"
        "class Hoarder(Corridor):\n"
        "    def step(self, action):\n"
        "        if self.steps == 150:\n"
        "            ray.put(numpy.ones(2**28, 'uint8'))\n"
        "        return super().step(action)\n"
        "class Variant(Launcher):\n"
        "    def register_env_creator(self):\n"
        "        register_env('corridor', Hoarder)\n"
        "    def ray_init_config(self):\n"
        "        no_room_to_spill = {'local_fs_capacity_threshold': 0.0001}\n"
        "        return super().ray_init_config() | {'object_store_memory': 10**8, "
        "'_system_config': no_room_to_spill}"
    )
    job, _ = run_variant(tmp_path, body)
    assert job.finish(code=1).failure.startswith("Ray's object store is full")


def test_full_disk_fails_clearly_and_the_last_good_checkpoint_is_published(tmp_path):
    (tmp_path / "ml/checkpoints").mkdir(parents=True)
    prefix = jobs.with_mount(tmp_path / "ml/checkpoints", "size=1m")
    job = jobs.train_toy(
        tmp_path / "ml", settings={"training.checkpoint_freq": 1}, prefix=prefix
    ).finish(code=1)
    assert job.failure.startswith("The disk is full.")
    assert "restarts from" not in job.log
    assert job.manifest["status"] == "failed"
    assert job.manifest["training_iteration"] >= 1


def test_one_cpu_and_a_small_dev_shm_still_train(tmp_path):
    prefix = [
        *jobs.with_mount("/dev/shm", "size=64m"),
        "taskset",
        "--cpu-list",
        min(os.sched_getaffinity(0)),
    ]
    job = jobs.train_toy(
        tmp_path / "ml", stop={"training_iteration": 2}, config={"num_workers": 8}, prefix=prefix
    )
    assert "down from 8 to 1 workers: this host has 1 CPU(s)" in job.finish().log
    assert job.manifest["timesteps_total"] == 200
