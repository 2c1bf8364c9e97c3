"""A worker elsewhere makes the env that the trainer's hyperparameters ask for."""

from types import SimpleNamespace

import pytest

from sagemaker_rl.cli.worker_env import make_env
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation.env_choice import EnvChoice
from sagemaker_rl.model.manifest import EnvSetup

SCRIPT = """
import argparse, json, os
import gymnasium
from ray.tune.registry import register_env
from sagemaker_rl.ray_launcher import SageMakerRayLauncher

parser = argparse.ArgumentParser()
parser.add_argument("--level", default="easy")
level = parser.parse_known_args()[0].level
given = json.loads(os.environ.get("SM_HPS", "{}"))

def make(config):
    env = gymnasium.make("CartPole-v1")
    env.unwrapped.made_with = (level, given.get("api_key"), config["db"])
    return env

class Launcher(SageMakerRayLauncher):
    def register_env_creator(self):
        register_env("levels", make)

    def get_experiment_config(self):
        db = {"host": "db", "password": "of-the-script"}
        return {"training": {"env": "levels", "config": {"env_config": {"db": db}}}}

Launcher().train_main()
"""
PASSWORD = "rl.training.config.env_config.db.password"
DB = {"host": "db", "password": "of-the-script"}


@pytest.fixture
def made_with(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", "")
    (tmp_path / "train.py").write_text(SCRIPT)

    def made_with(stored, given=None, arguments=()):
        setup = EnvSetup(custom=True, omitted_config_keys=["db"])
        task = SimpleNamespace(env="levels", env_setup=setup, hyperparameters=stored)
        choice = EnvChoice(script=tmp_path / "train.py", script_arguments=arguments)
        return make_env(choice, given or {}, task).env.unwrapped.made_with

    return made_with


def test_the_script_gets_those_of_the_store_unless_the_user_gives_others(made_with):
    assert made_with({"level": "hard"}) == ("hard", None, DB)
    assert made_with({"level": "hard"}, arguments=["--level", "own"])[0] == "own"


@pytest.mark.parametrize("stored", ["<hidden>", "${env:AWS_SECRET_ACCESS_KEY}"])
def test_secret_ones_come_from_the_user_alone(made_with, stored):
    stored = {"api_key": stored, PASSWORD: stored}
    with pytest.raises(UserError, match=r"env_config\.db, api_key.* --hyperparameters FILE"):
        made_with(stored)
    given = {"api_key": "real-key", PASSWORD: "real-password"}
    assert made_with(stored, given) == ("easy", "real-key", DB | {"password": "real-password"})
