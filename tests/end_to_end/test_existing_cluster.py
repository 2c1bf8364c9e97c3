"""Jobs on a cluster of real Ray nodes that they did not start."""

import json
import os
import shutil
import signal
import sys
import zipfile
from pathlib import Path

import boto3
import jobs
import pytest
import yaml

from sagemaker_rl.cluster import find_existing, shipping, startup
from sagemaker_rl.compat import activation
from sagemaker_rl.config.hyperparameters import parse_assignment
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.context import Job
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.training.prepare.experiment_dict import make_plan

slow = pytest.mark.slow
TOKEN = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "the-clusters-own"}
NODE_VARIABLES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    "RAY_enable_worker_prestart": "false",
    "RAY_enable_metrics_collection": "false",
    "RAY_health_check_period_ms": "500",
}
SUBMITTED = "RAY_JOB_CONFIG_JSON_ENV_VAR"
SIBLING = """
import os
import sagemaker_rl
from toy_envs import Corridor

def make(config):
    if config.worker_index:
        import ray.rllib.agents  # Only the start-up hook makes this 2019 module importable.
        assert "_ray_pkg_" in sagemaker_rl.__file__ and "_ray_pkg_" in __file__
        assert "rl.launcher.model_uri" in os.environ["SM_HPS"] and os.environ["FROM_SUBMISSION"]
    return Corridor({"pay": 0, "bonus": int(os.environ.get("NODE_BONUS", 0)), "step_s": 0.01})
"""
SCRIPT = """
import sibling
from train_toy import Launcher, register_env

class PaysByNode(Launcher):
    def register_env_creator(self):
        register_env("corridor", sibling.make)

PaysByNode.train_main()
"""


class Cluster:
    """Its head has no CPUs, as is usual under KubeRay.

    Episodes on another node earn 10 times its `bonus`.
    """

    def __init__(self, folder):
        port = jobs.free_port()
        self.folder = folder
        self.address = f"127.0.0.2:{port}"
        self.nodes = []
        self.variables = TOKEN | {"RAY_ADDRESS": self.address}
        self.head = self._start("--head", f"--port={port}", "--num-cpus=0", bonus=0)

    def add_node(self, bonus):
        return self._start(f"--address={self.address}", "--num-cpus=1", bonus=bonus)

    def _start(self, *options, bonus):
        ip = f"127.0.0.{len(self.nodes) + 2}"
        command = [
            sys.executable,
            "-P",
            jobs.SCRIPTS / "ray_node.py",
            f"--node-ip-address={ip}",
            *options,
        ]
        variables = TOKEN | NODE_VARIABLES | {"NODE_BONUS": str(bonus)}
        self.nodes.append(jobs.Job(self.folder / ip, command, variables, cwd=self.folder))
        return self.nodes[-1].wait_for("The node is up.")

    def python(self, folder, code, **variables):
        own = self.variables | {"SAGEMAKER_BASE_DIR": str(folder)} | variables
        return jobs.Job(folder, [sys.executable, "-u", "-c", code], own, cwd=folder.parent)


@pytest.fixture
def cluster(tmp_path_factory):
    cluster = Cluster(tmp_path_factory.mktemp("cluster"))
    yield cluster
    for node in cluster.nodes:
        node.process.kill()
        node.process.wait()


