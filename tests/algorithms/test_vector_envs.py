"""Copies of an env as one vector: the user's own, Gymnasium's, or one process for each copy."""

import functools
import os
import time

import gymnasium
import numpy as np
import pytest
from bench import Bench, collect
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from known_envs import Cue, Cues

from sagemaker_rl.algorithms.engine import waiting_env
from sagemaker_rl.errors import NotFiniteFault, TrainingFault, UserError
from sagemaker_rl.evaluation import evaluate

ASYNC = {"gym_env_vectorize_mode": "async", "num_envs_per_env_runner": 3}


class Clock(gymnasium.Env):
    """It shows its episode's length and the time, and pays the time.

    An episode of 2 or 4 steps terminates, and one of 3 is truncated.
    """

    observation_space = Box(0, 9, (2,))
    action_space = Discrete(2)

    def __init__(self, config=None):
        self.config = config or {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.length = int(self.np_random.integers(2, 5))
        self.t = 0
        return np.float32([self.length, 0]), {}

    def step(self, action):
        assert self.t < self.length, "a step after the end"
        self.t += 1
        time.sleep(self.config.get("wait_s", 0))
        is_faulty = self.t == 2 and self.config.get("fault")
        if is_faulty == "raises":
            raise KeyError("no licence")
        if is_faulty == "dies":
            os._exit(3)
        has_ended = self.t == self.length
        reward = float("nan") if is_faulty else self.t
        ends = (has_ended and self.length != 3, has_ended and self.length == 3)
        return np.float32([self.length, self.t]), reward, *ends, {}


def vector_of(env, mode=AutoresetMode.NEXT_STEP, copies=3):
    return lambda config: SyncVectorEnv(
        [functools.partial(env, config)] * copies, copy=False, autoreset_mode=mode
    )


@pytest.fixture
def runner_for(tmp_path):
    runners = []

    def make(env, **config):
        runners.append(Bench(tmp_path).runner_and_learner(env, **config)[0])
        return runners[-1]

    yield make
    for runner in runners:
        runner.stop()


@pytest.mark.parametrize("batch_mode", ["truncate_episodes", "complete_episodes"])
@pytest.mark.parametrize(
    ("env", "config"),
    [*((vector_of(Clock, mode), {}) for mode in AutoresetMode), (Clock, ASYNC)],
    ids=[*(mode.value for mode in AutoresetMode), "async"],
)
def test_each_step_is_a_real_one_and_an_episode_ends_on_its_true_last_observation(
    runner_for, env, config, batch_mode
):
    runner = runner_for(env, batch_mode=batch_mode, **config)
    parts = [collect(runner) for _ in range(6)]
    episodes = type(parts[0]).joined(parts).by_episode()
    lengths, times = episodes.observations.T
    assert times.tolist() == [time for length in episodes.lengths for time in range(length)]
    assert episodes.rewards.tolist() == (times + 1).tolist()
    planned, reached = episodes.last_observations.T
    assert reached.tolist() == episodes.lengths.tolist()
    assert planned.tolist() == lengths[np.cumsum(episodes.lengths) - 1].tolist()
    assert episodes.truncated.tolist() == ((reached == 3) & (planned == 3)).tolist()
    assert episodes.terminated.tolist() == ((reached == planned) & (planned != 3)).tolist()
    assert episodes.truncated.any()
    assert set(runner.checked_envs()[0].finished) == {(3, 2), (6, 3), (10, 4)}


def test_a_seed_repeats_the_processes_and_each_gets_its_own(runner_for):
    first, again, other = (collect(runner_for(Clock, seed=seed, **ASYNC)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first.observations, again.observations)
    assert not np.array_equal(first.observations, other.observations)
    assert len({lane.tobytes() for lane in np.split(first.observations, 3)}) == 3


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("raises", TrainingFault, r"KeyError: 'no licence'.*test_vector_envs.py:\d+"),
        ("nan", NotFiniteFault, r"reward of NaN at step 2 .*test_vector_envs.py:\d+"),
        ("dies", TrainingFault, "process of a copy of the env ended with the exit code 3"),
    ],
)
def test_a_fault_in_a_process_is_named(runner_for, fault, error, message):
    runner = runner_for(Clock, env_config={"fault": fault}, **ASYNC)
    with pytest.raises(error, match=f"(?s){message}"):
        runner.collect(0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("env", "run", "config"),
    [
        (vector_of(Cue), "PPO", {"observation_filter": "MeanStdFilter"}),
        (vector_of(Cue, AutoresetMode.SAME_STEP), "DQN", {"epsilon": 0.3}),
        (Cue, "PPO", {**ASYNC, "num_workers": 1}),
    ],
)
def test_it_learns_and_the_published_model_scores_the_same(bench, env, run, config):
    config |= {"evaluation_interval": 1, "env_config": {"masked": True}}
    trainer = bench.trained(env, run, iterations=8, **config)
    assert trainer.row["evaluation_return_mean"] == 1
    assert evaluate(bench.publish(trainer), env=env, seed=0).rewards == [1] * 10


@pytest.mark.slow
def test_gymnasiums_vector_entry_point_learns_cartpole(bench):
    config = {"gym_env_vectorize_mode": "vector_entry_point", "num_envs_per_env_runner": 64}
    config |= {"train_batch_size": 4096, "minibatch_size": 256, "num_epochs": 4, "lr": 0.003}
    trainer = bench.trained("CartPole-v1", iterations=12, vf_clip_param=1e6, **config)
    assert np.mean(evaluate(bench.publish(trainer), seed=0).rewards) > 150


@pytest.mark.parametrize(
    ("env", "config", "message"),
    [
        (vector_of(Clock), {"gym_env_vectorize_mode": "async"}, "a vector env already"),
        (vector_of(Clock), {"horizon": 3}, "`horizon` cannot end one of its copies"),
        (vector_of(Clock), {"run": "IMPALA"}, "needs the fast path"),
        (Clock, {"gym_env_vectorize_mode": "vector_entry_point"}, "no vector entry point"),
        (Cues, ASYNC, "several agents"),
    ],
)
def test_what_a_vector_cannot_do_is_refused_at_the_start(tmp_path, env, config, message):
    with pytest.raises(UserError, match=message):
        Bench(tmp_path).spec(env, **config)


@pytest.mark.parametrize(
    ("config", "is_advised"),
    [
        ({"env_config": {"wait_s": 0.01}}, True),
        ({"env_config": {"wait_s": 0.01}, "gym_env_vectorize_mode": "sync"}, False),
        ({}, False),
    ],
)
def test_an_env_that_waits_gets_advice_if_the_user_chose_nothing(
    runner_for, monkeypatch, capsys, config, is_advised
):
    monkeypatch.setattr(waiting_env, "_ENOUGH_S", 0.3)
    runner = runner_for(Clock, bare=True, train_batch_size=20, minibatch_size=20, **config)
    while runner._detector:
        runner.collect(0)
    runner.collect(0)
    assert capsys.readouterr().out.count(waiting_env.ADVICE) == is_advised
