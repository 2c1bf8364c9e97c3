"""Other envs than training's, endless episodes, signals, and the caller's own state."""

import itertools
import json
import random
import signal

import gymnasium
import jobs
import numpy as np
import pyarrow.parquet
import pytest
from gymnasium.spaces import Box, Discrete
from known_envs import Cue

from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import episodes, evaluate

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
    assert "Warning" not in capsys.readouterr().err
    evaluate(model, env=lambda config: with_actions(Cue(config), Box(-5, 5, (1,))), episodes=3)
    assert capsys.readouterr().err.count("actions go from -5 to 5, but the model was trained") == 1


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
