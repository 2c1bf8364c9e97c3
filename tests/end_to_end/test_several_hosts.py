"""Real Ray nodes, each on its own loopback address and with its own folder."""

import json
import sys

import boto3
import jobs
import psutil
import pytest

from sagemaker_rl.job.context import Job
from sagemaker_rl.sage_cluster_communicator import SageClusterCommunicator

slow = pytest.mark.slow
ADDRESSES = {"algo-1": "127.0.0.2", "algo-2": "127.0.0.3"}
TWO_WORKERS = {"num_workers": 2, "env_config": {"step_s": 0.01}}


@pytest.fixture
def host(tmp_path):
    """Starts one host of a job of two."""
    port = str(jobs.free_port())
    started = []

    def start(
        name, hosts=tuple(ADDRESSES), stop=None, deadline_s=300, hyperparameters=None, **variables
    ):
        launcher = {"saved_model": False, "startup_timeout_s": deadline_s, "max_restarts": 0}
        settings = {
            "rl": {"launcher": launcher, "training": {"stop": stop or {}, "config": TWO_WORKERS}}
        }
        folder = tmp_path / f"host-{len(started)}"
        own = {
            "SAGEMAKER_BASE_DIR": str(folder),
            "SM_HOSTS": json.dumps(hosts),
            "SM_CURRENT_HOST": name,
            "SM_NUM_CPUS": "1",
            "SM_HPS": json.dumps(settings | (hyperparameters or {})),
            "SAGEMAKER_RL_HOST_ADDRESSES": json.dumps(ADDRESSES),
            "SAGEMAKER_RL_RAY_PORT": port,
        }
        started.append(
            jobs.Job(folder, [sys.executable, "-u", jobs.SCRIPTS / "train_toy.py"], own | variables)
        )
        return started[-1]

    yield start
    for job in started:
        job.process.kill()
        job.process.wait()


def raylets(base):
    return [
        process.info
        for process in psutil.process_iter(["name", "cmdline", "environ"])
        if process.info["name"] == "raylet"
        and (process.info["environ"] or {}).get("SAGEMAKER_BASE_DIR", "").startswith(str(base))
    ]


def socket_folders(base):
    return {
        argument.rpartition("/")[0]
        for raylet in raylets(base)
        for argument in raylet["cmdline"]
        if argument.startswith("--raylet_socket_name=")
    }


@pytest.mark.slow
def test_local_mode_samples_on_the_second_host_and_leaves_nothing_behind(tmp_path):
    settings = {"training.stop.training_iteration": 1, "training.config.num_workers": 1}
    job = jobs.train(
        tmp_path / "ml", jobs.SCRIPTS / "train_by_host.py", "--hosts", 2, settings=settings
    )
    job.wait_for("Published")
    children = psutil.Process(job.process.pid).children(recursive=True)
    assert job.finish().column("episode_reward_mean") == [20]
    assert not list((job.folder / "hosts/algo-2/model").iterdir())
    jobs.assert_all_gone(children)


@slow
def test_late_head_makes_the_token_and_the_worker_outlasts_publishing(host):
    worker = host("algo-2").wait_for("Waiting for the head, algo-1")
    head = host("algo-1", stop={"training_iteration": 2})
    worker.wait_for("has joined the head")
    ((mode, token),) = {
        (variables["RAY_AUTH_MODE"], variables["RAY_AUTH_TOKEN"])
        for variables in (raylet["environ"] for raylet in raylets(head.folder.parent))
    }
    assert (mode, len(token)) == ("token", 64)
    worker.finish()
    assert head.manifest["timesteps_total"] == 200
    head.finish()
    written = [path for path in head.folder.parent.rglob("*") if path.is_file()]
    assert not [path for path in written if token.encode() in path.read_bytes()]


@slow
def test_hosts_of_rollout_workers_need_no_password_from_the_user(host, tmp_path):
    workers = {
        "rl.launcher.rollout_workers": 1,
        "rl.launcher.policy_store": str(tmp_path / "store"),
    }
    head, worker = (
        host(name, stop={"training_iteration": 1}, hyperparameters=workers | {"level": "hard"})
        for name in ADDRESSES
    )
    assert head.finish().metrics[0]["rollouts"]["workers"] == 1
    worker.finish()
    task = json.loads((tmp_path / "store/current.json").read_text())["task"]
    assert task["hyperparameters"]["level"] == "hard"


