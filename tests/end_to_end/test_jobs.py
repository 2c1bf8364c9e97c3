"""Whole jobs, started as users start them."""

import contextlib
import ipaddress
import itertools
import json
import os
import pty
import re
import shutil
import subprocess
import sys
import tarfile

import gymnasium
import jobs
import numpy as np
import psutil
import pytest
from bench import SMALL
from starts import contents

from sagemaker_rl import load_policy
from sagemaker_rl.job import files

pytestmark = pytest.mark.slow

SDK_REGEX = r"episode_reward_mean: ([-+]?[0-9]*[.]?[0-9]+([eE][-+]?[0-9]+)?)"
TOY_ENV = ("--env", f"{jobs.SCRIPTS}/toy_envs.py:make_corridor")


def network_ends(process):
    """Every address that the job's processes listen on or talk to."""
    ends = set()
    for member in (
        psutil.Process(process.pid),
        *psutil.Process(process.pid).children(recursive=True),
    ):
        with contextlib.suppress(psutil.Error):
            ends |= {
                end.ip
                for socket in member.net_connections()
                for end in (socket.laddr, socket.raddr)
                if end
            }
    return {ipaddress.ip_address(end.removeprefix("::ffff:")) for end in ends}


def cartpole_reward(policy, episode):
    """Of that episode of an evaluation with the seed 1."""
    seed = int(np.random.SeedSequence([1, episode]).generate_state(1)[0] >> 1)
    env = gymnasium.make("CartPole-v1")
    observation, _ = env.reset(seed=seed)
    for steps in itertools.count(1):
        observation, _, terminated, truncated, _ = env.step(policy.act(observation))
        if terminated or truncated:
            return steps


def test_plain_python_calls_every_hook_in_order_and_stays_on_loopback(tmp_path):
    job = jobs.Job(
        tmp_path / "log", [sys.executable, "-u", jobs.SCRIPTS / "train_hooks.py"], cwd=tmp_path
    )
    ends = set()
    commands = set()

    def watch():
        ends.update(network_ends(job.process))
        with contextlib.suppress(psutil.Error):
            commands.update(
                " ".join(child.cmdline())
                for child in psutil.Process(job.process.pid).children(True)
            )
        return "Published" in job.log

    job.wait_for(watch).finish()
    assert ends
    assert all(end.is_loopback for end in ends), ends
    assert any("raylet" in command for command in commands)
    assert not any("UsageStatsHead" in command for command in commands), (
        "this process asks the clouds who it is"
    )

    assert re.findall(r"^hook (\w+)", job.log, re.MULTILINE) == [
        "__init__",
        "launch",
        "register_env_creator",
        "get_experiment_config",
        "customize_experiment_config",
        "set_up_checkpoint",
        "get_all_host_names",
        "ray_init_config",
        "save_checkpoint_and_serving_model",
        *("save_experiment_config", "copy_checkpoints_to_model_output", "create_tf_serving_model"),
    ]
    assert "hook get_experiment_config False\n" in job.log
    assert "hook create_tf_serving_model PPO CartPole-v1\n" in job.log
    (job.folder,) = (tmp_path / "runs").iterdir()
    assert job.params["training"]["config"]["num_epochs"] == 3
    assert re.search(r"num_env_runners = 1 +\[script, as config.num_workers\]", job.log)

    hashes = files.hash_tree(job.model)
    del hashes["manifest.json"]
    assert job.manifest["files"] == hashes
    assert {"mine.txt", "policy.onnx", "params.json", "checkpoint/checkpoint.json"} < set(hashes)
    assert job.manifest["status"] == "completed"
    assert job.manifest["training_iteration"] == 2
    assert job.checkpoints == [2]
    scraped = [float(match[0]) for match in re.findall(SDK_REGEX, job.log)]
    rewards = job.column("episode_reward_mean")
    assert scraped == pytest.approx([*rewards, rewards[-1]], rel=1e-5)
    assert "evaluation_return_mean: " in job.log
    assert not re.search("WARNING|Deprecat|Traceback|pid=", job.log), job.log
    policy = load_policy(job.model)
    assert jobs.evaluate(job.model)["rewards"] == [cartpole_reward(policy, n) for n in range(2)]


@pytest.mark.parametrize("run", ["DQN", "IMPALA"])
def test_each_path_trains_with_a_remote_runner_publishes_and_evaluates(tmp_path, run):
    env = "CartPole-v1"
    workers = {"num_workers": 1, "sgd_minibatch_size": None}
    settings = {"training.run": run, "training.env": env}
    job = jobs.train_toy(
        tmp_path / "ml",
        stop={"training_iteration": 2},
        config=SMALL[run] | workers,
        settings=settings,
    )
    job.finish()
    assert job.manifest["algorithm"] == run
    assert job.manifest["env"] == env
    assert job.manifest["training_iteration"] == 2
    assert job.metrics[-1]["num_steps_trained"] > 0
    assert "nan" not in job.log.lower().split("effective settings")[1]
    assert jobs.evaluate(job.model)["episodes"] == 2


