"""Envs that do ordinary things of which Gymnasium or RLlib would die."""

import datetime
import os
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toy_agents
from ray import cloudpickle
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from sagemaker_rl.evaluation import evaluate

UNIT = gymnasium.spaces.Box(0, 9, (1,))
TWO = gymnasium.spaces.Discrete(2)


def odd_info(step):
    return {
        "cost": [0, 1.5, None][step % 3],
        "day": datetime.date(2020, 1, 1 + step),
        "book": np.zeros(step),
        "_book": "no mask",
        "file": os.fdopen(os.dup(1), "w"),
        **({3: float("nan"), "summary": {"fills": [[1] * step, []]}} if step % 2 else {}),
    }


class Ledger(gymnasium.Env):
    observation_space = UNIT
    action_space = TWO

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(1), odd_info(0)

    def step(self, action):
        self.t += 1
        # Copies fall out of step, so that their infos differ.
        return np.zeros(1), 0.0, action == 1 or self.t == 5, False, odd_info(self.t)


class Relay(MultiAgentEnv):
    """Two agents take turns, until the env cuts the episode short and tells only one of them."""

    possible_agents = agents = ["a", "b"]
    observation_space = UNIT
    action_space = TWO

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return {"a": np.zeros(1)}, {"a": odd_info(0), "seed": 3}

    def step(self, actions):
        self.t += 1
        agent = self.agents[self.t % 2]
        infos = {agent: odd_info(self.t), "clock": self.t, "totals": {"n": 1}}
        ended = {"__all__": self.t == 5}
        return {agent: np.ones(1)}, dict.fromkeys(actions, 1), {"__all__": False}, ended, infos


@pytest.mark.usefixtures("on_both_paths")
def test_callbacks_get_each_info_as_the_env_gave_it(bench):
    seen = []

    class Reader(RLlibCallback):
        def on_episode_step(self, *, episode, **_):
            seen.append((len(episode) + episode.t_started, episode.get_infos(-1)))

    bench.trained(Ledger, num_envs_per_worker=3, callbacks=Reader)
    assert {step for step, _ in seen} == {1, 2, 3, 4, 5}
    for step, info in seen:
        assert info.keys() == odd_info(step).keys()
        assert (info["cost"], len(info["book"])) == ([0, 1.5, None][step % 3], step)


@pytest.mark.parametrize("env", [Ledger, Relay])
def test_episodes_can_go_to_another_process_whatever_their_infos_hold(bench, env):
    bench.fast = False
    trainer = bench.trained(env)
    episodes = trainer.algorithm.env_runner.sample(num_episodes=1)
    (episode,) = cloudpickle.loads(cloudpickle.dumps(episodes))
    own = episode.agent_episodes["a"] if env is Relay else episode
    assert own.get_infos(0).keys() == odd_info(0).keys() - {"file"}


@pytest.mark.usefixtures("on_both_paths")
@pytest.mark.parametrize(
    ("env", "horizon", "steps"), [(toy_agents.Turns, 3, 3), (Relay, 4, 4), (Relay, None, 5)]
)
def test_a_game_of_turns_can_be_cut_short(bench, env, horizon, steps):
    """Each move earns 1, and the player who waits has not been told of its last."""
    trainer = bench.trained(env, horizon=horizon)
    assert trainer.row["episode_len_mean"] == trainer.row["episode_reward_mean"] == steps
    assert evaluate(bench.publish(trainer), env=env, episodes=1).rewards == [steps]


class Simulator(gymnasium.Env):
    """Each copy works in a folder of its own, and pays 1 if it finds its own file there."""

    observation_space = UNIT
    action_space = TWO

    def __init__(self):
        os.makedirs(f"cases/{id(self)}", exist_ok=True)
        os.chdir(f"cases/{id(self)}")
        Path("owner").write_text(str(id(self)))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1), {}

    def step(self, action):
        return np.zeros(1), Path("owner").read_text() == str(id(self)), True, False, {}


def test_an_env_that_changes_the_working_folder_has_its_own(bench, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trainer = bench.trained(Simulator, num_envs_per_worker=2)
    assert trainer.row["episode_reward_mean"] == 1
    assert evaluate(bench.publish(trainer), env=Simulator, record="steps").rewards == [1] * 10
    assert Path.cwd() == tmp_path
    assert list(Path("steps").glob("*.parquet"))
    assert not list(Path("cases").glob("*/cases"))
