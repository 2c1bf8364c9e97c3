import shutil

import jobs
import numpy as np
import pytest
import torch
from bench import learner_of, policy_learner_of
from known_envs import Cues
from toy_envs import Corridor

from sagemaker_rl.algorithms.engine.reward_scale import RewardScale
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Experience
from sagemaker_rl.training.checkpoints import reward_scale_file
from sagemaker_rl.training.trials.trainer import Trainer


def scale_of(*fragments, gamma=0.5, clip=None):
    """Each fragment is an episode's id, rewards, and whether it ends."""
    scale = RewardScale()
    for episode, rewards, ends in fragments:
        steps = np.float32(rewards)
        by_fragment = ([len(steps)], [0], [ends], [False], [episode])
        scale.add(Experience(steps, steps, steps, steps, *map(np.array, by_fragment)), gamma, clip)
    return scale.value


def test_it_is_the_spread_of_the_returns_so_far_across_fragments():
    fragments = [(0, [4, 0], False), (1, [8], True), (0, [2], True), (2, [-6], False)]
    assert scale_of(*fragments) == pytest.approx(np.std([4, 2, 8, 3, -6]))
    assert scale_of(*fragments, clip=True) == pytest.approx(np.std([1, 0.5, 1, 1.25, -1]))


def test_rewards_that_never_vary_stay_finite():
    assert scale_of((0, [0, 0], True)) == 1
    assert scale_of((0, [50, 50], True), gamma=0) == 5


def test_a_lone_outlier_is_clipped_and_a_rare_reward_that_recurs_keeps_its_size(bench):
    learner = policy_learner_of(bench.trainer(Corridor, normalize_rewards=True))
    calm = [1, 0] * 5000

    def seen(*rare):
        learner.reward_scale = scale_of((0, [*calm, *rare], True), gamma=0)
        return learner.scaled_rewards(np.float32([1, -1000]))

    assert seen(-1000) == pytest.approx([0.1, -10], rel=0.01)
    assert seen(-1000, -1000) == pytest.approx([0.01, -10])


@pytest.mark.parametrize("run", ["PPO", "ACER", "DQN", "SAC"])
def test_rewards_in_other_units_learn_the_same_and_are_reported_in_theirs(bench, run):
    def trained(pay):
        trainer = bench.trained(Corridor, run, env_config={"pay": pay}, normalize_rewards=True)
        weights = [own.flatten() for own in learner_of(trainer).module[DEFAULT_POLICY].parameters()]
        return trainer.row, torch.cat(weights).detach()

    # Powers of 2 scale a float exactly.
    (small_row, small), (large_row, large) = trained(2**-10), trained(2**10)
    np.testing.assert_allclose(small, large, atol=1e-6)
    assert large_row["episode_reward_mean"] == 2**20 * small_row["episode_reward_mean"] > 1000
    assert large_row["learners"][DEFAULT_POLICY]["reward_scale"] > 1000


def test_each_policy_has_its_own_and_a_resume_keeps_them(bench):
    trainer = bench.trained(Cues, policies=["first", "second"], normalize_rewards=True)
    trainer.save()
    before, after = (
        {policy: (own.moments, own.largest) for policy, own in one.algorithm.reward_scales.items()}
        for one in (trainer, bench.keep(Trainer(trainer.spec)))
    )
    assert before == after and before["first"] != before["second"]


@pytest.mark.parametrize(("version", "scale"), [(1, 30), (2, 40)])
def test_the_stored_statistics_open(bench, tmp_path, version, scale):
    shutil.copy(jobs.FIXTURES / f"reward_scale_{version}.json", tmp_path / "reward_scale.json")
    algorithm = bench.trainer(Corridor, normalize_rewards=True).algorithm
    reward_scale_file.restore(algorithm, tmp_path)
    assert algorithm.reward_scales[DEFAULT_POLICY].value == scale


@pytest.mark.parametrize(("run", "message"), [("APPO", "needs the fast path"), ("NEC", "DQN can")])
def test_it_is_refused_where_it_would_do_nothing(bench, run, message):
    with pytest.raises(UserError, match=message):
        bench.spec(Corridor, run, normalize_rewards=True)
