"""A model is of the problem as it is now: its code, its data and its hyperparameters."""

import glob
import importlib
import json
import runpy
import shutil
import subprocess
import sys
import types
from pathlib import Path

import gym
import gymnasium
import numpy as np
import pytest
from ray.rllib.callbacks.callbacks import RLlibCallback
from starts import Output, contents
from toy_envs import Corridor

from sagemaker_rl import load_policy
from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.training.checkpoints.digests import ObjectDigests
from sagemaker_rl.training.checkpoints.setting_changes import in_problem

SCRIPT = '''
import argparse, enum, logging, os, random
import gymnasium, numpy as np, pyarrow, pydantic
from sagemaker_rl.ray_launcher import SageMakerRayLauncher

STEPS = 40
FEE = 1
PRICES = np.array([10.0, 0.0])
TABLE = pyarrow.array([1, 2])
ARGUMENTS = argparse.Namespace(num_steps=STEPS, tax=0)
DB_PASSWORD = "made-up-1"
RANDOM, LOG, SEEN = random.Random(), logging.getLogger("shop"), []

class Day(enum.Enum):
    MON, SAT, SUN = range(3)
CLOSED = {Day.SAT, Day.SUN}
EPISODE_STEPS = 40

class Terms(pydantic.BaseModel):
    rebate: float = 1

def cost(kind):
    """What a sale costs."""
    return FEE + ARGUMENTS.tax if kind in {"cash", "card", "cheque"} else len(TABLE)

class Pick(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)
    made = 0

    def __init__(self, config):
        Pick.made += 1
        self.links = DB_PASSWORD, RANDOM, LOG, os.environ.get("HOME"), config
        self.rules = CLOSED, Terms, EPISODE_STEPS

    def reset(self, *, seed=None, options=None):
        SEEN.append(RANDOM.random())
        return np.float32([0.5]), {}

    def step(self, action):
        return np.float32([0.5]), PRICES[action] - cost("cash"), True, False, {}

class Launcher(SageMakerRayLauncher):
    def make(self, config):
        return Pick(self.completed(config))

    def completed(self, config):
        return {"shop": "north", **config}

    def get_experiment_config(self):
        return {"stop": {"timesteps_total": STEPS}, "lr": 0.1}

launcher = Launcher.__new__(Launcher)
create = lambda config: launcher.make(config)
'''
DIGEST = """
from sagemaker_rl.training.checkpoints.digests import ObjectDigests
objects = ObjectDigests()
digest = objects.of(create)
settings = {"fingerprint.setting.env": digest, "rl.training.stop.timesteps_total": STEPS}
settings |= {f"fingerprint.constant.{name}": min(own) for name, own in objects.constants.items()}
"""


def loaded(folder, text):
    (folder / "train.py").write_text(text)
    return runpy.run_path(str(folder / "train.py"), run_name="the_script")


@pytest.mark.parametrize(
    ("old", "new", "counts"),
    [
        ("PRICES[action] -", "PRICES[action] +", True),
        ("FEE = 1", "FEE = 2", True),
        ("[10.0, 0.0]", "[10.0, 0.5]", True),
        ("array([1, 2])", "array([1, 3])", True),
        ("tax=0", "tax=1", True),
        ('"cheque"', '"credit"', True),
        ('"north"', '"south"', True),
        ("{Day.SAT, Day.SUN}", "{Day.MON, Day.SUN}", True),
        ("rebate: float = 1", "rebate: float = 2", True),
        ("EPISODE_STEPS = 40", "EPISODE_STEPS = 50", True),
        ("\nSTEPS = 40", "\nSTEPS = 4000", False),
        ('"lr": 0.1', '"lr": 0.2', False),
        ("class Pick", "# A comment.\n\n\nclass Pick", False),
        ("What a sale costs.", "The cost of a sale.", False),
        ("made-up-1", "made-up-2", False),
    ],
)
def test_which_edits_change_the_fingerprint(tmp_path, old, new, counts):
    assert old in SCRIPT
    before = loaded(tmp_path, SCRIPT + DIGEST)["settings"]
    after = loaded(tmp_path, SCRIPT.replace(old, new) + DIGEST)["settings"]
    assert bool(in_problem(before, after)) == counts