@slow
def test_job_ships_its_code_outlives_a_node_and_resumes_from_s3(cluster, s3_endpoint, tmp_path):
    boto3.client("s3").create_bucket(
        Bucket="jobs", CreateBucketConfiguration={"LocationConstraint": "us-west-2"}
    )
    _ = cluster.add_node(bonus=1)
    doomed = cluster.add_node(bonus=3)
    code = tmp_path / "code"
    code.mkdir()
    (code / "train.py").write_text(SCRIPT)
    (code / "sibling.py").write_text(SIBLING)
    for name in ("train_toy.py", "toy_envs.py"):
        shutil.copy(jobs.SCRIPTS / name, code)
    # As `ray job submit` leaves it. Ray refuses a second working folder or PYTHONPATH from the
    # script.
    submitted = {
        "working_dir": "gcs://_ray_pkg_0.zip",
        "env_vars": {"FROM_SUBMISSION": "1", "PYTHONPATH": "/opt/lib"},
    }
    options = {
        "env": cluster.variables | {SUBMITTED: json.dumps({"runtime_env": submitted})},
        "cwd": code,
    }
    settings = {
        "launcher": {"checkpoint_uri": "s3://jobs/run", "max_restarts": 0},
        "launcher.model_uri": "s3://jobs/run",
        "training.config": {"num_workers": 3, "metrics_num_episodes_for_smoothing": 1},
    }

    first = jobs.train(tmp_path / "first", "train.py", settings=settings, **options)
    first.wait_for("training_iteration: 2,", timeout_s=300)
    assert "from 3 to 2 workers: the cluster has room for 2" in first.log
    assert first.column("episode_reward_mean")[0] == 20
    doomed.process.kill()
    first.wait_for("Lost the node").wait_for("from 3 to 1 workers")
    first.wait_for(f"training_iteration: {len(first.metrics) + 2},")
    first.process.send_signal(signal.SIGTERM)
    reached = first.finish(code=143).manifest["training_iteration"]
    assert first.column("episode_reward_mean")[-1] == 10

    settings |= {
        "training.stop.training_iteration": reached + 1,
        "training.config": {"num_workers": 0},
    }
    second = jobs.train(tmp_path / "second", "train.py", settings=settings, **options).finish()
    assert f"Resuming from iteration {reached} " in second.log
    assert second.metrics[:-1] == first.metrics
    assert load_model("s3://jobs/run/model.tar.gz").manifest.training_iteration == reached + 1
    assert TOKEN["RAY_AUTH_TOKEN"] not in first.log + second.log
    alive = "import ray; ray.init(); print('alive:', sum(node['Alive'] for node in ray.nodes()))"
    assert "alive: 2" in cluster.python(tmp_path / "after", alive).finish().log


@slow
def test_a_plain_tune_script_fits_the_cluster_and_ends_on_a_reward_of_nan(cluster, tmp_path):
    cluster.add_node(bonus=0)
    (code := tmp_path / "code").mkdir()
    script = shutil.copy(jobs.SCRIPTS / "dial_2019.py", code)
    variables = TOKEN | {"HEAD": cluster.address}
    settings = {"launcher.max_restarts": 0}
    job = jobs.train(tmp_path / "ml", script, settings=settings, env=variables).finish(1)
    assert "from 60 to 1 workers: the cluster has room for 1" in job.log
    assert "reward of NaN" in job.failure
    assert (job.manifest["algorithm"], job.manifest["status"]) == ("DDPG", "failed")


@slow
def test_job_that_cannot_attach_says_why(cluster, tmp_path):
    launch = "from sagemaker_rl.ray_launcher import SageMakerRayLauncher as L; L.train_main()"
    elsewhere = f"import ray; ray._private.services.find_node_ids = set; {launch}"
    nowhere = f"127.0.0.2:{jobs.free_port()}"
    started = {
        f"The token for the cluster at {cluster.address} is missing or wrong": (
            launch,
            {"RAY_AUTH_TOKEN": "other"},
        ),
        f"Nothing answers at {nowhere}": (launch, {"RAY_ADDRESS": nowhere}),
        f"This machine is not a node of the cluster at {cluster.address}": (elsewhere, {}),
        "RAY_ADDRESS names an existing cluster, but this job has several": (
            launch,
            {"SM_HOSTS": '["algo-1", "b"]'},
        ),
    }
    running = [
        cluster.python(tmp_path / f"ml-{n}", code, **own)
        for n, (code, own) in enumerate(started.values())
    ]
    for cause, job in zip(started, running, strict=True):
        assert job.finish(code=1, timeout_s=60).failure.startswith(cause)