def test_further_training_from_an_archive_with_other_workers(tmp_path):
    settings = {"training.checkpoint_freq": 1, "training.keep_checkpoints_num": 3}
    config = {"lr": 0.05, "observation_filter": "MeanStdFilter"}
    first = jobs.train_toy(
        tmp_path / "first", stop={"training_iteration": 11}, config=config, settings=settings
    ).finish()
    assert (first.checkpoints, first.manifest["training_iteration"]) == ([9, 10, 11], 11)
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as tar:
        tar.add(first.model, ".")
    shutil.rmtree(first.folder)

    config |= {"num_workers": 2, "lr": 0}
    channel = ("--channel", f"checkpoint={tmp_path / 'model.tar.gz'}")
    second = jobs.train_toy(
        tmp_path / "second", *channel, stop={"timesteps_total": 1300}, config=config
    ).finish()
    assert second.column("training_iteration") == [12, 13]
    assert jobs.evaluate(second.model, *TOY_ENV)["mean_reward"] == 10
    assert (
        jobs.evaluate(second.model, "--script", jobs.SCRIPTS / "train_toy.py")["mean_reward"] == 10
    )


def test_sweep_publishes_the_best_trial(tmp_path):
    env_config = {"bonus": {"grid_search": [0, 500]}}
    job = jobs.train_toy(
        tmp_path / "ml", stop={"training_iteration": 1}, env_config=env_config
    ).finish()
    assert "Hint for trial 1: A step earns about" in job.log
    assert "Trial 1: A step earns about" in (job.folder / "output/data/report.html").read_text()
    assert sorted(job.column("trial")) == [0, 1]
    assert job.manifest["trial"] == 1
    assert job.params["training"]["config"]["env_config"] == {"bonus": 500}
    assert float(re.findall(SDK_REGEX, job.log)[-1][0]) >= 5000
    assert jobs.evaluate(job.model, *TOY_ENV)["min_reward"] >= 5000


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"training.env": "coridor"}, "Unknown env 'coridor'. Did you mean 'corridor'?"),
        (
            {"training.config.sgd_minibatch_size": 500},
            "The settings do not fit together: `minibatch_size` (500)",
        ),
    ],
)
def test_mistakes_fail_before_ray_starts(tmp_path, setting, message):
    job = jobs.train_toy(tmp_path / "ml", settings=setting).finish(code=1)
    assert job.failure.startswith(message)
    assert "Traceback" not in job.log
    assert "Effective settings" not in job.log
    assert not list(job.model.iterdir())


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (
            "x = 1\nimport no_such_module\n",
            "ModuleNotFoundError: No module named 'no_such_module' (at {script}:2",
        ),
        (
            "from sagemaker_rl.ray_launcher import SageMakerRayLauncher as Base\n"
            "class L(Base):\n"
            "    def get_experiment_config(self):\n"
            "        return {'training': {'env': 'CartPole-v1', 'run': 'PPO', 'config': {\n"
            "            'gama': 0.9}}}\n"
            "L.train_main()\n",
            "Unknown setting 'rl.training.config.gama' (from the script). Did you mean 'gamma'? "
            "(at {script}:5)",
        ),
    ],
)
def test_failure_file_begins_with_the_cause_and_the_users_line(tmp_path, body, cause):
    script = tmp_path / "train.py"
    script.write_text(body)
    job = jobs.train(tmp_path / "ml", script).finish(code=1)
    assert job.failure.startswith(cause.format(script=script))
    assert "Effective settings" not in job.log


def test_script_sees_what_the_real_toolkit_gives_it(tmp_path):
    (tmp_path / "source").mkdir()
    script = tmp_path / "source/show.py"
    script.write_text(
        "import json, os, sys\n"
        "seen = {k: v for k, v in os.environ.items() if k.startswith(('SM_HP', 'SM_CHANNELS', "
        "'SM_USER'))}\n"
        "print('seen', json.dumps([sys.argv[1:], seen], sort_keys=True))\n"
    )
    values = {
        "rl.a.b": 1e-4,
        "flag": False,
        "none": None,
        "list": ["a", 2],
        "map": {"b": [2], "a": 1},
        "d": "it's",
    }
    (tmp_path / "values.json").write_text(json.dumps(values))
    ours = jobs.cli(
        *(
            "train",
            script,
            "--output",
            tmp_path / "ours",
            "--hyperparameters",
            tmp_path / "values.json",
        ),
        *("--channel", f"data={tmp_path / 'source'}"),
    )
    real = jobs.toolkit_train(
        tmp_path / "real", script, values, {"data": tmp_path / "source"}
    ).finish()
    (seen,) = re.findall("^seen .*", real.log, re.MULTILINE)
    assert seen in ours.stdout