def test_an_env_counts_that_is_named_in_old_gyms_registry_or_by_its_file(tmp_path, monkeypatch):
    def digests(text):
        monkeypatch.setitem(sys.modules, "shop", types.SimpleNamespace(**loaded(tmp_path, text)))
        return [ObjectDigests().of(name) for name in ("OldShop-v0", "envs/shop.py:Pick")]

    gym.register("OldShop-v0", entry_point="shop:Pick")
    before, after = digests(SCRIPT), digests(SCRIPT.replace("FEE = 1", "FEE = 2"))
    assert not set(before) & set(after)


def test_it_is_the_same_in_another_process_and_folder(tmp_path):
    importlib.import_module("rules")  # The env has an attribute of that name.
    (tmp_path / "other.py").write_text(SCRIPT + DIGEST + "print(digest)")
    other = subprocess.check_output([sys.executable, tmp_path / "other.py"], text=True)
    assert other.strip() == loaded(tmp_path, SCRIPT + DIGEST)["digest"]


@pytest.fixture
def output(shared_ray, tmp_path):
    return Output(tmp_path / "ml")


def test_an_edited_reward_is_refused_or_learned_but_a_comment_changes_nothing(output, tmp_path):
    def start(text, steps):
        env = loaded(tmp_path, text)["create"]
        training = {"env": env, "stop": {"timesteps_total": steps}, "config": {"seed": 0}}
        output.start_experiment({"training": training, "launcher": {"saved_model": False}})
        return load_policy(output.model).act([0.5])

    edited = SCRIPT.replace("[10.0, 0.0]", "[0.0, 2.0]")
    assert start(SCRIPT, 500) == 0
    assert start("# A comment.\n" + SCRIPT, 500) == 0 and output.trained == []
    before = contents(output.model), contents(output.checkpoints)
    with pytest.raises(UserError, match=r"the code or data of `env`.*Raise the stop rule"):
        start(edited, 500)
    assert (contents(output.model), contents(output.checkpoints)) == before
    assert start(edited, 2000) == 1
    assert output.manifest["timesteps_total"] > 512


class Priced(Corridor):
    def __init__(self, config):
        super().__init__({})
        if "name" in config:
            with open(f"{config['name']}.csv") as file:
                file.read()
        self.notes = config.get("notes")

    def reset(self, **options):
        if self.notes:
            with open(self.notes, "a") as file:
                file.write("An episode.\n")
        return super().reset(**options)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"name": "data/prices"}, "the content of data/prices.csv"),
        ({"file": "data/prices.csv"}, "the content of data/prices.csv"),
        ({"folders": ["data"]}, "the content of data"),
    ],
)
def test_changed_data_counts_but_what_the_env_writes_does_not(
    output, tmp_path, monkeypatch, config, message
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "notes").write_text("Of another job.\n")
    config = config | {"notes": "notes"}
    for _ in range(2):
        (tmp_path / "data/prices.csv").write_text("1,2\n")
        output.start(Priced, 1, env_config=config)
    assert output.trained == []
    (tmp_path / "data/prices.csv").write_text("1,3\n")
    with pytest.raises(UserError, match=message):
        output.start(Priced, 1, env_config=config)


def test_the_data_of_evaluation_counts(output, tmp_path, monkeypatch):
    def start(validation):
        Path("validation.csv").write_text(validation)
        apart = {"env_config": {"name": "validation"}}
        output.start(Priced, 1, evaluation_interval=1, evaluation_config=apart)

    monkeypatch.chdir(tmp_path)
    start("1,2")
    with pytest.raises(UserError, match=r"the content of validation\.csv"):
        start("1,3")


class FromFiles(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(1)
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, pattern):
        self.best = int(Path(max(glob.glob(pattern))).read_text())

    def reset(self, *, seed=None, options=None):
        return 0, {}

    def step(self, action):
        return 0, (1 + 9 * (self.best == 0)) * (action == self.best), True, False, {}


@pytest.mark.parametrize(("folder", "keeps_first"), [("data", True), (".", False)])
def test_data_under_a_new_name_is_learned_even_after_a_start_with_no_fingerprint(
    output, tmp_path, monkeypatch, folder, keeps_first
):
    def start(steps):
        config = {"seed": 0, "env_config": {"pattern": f"{folder}/*.csv"}}
        training = {"env": FromFiles, "stop": {"timesteps_total": steps}, "config": config}
        output.start_experiment({"training": training, "launcher": {"saved_model": False}})
        return load_policy(output.model).act(0)

    monkeypatch.chdir(tmp_path)
    Path(folder).mkdir(exist_ok=True)
    Path(folder, "1.csv").write_text("0")
    start(256)
    shutil.rmtree(output.model)
    for file in output.checkpoints.rglob("checkpoint.json"):
        record = json.loads(file.read_text())
        settings = {key: own for key, own in record["settings"].items() if key.startswith("rl.")}
        file.write_text(json.dumps(record | {"settings": settings}))
    assert start(512) == 0
    Path(folder, "2.csv").write_text("1")
    if not keeps_first:
        Path(folder, "1.csv").unlink()
    assert start(2000) == 1