@slow
def test_dead_worker_host_does_not_end_training_but_a_dead_head_ends_the_worker(host):
    hosts = ("algo-1", "algo-2", "algo-3")
    token = {
        "RAY_AUTH_TOKEN": "shared",
        "SAGEMAKER_RL_HOST_ADDRESSES": json.dumps(ADDRESSES | {"algo-3": "127.0.0.4"}),
    }
    head, doomed, survivor = (host(name, hosts, **token) for name in hosts)
    head.wait_for("training_iteration: 2,", timeout_s=300)
    # In one folder, nodes would race for a name.
    assert len(socket_folders(head.folder.parent)) == 3
    doomed.process.kill()
    head.wait_for("Lost the host primary:algo-2")
    reached = len(head.metrics)
    head.wait_for(f"training_iteration: {reached + 6},")
    assert head.column("training_iteration")[: reached + 5] == list(range(1, reached + 6))
    head.process.kill()
    assert survivor.finish(code=1, timeout_s=90).failure.startswith("The head at 127.0.0.2 died")


@slow
def test_wrong_token_is_refused_and_the_missing_host_is_named(host):
    head = host("algo-1", deadline_s=30, RAY_AUTH_TOKEN="right-token")
    worker = host("algo-2", RAY_AUTH_TOKEN="wrong-token")
    assert worker.finish(code=1).failure.startswith(
        "The head at 127.0.0.2 refused this host's token."
    )
    assert head.finish(code=1).failure.startswith(
        "The host primary:algo-2 did not join within 30 s."
    )
    assert "-token" not in head.log + worker.log


@slow
@pytest.mark.parametrize("has_token", [True, False], ids=["secrets-manager", "no-token"])
def test_two_jobs_meet_over_s3_despite_a_stale_signal(host, s3_endpoint, has_token):
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="meet", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    stale = json.dumps({"IP": "127.0.0.9", "HOST_NAME": "primary:algo-1"})
    s3.put_object(Bucket="meet", Key="run/dist-ray/config/MASTER_IP.json", Body=stale)
    boto3.client("secretsmanager").create_secret(Name="ray", SecretString="kept-secret")
    place = {"s3_bucket": "meet", "s3_prefix": "run"}
    stop = {"training_iteration": 1}
    secondary = host(
        "algo-1",
        ["algo-1"],
        hyperparameters=place | {"rl_cluster_type": "secondary"},
        RAY_AUTH_TOKEN="kept-secret" if has_token else "",
        SAGEMAKER_RL_HOST_ADDRESSES=json.dumps({"algo-1": "127.0.0.3"}),
    ).wait_for("Waiting for the head")
    two_jobs = place | {"rl_num_instances_secondary": 1}
    variables = {"SAGEMAKER_RL_TOKEN_SECRET": "ray"} if has_token else {}
    primary = host("algo-1", ["algo-1"], stop, hyperparameters=two_jobs, **variables)
    assert "secondary:algo-1 has joined the head at 127.0.0.2" in secondary.finish().log
    assert primary.finish().manifest["timesteps_total"] == 100
    assert "Scaled" not in primary.log


def test_communicator(s3_endpoint, tmp_path):
    communicator = SageClusterCommunicator()
    communicator.s3_bucket = "meet"
    communicator.get_client().create_bucket(
        Bucket="meet", CreateBucketConfiguration={"LocationConstraint": "us-west-2"}
    )
    with pytest.raises(TimeoutError, match="ready"):
        communicator.wait_for_signals(["ready"], timeout=0)
    communicator.write_host_config("10.0.0.1", "primary:algo-1")
    communicator.wait_for_signals(["CONFIG_DONE"], timeout=0)
    assert communicator.get_master_config() == ("10.0.0.1", "primary:algo-1")
    assert not communicator.download_file("copy", str(tmp_path / "copy"))
    communicator.upload_file("copy", __file__)
    assert communicator.download_file("copy", str(tmp_path / "copy"))
    assert "test_communicator" in (tmp_path / "copy").read_text()


@pytest.mark.parametrize(
    ("second_type", "head"), [("ml.g5.xlarge", "algo-2"), ("ml.m5.large", "algo-1")]
)
def test_head_is_in_the_gpu_group(tmp_path, second_type, head):
    groups = [
        {
            "instance_group_name": "learn",
            "instance_type": second_type,
            "hosts": ["algo-3", "algo-2"],
        },
        {"instance_group_name": "sample", "instance_type": "ml.c5.xlarge", "hosts": ["algo-1"]},
    ]
    resources = {
        "current_host": "algo-1",
        "hosts": ["algo-1", "algo-2", "algo-3"],
        "instance_groups": groups,
    }
    job = Job.from_variables(
        {"SAGEMAKER_BASE_DIR": str(tmp_path), "SM_RESOURCE_CONFIG": json.dumps(resources)}
    )
    assert job.head_host == head
