"""`sagemaker_rl.train`, from programs and from a real notebook kernel."""

import signal
import subprocess
import sys
import textwrap
import threading

import cloudpickle
import gymnasium
import jobs
import known_envs
import nbformat
import psutil
import pytest
from nbclient import NotebookClient

import sagemaker_rl
from sagemaker_rl.errors import UserError
from sagemaker_rl.experiments.request import Request

# It runs in the notebook's kernel, after the example.
SECOND_JOB = """
import os, signal, threading, time, pathlib, torch
from sagemaker_rl.errors import UserError

class Encoder(torch.nn.Module):
    def __init__(self, observation_space):
        super().__init__()
        self.layer = torch.nn.Linear(2, 8)

    def forward(self, observation):
        return torch.tanh(self.layer(observation / 20))

def state():
    handlers = [signal.getsignal(number) for number in (1, 2, 15)]
    return os.getcwd(), dict(os.environ), handlers

def interrupt():
    metrics = pathlib.Path("second/output/intermediate/metrics.jsonl")
    while not (metrics.exists() and metrics.read_text()):
        time.sleep(0.1)
    os.killpg(0, signal.SIGINT)  # As Jupyter does.

gymnasium.register("Hotel-v0", Hotel)
config = {"model": {"encoder": Encoder}, "num_workers": 1, "train_batch_size": 400}
training = {"env": "Hotel-v0", "run": "PPO", "config": config}
before = state()
threading.Thread(target=interrupt, daemon=True).start()
second = sagemaker_rl.train({"training": training, "launcher": {"saved_model": False}}, "second")
assert second.status == "interrupted"
assert second.metrics and second.policy.act([3, 15]) in range(4)
assert state() == before
"""
PROGRAM = """
import sys
from ray.tune.registry import register_env
from toy_envs import Corridor
import sagemaker_rl
from sagemaker_rl.errors import SageMakerRLError

register_env("corridor", lambda config: Corridor(config))

def train(output=None, env_config=None, **more):
    config = {"train_batch_size": 100, "minibatch_size": 50, "num_workers": 0}
    training = {"env": "corridor", "run": "PPO", "config": config | {"env_config": env_config}}
    launcher = {"saved_model": False, "max_restarts": 0}
    return sagemaker_rl.train(training | more | {"launcher": launcher}, output)
"""


def program(tmp_path, text):
    file = tmp_path / "program.py"
    file.write_text(PROGRAM + textwrap.dedent(text))
    return file


def start(tmp_path, text):
    command = [sys.executable, program(tmp_path, text)]
    return jobs.Job(tmp_path / "ml", command, {"PYTHONPATH": str(jobs.SCRIPTS)}, cwd=tmp_path)


@pytest.mark.slow
def test_the_example_notebook_and_then_a_job_that_is_interrupted(tmp_path):
    notebook = nbformat.read(jobs.ROOT / "examples/notebook.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(SECOND_JOB))
    client = NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}})
    client.execute(env=jobs.user_environment(IPYTHONDIR=str(tmp_path / "ipython")))
    outputs = [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]
    _, training, plot, comparison, action, _ = outputs
    printed = "".join(output.get("text", "") for output in training)
    assert "\r[############] 100%  reward " in printed
    assert "training_iteration: " not in printed
    assert training[-1]["data"]["text/plain"] == "'completed'"
    assert "image/png" in plot[0]["data"]
    assert comparison[0]["text"].startswith("The model beats the baseline fixed_price.")
    assert action[0]["text"] in [
        f"With 3 rooms and 15 days left, ask {price}.\n" for price in (140, 180)
    ]


@pytest.mark.slow
def test_a_mistake_and_a_fault_raise_and_sigterm_saves_before_it_ends_the_caller(tmp_path):
    job = start(
        tmp_path,
        """
        broken = {"fault": "raise", "fault_at": 550}
        for arguments in ({"num_sample": 2}, {"env_config": broken}):
            try:
                train("other", **arguments)
            except SageMakerRLError as error:
                print("Caught", type(error).__name__, error)
        print("Last job")
        train("ml")
        print("Went on")
        """,
    )
    job.wait_for(lambda: "training_iteration: 2," in job.log.partition("Last job")[2])
    processes = psutil.Process(job.process.pid).children(recursive=True)
    job.process.terminate()
    job.finish(-signal.SIGTERM)
    assert "Caught UserError Unknown setting 'rl.training.num_sample'" in job.log
    assert "Caught SageMakerRLError ValueError: the simulator broke (at " in job.log
    assert "The job failed" not in job.log
    assert "Went on" not in job.log
    assert job.manifest["status"] == "interrupted"
    jobs.assert_all_gone(processes)


@pytest.mark.slow
def test_a_program_that_calls_it_is_a_script_like_any_other(tmp_path):
    file = program(tmp_path, "print('Rows:', len(train().metrics))")
    variables = {"PYTHONPATH": str(jobs.SCRIPTS)}
    checked = jobs.cli("check", file, env=jobs.user_environment(**variables))
    assert (checked.returncode, checked.stdout.splitlines()[-1]) == (0, "The check passed.")
    settings = {"training.stop.training_iteration": 2}
    job = jobs.train(tmp_path / "ml", file, settings=settings, env=variables).finish()
    assert "Rows: 2" in job.log
    result = jobs.evaluate(job.model, "--script", file, env=jobs.user_environment(**variables))
    assert result["episodes"] == 2


@pytest.mark.parametrize(
    ("experiment", "message"),
    [
        ("job.yaml", "takes a dictionary such as"),
        (
            {"env": "a", "config": {"env_config": {"lock": threading.Lock()}}},
            "cannot be sent.*lock",
        ),
    ],
)
def test_what_cannot_start_is_refused_before_anything_is_written(tmp_path, experiment, message):
    with pytest.raises(UserError, match=message):
        sagemaker_rl.train(experiment, tmp_path / "ml")
    assert not list(tmp_path.iterdir())


def test_a_class_goes_with_the_values_that_its_module_has_now(monkeypatch):
    monkeypatch.setitem(known_envs.ACTIONS, "discrete", gymnasium.spaces.Discrete(7))
    program = (
        "import pickle, sys\n"
        "print(pickle.load(sys.stdin.buffer).experiment['env']({}).action_space)"
    )
    request = Request.of({"env": known_envs.Cue}).pickled()
    variables = jobs.user_environment(PYTHONPATH=str(jobs.SCRIPTS))
    printed = subprocess.check_output([sys.executable, "-c", program], input=request, env=variables)
    assert printed == b"Discrete(7)\n"
    assert not cloudpickle.list_registry_pickle_by_value()


def test_the_users_files_in_the_output_folder_are_not_replaced(tmp_path):
    (tmp_path / "output").mkdir()
    (tmp_path / "output/failure").write_text("mine")
    with pytest.raises(UserError, match="would replace"):
        sagemaker_rl.train({"env": "CartPole-v1"}, tmp_path)