def test_model_that_fails_validation_leaves_the_earlier_one_and_the_checkpoints(tmp_path):
    script = tmp_path / "train.py"
    script.write_text(
        "from train_toy import Launcher\n"
        "from sagemaker_rl.ray_launcher import MODEL_OUTPUT_DIR\n"
        "class Vandal(Launcher):\n"
        "    def create_tf_serving_model(self, *_):\n"
        "        open(MODEL_OUTPUT_DIR + '/checkpoint/learner_group/learner/state.pkl', "
        "'w').close()\n"
        "Vandal.train_main()\n"
    )
    earlier = contents(shutil.copytree(jobs.FIXTURES / "format_1/model", tmp_path / "ml/model"))
    config = {"model": {"fcnet_hiddens": [16]}, "observation_filter": "MeanStdFilter"}
    settings = {
        "training.stop.training_iteration": 15,
        "training.env": "CartPole-v1",
        "training.config": config,
    }
    job = jobs.train(
        tmp_path / "ml", script, settings=settings, env={"PYTHONPATH": str(jobs.SCRIPTS)}
    ).finish(code=1)
    assert job.failure.startswith(
        "The model could not be published. The model failed validation: EOFError"
    )
    assert "The earlier model stays" in job.failure
    assert contents(job.model) == earlier
    assert job.checkpoints == [14, 15]


def test_lunar_lander_under_the_real_train_command(tmp_path):
    (tmp_path / "source").mkdir()
    script = tmp_path / "source/train.py"
    example = (jobs.ROOT / "examples/lunar_lander.py").read_text()
    script.write_text(example.replace('"checkpoint_freq": 10', '"checkpoint_freq": 100000'))
    hyperparameters = {
        "rl.training.stop.training_iteration": 3,
        "rl.training.config.train_batch_size": "1024",
        "rl.training.checkpoint_freq": 2,
    }
    job = jobs.toolkit_train(tmp_path / "ml", script, hyperparameters).finish()
    assert job.checkpoints == [2, 3]
    assert (job.folder / "output/success").exists()
    assert jobs.evaluate(job.model, "--env", "LunarLander-v3")["episodes"] == 2


def test_terminal_shows_progress_and_tensorboard_reads_the_events(tmp_path):
    ours, theirs = pty.openpty()
    command = [
        jobs.BIN / "sagemaker-rl",
        "train",
        jobs.SCRIPTS / "train_toy.py",
        "--output",
        tmp_path,
    ]
    settings = {
        "training": {
            "stop": {"timesteps_total": 300},
            "config": {"env_config": {"step_s": 0.01, "length": 150}},
        }
    }
    command += ["--set", f"rl={json.dumps(settings)}", "--set", "rl.launcher.saved_model=false"]
    variables = jobs.user_environment(TERM="xterm", COLUMNS="100")
    with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=variables) as process:
        os.close(theirs)
        screen = b""
        with contextlib.suppress(OSError):  # Linux's way of saying that the other end has closed.
            while chunk := os.read(ours, 4096):
                screen += chunk
    os.close(ours)
    assert process.returncode == 0, screen
    assert re.search(rb"33%.* no episode has ended yet  100 steps  \d+/s  0:00:\d\d left", screen)
    assert re.search(rb"67%.* reward [\d.]+  200 steps", screen)
    assert b"training_iteration: " not in screen

    from tensorflow.python.summary.summary_iterator import summary_iterator

    (file,) = tmp_path.glob("output/intermediate/tensorboard/*/events.out.tfevents.*")
    events = summary_iterator(str(file))
    assert [
        e.step for e in events for value in e.summary.value if value.tag == "episode_reward_mean"
    ] == [200, 300]


def test_set_adds_to_the_hyperparameter_file(tmp_path):
    (tmp_path / "show.py").write_text("import os; print(os.environ['SM_HPS'])")
    (tmp_path / "values.yaml").write_text(
        "rl:\n  training: {run: DQN, env: a}\nrl.training.config.lr: 1e-4\n"
    )
    arguments = (
        "--hyperparameters",
        "values.yaml",
        "--set",
        'rl={"training": {"env": "b"}}',
        "--set",
        "name=007",
    )
    result = jobs.cli("train", "show.py", *arguments, cwd=tmp_path)
    expected = {
        "rl": {"training": {"run": "DQN", "env": "b"}},
        "rl.training.config.lr": 1e-4,
        "name": "007",
    }
    assert json.loads(result.stdout.splitlines()[-1]) == expected