@slow
@pytest.mark.parametrize("version", [1, 2])
def test_room_is_counted_once_the_autoscalers_nodes_have_come(cluster, tmp_path, version):
    """The test plays the autoscaler, with Ray's own types for its reports."""
    code = f"""
import dataclasses, json, threading, ray
from ray.autoscaler._private.autoscaler import AutoscalerSummary
from ray.core.generated.autoscaler_pb2 import AutoscalingState, PendingInstance
from ray.experimental import internal_kv
from sagemaker_rl.cluster import capacity

def report(pending):
    if {version} == 1:
        summary = dict.fromkeys(field.name for field in dataclasses.fields(AutoscalerSummary))
        summary["pending_nodes"] = [("127.0.0.3", "samplers", "starting")] * pending
        status = {{"autoscaler_report": dataclasses.asdict(AutoscalerSummary(**summary))}}
        key = ray._private.ray_constants.DEBUG_AUTOSCALING_STATUS
        internal_kv._internal_kv_put(key, json.dumps(status))
    else:
        instances = [PendingInstance()] * pending
        state = AutoscalingState(autoscaler_state_version=2 - pending, pending_instances=instances)
        client = internal_kv.internal_kv_get_gcs_client()
        client.report_autoscaling_state(state.SerializeToString(), 5)

def report_once_grown():
    while not ray.cluster_resources().get("CPU"):
        threading.Event().wait(0.2)
    report(0)

ray.init()
report(1)
threading.Thread(target=report_once_grown).start()
capacity._SETTLE_S, capacity._AUTOSCALER_REACTS_S = 0, 2
print("room:", capacity.room_for(2, {{"CPU": 1}}, [{{"node:127.0.0.2": 0.1}}], 100, lambda: False))
print("states:", {{group["state"] for group in ray.util.placement_group_table().values()}})
"""
    job = cluster.python(tmp_path / "ml", code).wait_for("Waiting for the nodes")
    cluster.add_node(bonus=0)
    assert "room: 1\nstates: {'REMOVED'}" in job.finish(timeout_s=60).log


@pytest.mark.parametrize(
    ("address", "advice"),
    [
        (
            "ray://head:10001",
            "ray job submit --address http://head:8265 --working-dir . -- sagemaker-rl train a.py",
        ),
        (
            "https://head:443",
            "ray job submit --address https://head:443 --working-dir . -- sagemaker-rl train a.py",
        ),
        ("head", "must be `auto` or `host:port`"),
    ],
)
def test_other_addresses_are_refused(address, advice):
    with pytest.raises(UserError, match=advice):
        find_existing.checked_address(address, "a.py")


@pytest.mark.parametrize(("given", "address"), [("local", None), ("", None), ("auto", "auto")])
def test_local_means_no_cluster(tmp_path, given, address):
    assert (
        Job.from_variables({"SAGEMAKER_BASE_DIR": str(tmp_path), "RAY_ADDRESS": given}).ray_address
        == address
    )


@pytest.fixture
def ship(tmp_path, monkeypatch):
    """Writes the files, ships the folder `code`, and returns the runtime env and the archive's
    names.
    """
    monkeypatch.setattr(startup, "scratch_dir", lambda: tmp_path)

    def ship(contents, submitted=None):
        for name, content in contents.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content)
        monkeypatch.setenv(SUBMITTED, json.dumps({"runtime_env": submitted}))
        monkeypatch.setattr(
            sys, "path", [str(tmp_path / "code"), str(tmp_path / "code/lib"), *sys.path]
        )
        job = Job.from_variables({"SAGEMAKER_BASE_DIR": str(tmp_path / "code/out")})
        shipping.ship(job, tmp_path / "code", Path(activation.STARTUP_DIR))
        runtime_env = json.loads(os.environ[SUBMITTED])["runtime_env"]
        with zipfile.ZipFile(runtime_env["working_dir"]) as archive:
            return runtime_env, set(archive.namelist())

    return ship


def test_only_code_and_no_credentials_are_shipped(ship):
    code = ["train.py", "lib/helper.py", "maps/town.txt"]
    others = [
        "runs/1/x",
        "out/model/x",
        "old/output/intermediate/x",
        "old/checkpoints/x",
        "env/pyvenv.cfg",
        "env/x.py",
    ]
    others += [
        ".git/HEAD",
        ".env",
        "big.bin",
        "a.log",
        "sagemaker_rl/from_2019.py",
        "__pycache__/train.pyc",
    ]
    ignoring = {"code/.rayignore": "*.bin", "code/.gitignore": "*.log"}
    runtime_env, names = ship({f"code/{name}": "" for name in code + others} | ignoring)
    assert {name for name in names if not (jobs.ROOT / name).is_file()} == set(code)
    assert "sagemaker_rl/compat/startup/sitecustomize.py" in names
    assert runtime_env["env_vars"]["PYTHONPATH"] == "sagemaker_rl/compat/startup:.:lib"
    assert not [
        name
        for name in runtime_env["env_vars"]
        if name.startswith(("AWS_", "RAY_AUTH")) or "MARK" in name
    ]


