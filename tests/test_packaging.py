"""The package as others install it, and the names that we promise to keep."""

import importlib
import inspect
import json
import os
import re
import subprocess
import sys
import sysconfig

import jobs
import pytest
import typer
from starlette.testclient import TestClient

from sagemaker_rl.algorithms.catalogue import CATALOGUE, PARALLEL_FORMS
from sagemaker_rl.cli.main import app
from sagemaker_rl.config import schema
from sagemaker_rl.config.presets import all_presets
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.model.policy import Policy
from sagemaker_rl.ray_launcher import SageMakerRayLauncher
from sagemaker_rl.serving.app import make_app

PUBLIC_NAMES = {
    "": "__version__ load_policy register_algorithm train",
    ".algorithm_api": "Algorithm PolicyBatch QBatch",
    ".ray_launcher": (
        "CHECKPOINT_DIR Cluster INTERMEDIATE_DIR MODEL_OUTPUT_DIR SageMakerRayLauncher "
        "TERMINATION_SIGNAL"
    ),
    ".evaluation": "Evaluation evaluate job_main",
    ".errors": "InputError ModelError SageMakerRLError UserError",
    ".toolkit": "train",
    ".sdk": "command hyperparameter_name hyperparameters metric_definitions",
    ".configuration_list": "ConfigurationList",
    ".sage_cluster_communicator": "SageClusterCommunicator",
    ".docker_utils": "get_ip_from_host",
    ".tf_serving_utils": "atoi change_permissions_recursive export_tf_serving natural_keys",
}
FLAGS = {
    "train": (
        "--output --set --hyperparameters --channel --hosts --image --docker-option --preset "
        "--rollout-workers"
    ),
    "init": "",
    "presets": "",
    "report": "--output --watch --port",
    "evaluate": (
        "--episodes --seed --script --env --env-config --horizon --video --json --record "
        "--sample --epsilon --baseline --info --workers --wrappers-applied"
    ),
    "serve": "--host --port --workers --max-body-mb --log-requests --wrappers-applied",
    "worker": (
        "--redis --policy-store --script --env --env-config --hyperparameters --index --timeout "
        "--wait-for-resume --record"
    ),
    "kubernetes": (
        "--name --storage --image --workers --worker-image --redis-image --env --file --secret "
        "--set --hyperparameters --preset"
    ),
}


FLAGS["check"] = FLAGS["train"]


@pytest.mark.parametrize("name", FLAGS)
def test_help_is_complete_and_imports_nothing_heavy(name):
    command = typer.main.get_command(app).commands[name]
    assert command.help
    assert all(parameter.help for parameter in command.params)
    program = f"import sys; sys.modules['numpy'] = None; {jobs.WITHOUT_RAY_OR_TORCH}"
    text = subprocess.check_output([sys.executable, "-c", program, name, "--help"], text=True)
    assert all(flag in text for flag in FLAGS[name].split())


def test_routes():
    client = TestClient(make_app(load_model(jobs.FIXTURES / "format_1/model"), 1, 1))
    assert [
        client.get(path).status_code for path in ("/ping", "/execution-parameters", "/metadata")
    ] == [200] * 3
    assert client.post("/invocations", json={"instances": [[0, 0, 0, 0]]}).status_code == 200


def test_settings_algorithms_presets_and_hooks_that_users_name():
    settings = (
        "checkpoint_interval_s max_restarts stall_timeout_s startup_timeout_s saved_model fast "
        "preset checkpoint_uri model_uri rollout_workers redis_url policy_store "
        "max_staleness_steps required_reward must_beat test_episodes test_env_config "
        "old_meanings mlflow_uri "
        "mlflow_experiment"
    )
    assert set(schema.LAUNCHER_KINDS) == set(settings.split())
    algorithms = (
        "PPO DQN SAC APPO IMPALA A2C PG ACER Rainbow QRDQN NEC TD3 DDPG A3C APEX APEX_DDPG BC "
        "MARWIL BCQ CQL"
    )
    assert {*CATALOGUE, *PARALLEL_FORMS} == set(algorithms.split())
    presets = {
        f"{name}-cartpole" for name in ("ppo", "dqn", "qrdqn", "rainbow", "a2c", "acer", "nec")
    }
    presets |= {"sac-pendulum", "td3-pendulum", "ddpg-pendulum", "ppo-lunarlander", "ppo-reacher"}
    presets |= {f"{name}-invertedpendulum" for name in ("ppo", "sac", "ddpg")}
    presets |= {"ppo-mujoco", "sac-mujoco", "ppo-atari", "dqn-atari"}
    assert set(all_presets()) == presets
    hooks = (
        "train_main launch register_env_creator get_experiment_config "
        "customize_experiment_config set_up_checkpoint ray_init_config start_ray_cluster "
        "join_ray_cluster get_all_host_names save_checkpoint_and_serving_model "
        "save_experiment_config copy_checkpoints_to_model_output create_tf_serving_model"
    )
    assert {name for name in vars(SageMakerRayLauncher) if name[0] != "_"} == set(hooks.split())


