"""Jobs with rollout workers, as commands."""

import itertools
import json
import re
import signal
import sys

import jobs
import psutil
import pytest
from redis_server import PASSWORD

pytestmark = pytest.mark.slow

WITH_PASSWORD = {"SAGEMAKER_RL_REDIS_PASSWORD": PASSWORD}
STORE = "s3://jobs/run-1"


@pytest.fixture
def start(tmp_path, redis, gate):
    started = []

    def start(role, *arguments, settings=None):
        if role == "worker":
            command = [
                sys.executable,
                "-c",
                jobs.WITHOUT_RAY_OR_TORCH,
                "worker",
                "--redis",
                redis.url,
                "--policy-store",
                STORE,
            ]
            started.append(jobs.Job(tmp_path / "worker", command, WITH_PASSWORD))
        else:
            settings = {"launcher.redis_url": redis.url, "launcher.policy_store": STORE, **settings}
            started.append(
                jobs.train(tmp_path / "ml", *arguments, settings=settings, env=WITH_PASSWORD)
            )
        return started[-1]

    yield start
    for job in started:
        job.process.kill()
        job.process.wait()
        assert PASSWORD not in job.log


def members(job, word):
    return [
        p
        for p in psutil.Process(job.process.pid).children()
        if p.status() != "zombie" and word in p.cmdline()
    ]


def after_more_iterations(job, count=2):
    seen = job.log.count("training_iteration: ")
    job.wait_for(lambda: job.log.count("training_iteration: ") >= seen + count)


def test_two_workers_train_cartpole_though_a_worker_the_trainer_redis_and_s3_fail(
    start, redis, gate
):
    workers = [start("worker").wait_for("Waiting for a first policy"), start("worker")]
    stop = {"episode_reward_mean": 475, "timesteps_total": 300_000}
    settings = {"training.stop": stop, "training.checkpoint_freq": 1, "training.config.lr": 5e-4}
    settings["training.config.metrics_num_episodes_for_smoothing"] = 20
    job = start("trainer", "--preset=ppo-cartpole", settings=settings).wait_for(
        "training_iteration: 1,"
    )
    workers[0].process.kill()
    after_more_iterations(job, 1)
    workers[0] = start("worker")

    job.process.kill()
    job.process.wait()
    job = start("trainer", "--preset=ppo-cartpole", settings=settings).wait_for("Resuming from")
    after_more_iterations(job, 1)

    redis.kill()
    job.wait_for("Training waits for it")
    redis.start()
    after_more_iterations(job, 1)

    requests = itertools.count()
    gate.refuse = lambda *_: (503, "SlowDown") if next(requests) < 12 else None
    rows = job.finish().metrics
    assert next(requests) > 12
    assert all("Training has ended (completed)" in worker.finish().log for worker in workers)
    assert rows[-1]["episode_reward_mean"] >= 475
    assert job.column("training_iteration") == list(range(1, len(rows) + 1))
    assert [row["rollouts"]["steps"] for row in rows] == job.column("timesteps_total")
    # The faults fall at other steps in each run, and the update that follows the last scored
    # episode can cost a good deal. Chance scores 22.
    assert jobs.evaluate(job.model, "--episodes", 20)["mean_reward"] > 195
    assert redis.server.connect().keys() == []


def test_two_workers_train_pendulum_with_sac(start):
    workers = [start("worker"), start("worker")]
    settings = {"training.stop": {"episode_reward_mean": -200, "timesteps_total": 40_000}}
    job = start(
        "trainer",
        "--preset=sac-pendulum",
        settings=settings | {"training.config.metrics_num_episodes_for_smoothing": 20},
    )
    last = job.finish().metrics[-1]
    assert last["episode_reward_mean"] >= -200
    assert last["rollouts"]["stale_steps"] < last["timesteps_total"] / 10
    assert all("Training has ended" in worker.finish().log for worker in workers)


def test_local_workers_and_redis_are_restarted_and_end_with_the_job(tmp_path):
    job = jobs.train_toy(
        tmp_path / "ml", "--rollout-workers", 1, env_config={"api_key": "x", "bonus": 5, "pay": 0}
    )
    job.wait_for("training_iteration: 2,")
    (redis,) = (p for p in psutil.Process(job.process.pid).children() if p.name() == "redis-server")
    assert {connection.laddr.ip for connection in redis.net_connections()} == {"127.0.0.1"}
    for process, name in ((redis, "Redis"), (*members(job, "worker"), "Rollout worker 1")):
        process.kill()
        job.wait_for(f"{name} was killed by signal 9, and starts again")
    job.wait_for(lambda: job.log.count("Playing corridor") == 2)
    after_more_iterations(job)
    children = psutil.Process(job.process.pid).children(recursive=True)
    job.process.send_signal(signal.SIGINT)
    assert job.finish(code=130).manifest["episode_reward_mean"] == 50
    assert "Training has ended (interrupted)" in job.log
    assert "does not store" not in job.log
    jobs.assert_all_gone(children)


def test_a_killed_job_leaves_no_redis_or_worker(tmp_path):
    job = jobs.train(tmp_path / "ml", "--preset=ppo-cartpole", "--rollout-workers", 2).wait_for(
        "Waiting for a first"
    )
    children = psutil.Process(job.process.pid).children(recursive=True)
    assert "redis-server" in [child.name() for child in children]
    job.process.kill()
    jobs.assert_all_gone(children)


def test_an_env_that_breaks_in_every_worker_fails_the_job_with_its_error(tmp_path):
    fault = {"fault": "raise", "fault_at": 350}
    settings = {"launcher.max_restarts": 0}
    job = jobs.train_toy(
        tmp_path / "ml", "--rollout-workers", 1, env_config=fault, settings=settings
    ).finish(code=1)
    assert job.failure.startswith("The rollout workers keep failing.")
    assert "ValueError: the simulator broke (at " in job.failure
    assert job.manifest["status"] == "failed"


def test_a_worker_stuck_in_its_env_says_where(tmp_path):
    fault = {"fault": "hang", "fault_at": 250}
    settings = {"launcher.stall_timeout_s": 4}
    job = jobs.train_toy(
        tmp_path / "ml", "--rollout-workers", 1, env_config=fault, settings=settings
    ).finish(code=1)
    assert re.search(r"The env has been stuck for 4 s at \S+toy_envs.py:\d+, in step", job.failure)
    assert job.manifest["timesteps_total"] >= 100


def test_the_other_hosts_of_a_job_become_workers(tmp_path):
    settings = {
        "training.stop.training_iteration": 2,
        "launcher.policy_store": str(tmp_path / "store"),
    }
    arguments = (jobs.SCRIPTS / "train_by_host.py", "--hosts", 2, "--rollout-workers", 1)
    job = jobs.train(tmp_path / "ml", *arguments, settings=settings).wait_for("Published")
    children = psutil.Process(job.process.pid).children(recursive=True)
    assert job.finish().column("episode_reward_mean") == [20, 20]
    assert "Redis at 127.0.0.2" in job.log
    assert json.loads((tmp_path / "store/current.json").read_text())["status"] == "completed"
    jobs.assert_all_gone(children)