def test_after_a_change_to_an_array_no_score_or_step_counts(output):
    def start(iterations, prices, **config):
        best = {"checkpoint_score_attr": "training_iteration", "checkpoint_score_order": "min"}
        config["env_config"] = {"prices": np.array(prices)}
        return output.start(Priced, iterations, "DQN", best, **config)

    start(1, [1, 2])
    assert start(2, [1, 2]).buffer_at_start == 40
    assert output.manifest["training_iteration"] == 1
    assert start(3, [1, 3]).buffer_at_start == 0
    assert output.manifest["training_iteration"] == 3
    with pytest.raises(SageMakerRLError, match="untrained on the problem as it is now"):
        start(4, [1, 4], learning_starts=100)


def test_a_callbacks_best_score_does_not_outlive_a_change(output):
    class StopsEarly(RLlibCallback):
        def __init__(self):
            self.best = 0

        def on_train_result(self, *, result, **_):
            result["done"] = result["episode_reward_mean"] < self.best
            self.best = max(self.best, result["episode_reward_mean"])

    class Paying(Corridor):
        def __init__(self, config):
            super().__init__({"pay": 0, "bonus": config["bonus"].item()})

    for iterations, bonus in ((1, 100), (4, 1)):
        config = {"callbacks": StopsEarly, "env_config": {"bonus": np.array([bonus])}}
        output.start(Paying, iterations, **config)
    assert output.manifest["training_iteration"] == 4


def test_a_changed_log_counts(output, tmp_path):
    def start(action):
        rows = [f"{n // 5},{n % 7},{(n + action) % 2},1" for n in range(100)]
        (tmp_path / "log.csv").write_text("\n".join(["episode_id,obs_a,action,reward", *rows]))
        config = {"logged_data": str(tmp_path / "log.csv"), "timesteps_per_iteration": 100}
        training = {"run": "BC", "stop": {"training_iteration": 1}, "config": config}
        output.start_experiment({"training": training, "launcher": {"saved_model": False}})

    start(0)
    start(0)
    with pytest.raises(UserError, match="`logged_data`"):
        start(1)


def test_a_hyperparameter_counts_unless_it_is_the_budget(output, capsys):
    def start(stop, **own):
        return output.start(Corridor, stop, variables={"SM_HPS": json.dumps(own)})

    start(1, fee=1, iterations=1)
    with pytest.raises(UserError, match="the hyperparameter fee was 1 and is now 5"):
        start(1, fee=5, iterations=1)
    start(2, fee=1, iterations=2)
    assert "The problem has changed" not in capsys.readouterr().out
    shutil.rmtree(output.model)
    output.is_interrupted_at_once = True
    assert start(3, fee=5, iterations=3).params["hyperparameters"] == {"fee": 1, "iterations": 2}


def test_a_new_restore_is_refused_and_the_first_one_may_stay_or_be_gone(output, tmp_path):
    first, second = (Output(tmp_path / name).start(Corridor, 1) for name in "ab")
    output.start(Corridor, 2, training={"restore": str(first.model)})
    with pytest.raises(UserError, match="did not begin from it"):
        output.start(Corridor, 3, training={"restore": str(second.model)})
    output.start(Corridor, 3, training={"restore": str(first.model)})
    shutil.rmtree(first.folder)
    output.start(Corridor, 4, training={"restore": str(first.model)})
    assert output.column("training_iteration") == [2, 3, 4]
    with pytest.raises(UserError, match="Raise the stop rule"):
        Output(tmp_path / "c").start(Priced, 1, training={"restore": str(second.model)})


def test_a_submitted_job_must_put_its_model_where_it_lasts(shared_ray, tmp_path):
    with pytest.raises(UserError, match="which Ray may delete"):
        Output(tmp_path / "_ray_pkg_1f/runs/1").start(Corridor, 1)