def test_public_names_and_flags(monkeypatch, tmp_path):
    monkeypatch.setenv("SAGEMAKER_BASE_DIR", str(tmp_path))
    for suffix, names in PUBLIC_NAMES.items():
        module = importlib.import_module(f"sagemaker_rl{suffix}")
        assert sorted(module.__all__) == sorted(names.split())
        assert all(getattr(module, name) for name in module.__all__)
    commands = typer.main.get_command(app).commands
    flags = {
        name: [p.opts[0] for p in command.params if p.opts[0][0] == "-"]
        for name, command in commands.items()
    }
    assert flags == {name: expected.split() for name, expected in FLAGS.items()}
    assert [name for name, _ in inspect.getmembers(Policy) if name[0] != "_"] == [
        "act",
        "is_recurrent",
        "reset",
        "step",
    ]
    assert all(
        hasattr(SageMakerRayLauncher(), name)
        for name in ("num_cpus", "hosts_info", "is_master_node")
    )


def follow_readme(project, run, variables):
    blocks = re.findall(r"```sh\n(.*?)```", (project / "README.md").read_text(), re.DOTALL)
    printed = run("bash", "-ec", blocks[0], cwd=project)
    assert all(text in printed for text in ("2 passed", "check passed", "beats the baseline"))
    serve, ask = blocks[1].splitlines()
    port = str(jobs.free_port())
    command = ["bash", "-c", f"exec {serve}"]
    server = jobs.Job(project, command, variables | {"SAGEMAKER_BIND_TO_PORT": port}, cwd=project)
    try:
        server.wait_for("Serving ")
        patient = f"{ask.replace('8080', port)} --retry 20 --retry-connrefused --noproxy '*'"
        (prediction,) = json.loads(run("bash", "-c", patient))["predictions"]
    finally:
        server.process.terminate()
    assert prediction["actions"] >= 6  # More than the baseline, on the busiest day.
    server.finish()


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout_it_trains_and_evaluates(tmp_path, source):
    variables = jobs.user_environment(PATH=f"{tmp_path}/venv/bin:{os.environ['PATH']}")

    def run(*command, cwd=tmp_path):
        result = subprocess.run(
            list(map(str, command)), cwd=cwd, env=variables, capture_output=True
        )
        assert result.returncode == 0, result.stdout.decode() + result.stderr.decode()
        return result.stdout.decode()

    run("git", "clone", jobs.ROOT, "clone")
    requirement = f"git+file://{tmp_path}/clone"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", "dist", "clone")
        (requirement,) = tmp_path.glob("dist/*.whl")
    run(sys.executable, "-m", "venv", "venv")
    # The dependencies are borrowed. A path in a .pth file brings no editable install with it.
    (site,) = tmp_path.glob("venv/lib/*/site-packages")
    run("venv/bin/pip", "install", "--no-deps", requirement)
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    script = (tmp_path / "clone/examples/cartpole.py").rename(tmp_path / "train.py")
    (tmp_path / "clone").rename(tmp_path / "gone")

    assert run(
        "venv/bin/python", "-c", "import sagemaker_rl; print(sagemaker_rl.__file__)"
    ).startswith(str(site))
    assert (site / "sagemaker_rl/compat/startup/sitecustomize.py").exists()
    assert (site / "sagemaker_rl/report/assets/uplot/LICENSE").exists()
    if source == "wheel":
        run("sagemaker-rl", "init", "shop")
        follow_readme(tmp_path / "shop", run, variables)
        return
    settings = {"training": {"stop": {"training_iteration": 1}}, "launcher": {"saved_model": False}}
    run("venv/bin/sagemaker-rl", "train", script, "--output", "ml", "--set", f"rl={settings}")
    assert "Mean Reward: " in run("venv/bin/sagemaker-rl", "evaluate", "ml/model")
    assert (tmp_path / "ml/output/data/report.html").exists()
