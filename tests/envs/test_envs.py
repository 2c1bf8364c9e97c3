"""Ordinary envs of either API, taken as they are."""

import dataclasses

import gym
import gymnasium
import numpy as np
import pytest
import ray
from toy_envs import Corridor, Spaces

from sagemaker_rl.envs.creators import find_creator
from sagemaker_rl.errors import NotFiniteFault, UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.job import diagnosis


class OldEnv(gym.Env):
    """Its observation is a pair that ends in a dictionary, like the new API's `reset` result."""

    observation_space = gym.spaces.Tuple(
        (gym.spaces.Box(0, 1, (2,)), gym.spaces.Dict(k=gym.spaces.Discrete(2)))
    )
    action_space = gym.spaces.Discrete(2)

    def __init__(self, ends_at=None):
        self.ends_at = ends_at
        self.random = np.random.default_rng()

    def seed(self, seed=None):
        self.random = np.random.default_rng(seed)

    def reset(self):
        self.t = 0
        return self.random.random(2), {"k": 1}

    def step(self, action):
        self.t += 1
        return (
            (self.random.random(2), {"k": 0}),
            np.array([self.random.random()]),
            self.t == self.ends_at,
            {},
        )


class Duck:
    """No base class, old spaces, and the new API."""

    observation_space = gym.spaces.Box(0, 1, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None):
        return [0.5], {}

    def step(self, action):
        return 0.5, 1, True, False, {}


@pytest.mark.parametrize(
    ("ends_at", "ending"), [(None, (5, False, True)), (3, (3, True, False)), (5, (5, True, False))]
)
def test_old_time_limit_becomes_truncation(bench, ends_at, ending):
    trainer = bench.trainer(lambda _: gym.wrappers.TimeLimit(OldEnv(ends_at), 5))
    (episode,) = trainer.algorithm.env_runner.sample(num_episodes=1)
    assert (len(episode), episode.is_terminated, episode.is_truncated) == ending


@pytest.mark.parametrize("make", [lambda: gym.wrappers.TimeLimit(OldEnv(), 5), Duck])
def test_either_api_trains_publishes_and_evaluates_repeatably(bench, make):
    model = bench.publish(bench.trained(make))
    first, again = (evaluate(model, env=make, episodes=2, seed=3).rewards for _ in range(2))
    assert first == again
    assert min(first) > 0


def test_ids_registered_by_the_script_and_retired_ids(bench):
    gymnasium.register("Corridor-v7", Corridor, max_episode_steps=4)
    gym.register("OldCorridor-v0", entry_point=OldEnv, max_episode_steps=6)
    assert [
        bench.trained(name).row["episode_len_mean"] for name in ("Corridor-v7", "OldCorridor-v0")
    ] == [4, 6]
    assert (
        "The env id Pendulum-v0 is retired, so Pendulum-v1 is used."
        in bench.spec("Pendulum-v0").plan.notices
    )
    with pytest.raises(UserError, match=r"Unknown env 'CartPol-v1'\. Did you mean 'CartPole-v1'\?"):
        bench.spec("CartPol-v1")


class WrongShape(Spaces):
    def step(self, action):
        observation, *others = super().step(action)
        return {**observation, "z pos": np.zeros(3)}, *others


def test_wrong_shape_names_the_key_and_both_shapes(bench):
    message = (
        r"step 1 .*test_envs.py:\d+, in step\): observation\['z pos'\] "
        r"has shape \(3,\), but its space has shape \(2,\)"
    )
    with pytest.raises(UserError, match=message):
        bench.spec(WrongShape, env_config={"observations": "nested"})


@pytest.mark.parametrize(
    ("fault", "beginning"),
    [
        ("nan_observation", "The env returned a bad observation at step 10 of an episode"),
        ("inf_reward", "The env returned a reward of infinity at step 10 of an episode"),
        ("memory", "Out of memory. Lower the batch size"),
    ],
)
def test_a_fault_of_the_env_in_training_is_named(bench, fault, beginning):
    trainer = bench.trainer(Corridor, env_config={"fault": fault, "fault_at": 100})
    with pytest.raises((NotFiniteFault, MemoryError)) as caught:
        trainer.iterate()
    assert diagnosis.report(caught.value).startswith(beginning)


@pytest.mark.slow
def test_each_worker_and_env_has_its_own_stream_and_no_episode_repeats(bench):
    trainer = bench.trainer(
        Corridor, num_workers=2, num_envs_per_worker=2, batch_mode="complete_episodes"
    )
    workers = trainer.algorithm.env_runner_group._worker_manager.actors().values()
    batches = ray.get([worker.sample.remote() for worker in workers for _ in range(2)])
    starts = [tuple(episode.get_observations(0)) for batch in batches for episode in batch]
    assert len(set(starts)) == len(starts) == 8


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "config"),
    [("PPO", {"num_workers": 1}), ("DQN", {}), ("SAC", {}), ("DQN", {"prioritized_replay": False})],
)
@pytest.mark.usefixtures("on_both_paths")
def test_a_seed_repeats_the_numbers(bench, run, config):
    def numbers(seed):
        row = bench.trained("CartPole-v1", run, iterations=2, seed=seed, **config).row
        return row["episode_reward_mean"], row["total_loss"]

    assert numbers(5) == numbers(5)
    if not config:
        assert numbers(5) != numbers(6)


def test_env_that_cannot_render_warns_once_and_trains(bench, capsys):
    trainer = bench.trained(Corridor, monitor=True, num_envs_per_worker=2)
    assert capsys.readouterr().err.count("Warning: no video is recorded") == 1
    assert trainer.row["episodes_total"] >= 10


def test_a_stock_id_that_was_registered_anew_is_the_users_env(monkeypatch):
    assert not find_creator("MountainCar-v0").custom
    shorter = dataclasses.replace(gymnasium.spec("MountainCar-v0"), max_episode_steps=20)
    monkeypatch.setitem(gymnasium.registry, "MountainCar-v0", shorter)
    creator = find_creator("MountainCar-v0")
    monkeypatch.undo()  # A worker has only Gymnasium's own.
    assert (creator.custom, creator.make({}).spec.max_episode_steps) == (True, 20)


def test_a_misspelt_argument_of_an_env_is_named():
    def shop(price=5.0, holding_cost=0.5):
        return price, holding_cost

    assert find_creator(shop).make({"holding_cost": 1}) == (5.0, 1)
    with pytest.raises(UserError, match=r"no argument 'holding_cst'.*Did you mean 'holding_cost'"):
        find_creator(shop).make({"holding_cst": 1})
