"""Each copy of an env has its own luck, from its own generator and from the global ones."""

import random

import gymnasium
import numpy as np
import pytest
import ray
import torch
from gymnasium.spaces import Box, Discrete
from ray import cloudpickle

from sagemaker_rl.evaluation.requirements import Requirements
from sagemaker_rl.job.context import Job
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.training.workspace import Workspace

ASYNC = {"gym_env_vectorize_mode": "async", "num_envs_per_env_runner": 3}
SHORT = {"train_batch_size": 60, "minibatch_size": 60, "num_epochs": 1}


def dice_in(folder):
    """A class that is sent to other processes by value, as that of a script is."""
    from random import uniform

    from numpy.random import normal

    class Dice(gymnasium.Env):
        """Notes a draw from each generator at each step. The actions decide an episode's length."""

        observation_space = Box(0, 1, (1,))
        action_space = Discrete(2)

        def __init__(self, config):
            self.file = folder / f"{config.get('name', 'training')}.txt"
            self.index = config.vector_index
            self.world = random.random()
            np.random.seed(0)  # As many older envs do.

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.t = 0
            self.episode = self.np_random.random()
            return np.float32([self.episode]), {}

        def step(self, action):
            self.t += 1
            draws = [self.np_random.random(), uniform(0, 1), normal(), torch.rand(1, dtype=float)]
            with self.file.open("a") as file:
                print(*map(float, draws), self.episode, self.t, self.world, file=file)
            return np.float32([self.t % 2]), 1.0, self.t == 3 or self.episode < 0.3, False, {}

    return Dice


def taken(folder, name="training"):
    file = folder / f"{name}.txt"
    rows = np.loadtxt(file, ndmin=2)
    file.unlink()
    return rows


def assert_all_differ(*parts):
    for column in np.concatenate(parts).T[:4]:
        assert len(set(column)) == len(column)


def played(bench, **config):
    trainer = bench.trainer(dice_in(bench.folder), **SHORT, **config)
    taken(bench.folder)  # The probe's.
    trainer.iterate()
    return taken(bench.folder)


@pytest.mark.parametrize("seed", [1, None])
def test_copies_in_their_own_processes_differ_and_a_seed_repeats_them(bench, seed):
    first, second = (played(bench, seed=seed, **ASYNC) for _ in range(2))
    assert_all_differ(first)
    assert len(set(first[:, -1])) == 3
    if seed:
        assert sorted(first.tolist()) == sorted(second.tolist())
    else:
        assert_all_differ(first, second)


@pytest.mark.slow
def test_remote_runners_differ(bench):
    assert_all_differ(played(bench, seed=None, num_workers=2))


@pytest.mark.slow
def test_a_runner_that_ray_restarts_meets_new_episodes(bench):
    trainer = bench.trainer(dice_in(bench.folder), num_workers=1, **SHORT)
    (runner,) = trainer.algorithm.env_runner_group._worker_manager.actors().values()
    taken(bench.folder)
    ray.get(runner.sample.remote(num_timesteps=20))
    ray.kill(runner, no_restart=False)
    first = taken(bench.folder)
    ray.get(runner.sample.options(max_task_retries=-1).remote(num_timesteps=20))
    assert_all_differ(first, taken(bench.folder))


def test_a_rollout_worker_does_not_keep_the_envs_fixed_seed(bench, run):
    env = dice_in(bench.folder)
    trainer = run.trainer(env, **SHORT)
    taken(bench.folder)
    run.worker(env)
    trainer.iterate()
    run.end()
    assert not set(taken(bench.folder)[:, 2]) & set(np.random.RandomState(0).normal(size=1000))


def test_jobs_with_neighbouring_seeds_share_no_luck(bench):
    assert_all_differ(*(played(bench, seed=seed, num_envs_per_env_runner=2) for seed in (1, 2)))


@pytest.mark.usefixtures("on_both_paths")
def test_a_resume_meets_new_episodes_and_repeats(bench):
    folder = bench.folder
    trainer = bench.trainer(dice_in(folder), **SHORT)
    taken(folder)
    trainer.iterate()
    before = taken(folder)
    checkpoint = trainer.save()
    after, again = (played(bench, restore=checkpoint) for _ in range(2))
    assert_all_differ(before, after)
    assert after.tolist() == again.tolist()


def test_envs_that_a_callback_makes_anew_meet_new_episodes(bench):
    trainer = bench.trainer(dice_in(bench.folder), **SHORT)
    taken(bench.folder)
    for _ in range(3):
        trainer.iterate()
        trainer.algorithm.env_runner.make_env()
    assert_all_differ(taken(bench.folder))


@pytest.mark.usefixtures("on_both_paths")
@pytest.mark.parametrize("copies", [1, 2])
def test_evaluation_repeats_the_global_draws_and_training_does_not(bench, copies):
    evaluation = {"env_config": {"name": "evaluation"}, "num_envs_per_env_runner": copies}
    config = {"evaluation_interval": 1, "evaluation_duration": 4, "evaluation_seed": 0}
    evaluations = []
    for seed in (0, None):
        env = dice_in(bench.folder)
        trainer = bench.trainer(env, seed=seed, evaluation_config=evaluation, **config, **SHORT)
        taken(bench.folder)
        for _ in range(2):
            trainer.iterate()
            evaluations.append(taken(bench.folder, "evaluation"))
        assert_all_differ(taken(bench.folder), evaluations[-1])
    assert all(own.tolist() == evaluations[0].tolist() for own in evaluations)


def test_the_final_test_meets_no_episode_of_training_or_of_its_evaluation(bench):
    env = dice_in(bench.folder)
    config = {"evaluation_interval": 1, "evaluation_duration": 4, "evaluation_seed": 0}
    config["launcher"] = {"required_reward": 0, "test_episodes": 10}
    trainer = bench.trainer(env, seed=0, num_envs_per_env_runner=2, **config, **SHORT)
    taken(bench.folder)
    trainer.iterate()
    in_training = taken(bench.folder)
    model = bench.publish(trainer)
    workspace = Workspace(Job.from_variables({"SAGEMAKER_BASE_DIR": str(model.parent)}))
    tests = []
    for _ in range(2):
        Requirements(workspace, trainer.spec).test(load_model(model))
        tests.append(taken(bench.folder))
    assert_all_differ(in_training, tests[0])
    assert tests[0].tolist() == tests[1].tolist()


def test_other_generators_are_still_copied():
    for generator in (random.Random(1), np.random.RandomState(1)):
        copy = cloudpickle.loads(cloudpickle.dumps(generator))
        assert copy is not generator
        assert copy.random() == generator.random()