def test_submitted_folder_stays_the_workers_working_folder(ship, tmp_path, monkeypatch):
    (tmp_path / "sent").mkdir()
    monkeypatch.chdir(tmp_path / "sent")
    submitted = {
        "working_dir": "gcs://_ray_pkg_0.zip",
        "pip": ["x"],
        "env_vars": {"PYTHONPATH": "/opt/lib"},
    }
    runtime_env, names = ship({"sent/town.txt": "", "code/train.py": ""}, submitted)
    assert {"town.txt", "_folder_1/train.py"} <= names
    assert runtime_env["env_vars"]["PYTHONPATH"].startswith(
        "sagemaker_rl/compat/startup:_folder_1:"
    )
    assert runtime_env["env_vars"]["PYTHONPATH"].endswith(":/opt/lib")
    assert runtime_env["pip"] == ["x"]


def test_folder_over_rays_limit_is_refused_with_its_largest_parts(ship, monkeypatch):
    monkeypatch.setattr(shipping.packaging, "GCS_STORAGE_MAX_SIZE", 4 * 2**20)
    with pytest.raises(
        UserError, match=r"at most 4 MiB .* largest parts are data \(5 MiB\).*\.rayignore"
    ):
        ship({"code/data/a": "x" * 5 * 2**20})


def test_rayjob_example_hangs_together():
    (document,) = yaml.safe_load_all((jobs.ROOT / "examples/kuberay/rayjob.yaml").read_text())
    assert (document["apiVersion"], document["kind"]) == ("ray.io/v1", "RayJob")
    spec = document["spec"]
    cluster = spec["rayClusterSpec"]
    assert cluster["rayVersion"].startswith(find_existing.ray.__version__.rpartition(".")[0])
    assert cluster["authOptions"] == {"mode": "token"}
    head = cluster["headGroupSpec"]["template"]["spec"]
    workers = [group["template"]["spec"] for group in cluster["workerGroupSpecs"]]
    for pod in (head, *workers, spec["submitterPodTemplate"]["spec"]):
        (container,) = pod["containers"]
        variables = {entry["name"]: entry for entry in container["env"]}
        assert container["image"] == "sagemaker-rl:cpu"
        # These would win over the operator's, whose own requests would then be refused.
        assert not {"RAY_AUTH_MODE", "RAY_AUTH_TOKEN"} & set(variables)
        mounts = [mount["name"] for mount in container.get("volumeMounts", [])]
        assert mounts == [volume["name"] for volume in pod.get("volumes", [])]

    program, command, script, *options = spec["entrypoint"].split()
    assert (program, command, set(options[::2])) == ("sagemaker-rl", "train", {"--output", "--set"})
    assert str(Path(script).parent) in [
        mount["mountPath"] for mount in head["containers"][0]["volumeMounts"]
    ]
    assert (jobs.ROOT / "examples" / Path(script).name).exists()
    hyperparameters = dict(parse_assignment(option) for option in options if "=" in option)
    plan = make_plan({"training": {"run": "PPO", "env": "CartPole-v1"}}, hyperparameters, cpus=1)
    assert plan.launcher.checkpoint_uri and plan.launcher.model_uri
    (group,) = cluster["workerGroupSpecs"]
    assert plan.option("num_env_runners") == group["replicas"] * int(
        group["rayStartParams"]["num-cpus"]
    )


def test_shipped_package_is_not_taken_for_the_users_code():
    files = [
        f"/tmp/ray/working_dir_files/_ray_pkg_1f/{name}"
        for name in ("env.py", "sagemaker_rl/envs/adapter.py")
    ]
    stack = "".join(f'File "{file}", line 3, in step\n' for file in files)
    assert diagnosis.user_location(stack) == f"{files[0]}:3, in step"
