"""Other envs than training's, endless episodes, signals, and the caller's own state."""

import functools
import itertools
import json
import random
import shutil
import signal

import gymnasium
import jobs
import numpy as np
import pyarrow.parquet
import pytest
from gymnasium.spaces import Box, Discrete
from known_envs import Cue

from sagemaker_rl import load_policy
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import episodes, evaluate
from sagemaker_rl.job.secrecy.syntax import HIDDEN

MODEL = jobs.FIXTURES / "format_1/model"
SLOW_ENV = """
import pathlib, time, gymnasium

class Slow(gymnasium.Wrapper):
    def __init__(self):
        super().__init__(gymnasium.make("CartPole-v1", max_episode_steps=5))
        self.steps = 0

    def step(self, action):
        self.steps += 1
        if self.steps == 13 and pathlib.Path("logs").exists():
            print("Stuck", flush=True)
            time.sleep(100)
        return super().step(action)
"""


def with_actions(env, space):
    env.action_space = space
    return env


def test_another_start_is_refused_and_other_bounds_are_named(bench, capsys):
    shifted = with_actions(gymnasium.make("CartPole-v1"), Discrete(2, start=1))
    with pytest.raises(
        UserError, match="actions go from 1 to 2, but the model was trained on 0 to 1"
    ):
        evaluate(MODEL, env=lambda: shifted)
    model = bench.publish(bench.randomised(Cue, env_config={"actions": "box"}))
    capsys.readouterr()
    evaluate(model, env=Cue, episodes=3)
    (warning,) = capsys.readouterr().err.splitlines()
    assert warning.startswith("Warning: The model is untrained")
    evaluate(model, env=lambda config: with_actions(Cue(config), Box(-5, 5, (1,))), episodes=3)
    assert capsys.readouterr().err.count("actions go from -5 to 5, but the model was trained") == 1
    with pytest.raises(UserError, match=r"actions go from 0 to 0\.5, but the model was trained"):
        evaluate(model, env=lambda config: with_actions(Cue(config), Box(0, 0.5, (1,))))


class Sell(gymnasium.Env):
    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)

    def __init__(self, prices=(50, 50)):
        self.prices = prices

    def reset(self, *, seed=None, options=None):
        return np.float32([0.5]), {}

    def step(self, action):
        return np.float32([0.5]), float(self.prices[action]), True, False, {}


def test_an_env_config_that_is_not_stored_is_never_replaced_by_the_envs_defaults(bench):
    prices = np.array([2, 2])
    model = bench.publish(bench.trainer(Sell, env_config={"prices": prices}))
    with pytest.raises(UserError, match="env_config had `prices`, which the model does not store"):
        evaluate(model, env=Sell)
    for given in (
        {"env": Sell, "env_config": {"prices": prices}},
        {"env": lambda: Sell(prices)},
        {"env": functools.partial(Sell, prices=prices)},
    ):
        assert evaluate(model, episodes=1, **given).rewards == [2]


SCRIPT_WITH_A_SECRET = """
import argparse, gymnasium, sagemaker_rl

parser = argparse.ArgumentParser()
parser.add_argument("--password", default="")
steps = 3 if parser.parse_known_args()[0].password == "open-sesame" else 2
config = {"env_config": {"max_episode_steps": steps}}
sagemaker_rl.train({"env": "CartPole-v1", "config": config})
"""


def test_a_script_gets_its_secret_hyperparameter_or_is_not_run(tmp_path, monkeypatch):
    model = shutil.copytree(MODEL, tmp_path / "model")
    manifest = json.loads((model / "manifest.json").read_text())
    del manifest["files"]["params.json"]
    (model / "manifest.json").write_text(json.dumps(manifest))
    (model / "params.json").write_text(json.dumps({"hyperparameters": {"password": HIDDEN}}))
    (script := tmp_path / "train.py").write_text(SCRIPT_WITH_A_SECRET)
    with pytest.raises(UserError, match="Give it in the variable SM_HP_PASSWORD"):
        evaluate(model, script=script)
    monkeypatch.setenv("SM_HP_PASSWORD", "open-sesame")
    assert evaluate(model, script=script, episodes=1).lengths == [3]


class Valve(gymnasium.Env):
    """Changes its action and its one observation in place."""

    observation_space = Box(0, 9, (1,))
    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.count = np.zeros(1, np.float32)
        return self.count, {}

    def step(self, action):
        action *= 100
        self.count += 1
        return self.count, float(action[0]), self.count[0] == 3, False, {}


def test_what_an_env_or_a_rule_changes_in_place_is_recorded_and_played_as_it_was(bench, tmp_path):
    half = np.float32([0.5])

    def rule(observation):
        observation += 1
        return half

    model = bench.publish(bench.randomised(Valve))
    played = evaluate(model, env=Valve, episodes=1, record=tmp_path / "log", baseline=rule)
    log = pyarrow.parquet.read_table(tmp_path / "log").to_pydict()
    assert (log["observations"], log["next_observations"]) == ([[0], [1], [2]], [[1], [2], [3]])
    assert log["actions"] == [load_policy(model).act([count]).tolist() for count in range(3)]
    assert played.baseline.rewards == [150]


def test_a_rollout_worker_records_the_action_before_the_env_changes_it(run, tmp_path):
    trainer = run.trainer(Valve)
    run.worker(Valve, record=tmp_path / "log")
    trainer.iterate()
    run.end()
    log = pyarrow.parquet.read_table(tmp_path / "log").to_pydict()
    assert 100 * np.ravel(log["actions"]) == pytest.approx(log["reward"])


def test_an_episode_that_does_not_end_gets_a_hint_once(monkeypatch, capsys):
    monkeypatch.setattr(episodes, "_LONG_EPISODE_STEPS", 5)
    evaluate(MODEL, episodes=2)
    assert capsys.readouterr().err.count("no episode has ended in 5 steps") == 1


def test_the_callers_generators_go_on_as_if_it_had_not_been_called():
    def draws(call):
        random.seed(1)
        np.random.seed(1)
        call()
        return random.random(), np.random.random()

    assert draws(lambda: evaluate(MODEL, episodes=1, seed=5)) == draws(lambda: None)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_keeps_the_finished_episodes_and_the_recording(tmp_path, number):
    (tmp_path / "slow.py").write_text(SLOW_ENV)
    options = "--env slow:Slow --record logs --json --baseline random"
    command = [jobs.BIN / "sagemaker-rl", "evaluate", MODEL, *options.split()]
    job = jobs.Job(tmp_path / "out", command, cwd=tmp_path).wait_for("Stuck")
    job.process.send_signal(number)
    (line,) = [line for line in job.finish(128 + number).log.splitlines() if line.startswith("{")]
    result = json.loads(line)
    assert (result["interrupted"], result["rewards"]) == (True, [5, 5])
    assert "baseline" not in result
    assert pyarrow.parquet.read_table(tmp_path / "logs").num_rows == 12


def test_an_interrupt_in_the_baselines_turn_compares_the_episodes_that_both_have_played():
    calls = itertools.count()

    def baseline(_):
        if next(calls) == 3 * 4:  # After its trial, and two episodes.
            raise KeyboardInterrupt
        return 0

    with pytest.raises(KeyboardInterrupt) as stop:
        evaluate(MODEL, episodes=5, seed=0, horizon=4, baseline=baseline)
    assert stop.value.evaluation.rewards == [4] * 5
    assert stop.value.evaluation.baseline.differences == [0, 0]
