"""`evaluate --script` gives the script what it had in training, but for the cluster."""

import os
import re
import socket
import sys
import tempfile
from pathlib import Path

import jobs
import pytest

from sagemaker_rl.evaluation import evaluate

MODEL = jobs.FIXTURES / "format_1/model"
ENV = """
import os, pathlib
import gymnasium

BASE = float(pathlib.Path("reward.txt").read_text())

def make(config):
    pathlib.Path(os.environ["SM_OUTPUT_DATA_DIR"], "note.txt").write_text("made")
    pay = lambda _: BASE + float(pathlib.Path("reward.txt").read_text())
    return gymnasium.wrappers.TransformReward(gymnasium.make("CartPole-v1"), pay)
"""
# A script that imports Gymnasium is not taken for one of 2019.
OLD_ENV = ENV.replace("import gymnasium", "gymnasium = __import__('gymnasium')")
LAUNCHER = """
from sagemaker_rl.ray_launcher import SageMakerRayLauncher

class Launcher(SageMakerRayLauncher):
    def get_experiment_config(self):
        return {"training": {"env": "CartPole-v1", "run": "PPO"}}
"""
REGISTERING = """
import ray, paid_env
from ray import tune

tune.register_env("CartPole-v1", paid_env.make)
ray.init(address="127.0.0.1:PORT", num_gpus=8)
assert ray.cluster_resources()["CPU"]
"""


@pytest.fixture
def code(tmp_path, monkeypatch):
    (code := tmp_path / "code").mkdir()
    (code / "paid_env.py").write_text(ENV)
    (code / "reward.txt").write_text("3")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(code))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield code
    sys.modules.pop("paid_env", None)


def test_an_experiment_files_env_plays_in_its_source_folder(code):
    Path("job.yaml").write_text("source_dir: code\nenv: paid_env:make\nrun: PPO\n")
    result = evaluate(MODEL, script="job.yaml", env="paid_env:make", episodes=1, horizon=5)
    assert result.rewards == [30]
    assert (Path.cwd(), sorted(os.listdir())) == (code.parent, ["code", "job.yaml"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "text",
    [
        LAUNCHER + REGISTERING + "Launcher().train_main()",
        REGISTERING + "from ray.rllib.agents import ppo\nppo.PPOTrainer(env='CartPole-v1').train()",
    ],
    ids=["launcher", "trainer"],
)
def test_a_script_runs_in_its_folder_with_no_cluster_and_trains_nothing(code, text):
    (code / "paid_env.py").write_text(ENV if "Launcher" in text else OLD_ENV)
    arguments = ("evaluate", MODEL, "--script", code / "train.py", "--horizon", 5, "--json")
    with socket.socket() as no_cluster:
        no_cluster.bind(("127.0.0.1", 0))
        (code / "train.py").write_text(text.replace("PORT", str(no_cluster.getsockname()[1])))
        command = [jobs.BIN / "sagemaker-rl", *arguments]
        job = jobs.Job(code.parent / "run", command, {"TMPDIR": str(code)}).finish(timeout_s=120)
    assert re.search(r'"mean_reward": ?30', job.log)
    kept = Path(re.search(r"own output is in (.*)\.", job.log)[1])
    assert [file.name for file in kept.rglob("*") if file.is_file()] == ["note.txt"]
