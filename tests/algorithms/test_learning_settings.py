"""The settings that Coach's presets and 2019 scripts need, and that any job may use."""

import numpy as np
import pytest
import torch
from bench import policy_learner_of
from noise_envs import VECTOR, Discrete, noise_env
from ray.rllib.core.columns import Columns
from toy_envs import Corridor

from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.errors import UserError

NOISE = noise_env(VECTOR, Discrete(3))


def batch_of(runner):
    return runner.collect(0).by_policy["default_policy"]


def test_the_learner_alone_sees_multiplied_rewards(bench):
    runner, learner = bench.runner_and_learner(NOISE, reward_multiplier=0.01, clip_rewards=0.5)
    batch = batch_of(runner)
    seen = learner.policies["default_policy"].rewards_of(batch)
    assert np.abs(batch.rewards).max() > 0.5
    assert seen == pytest.approx(batch.rewards.clip(-0.5, 0.5) / 100)


@pytest.mark.parametrize("fast", [True, False])
def test_adam_takes_its_options_on_both_paths(bench, fast):
    spec = bench.spec(NOISE, launcher={"fast": fast}, adam_options={"eps": 0.01, "beta2": 0.5})
    config = build_config(spec.algorithm_spec)
    learner = config.build_learner(spaces=config.env_runner_cls(config=config).get_spaces())
    (group,) = learner.get_optimizer().param_groups
    assert (group["eps"], group["betas"]) == (0.01, (0.9, 0.5))


def test_the_clip_follows_its_schedule_and_a_batch_has_its_episodes(bench):
    config = {"train_batch_episodes": 5, "train_batch_size": 8, "minibatch_size": 8}
    config |= {"batch_mode": "complete_episodes", "clip_param_schedule": [[0, 0.4], [70, 0.2]]}
    trainer = bench.trained(NOISE, min_sample_timesteps_per_iteration=1, **config)
    steps = trainer.row["timesteps_total"]
    assert trainer.row["episodes_total"] in (5, 6)
    learner = policy_learner_of(trainer)
    assert learner.closed_form.clip_param == pytest.approx(0.4 - 0.2 * steps / 70)


def test_clipping_a_values_change_in_numpy_and_in_torch(bench):
    config = {"vf_clip_by": "change", "vf_clip_param": 0.3, "use_kl_loss": False}
    runner, learner = bench.runner_and_learner(NOISE, **config)
    policy = learner.policies["default_policy"]
    batch = batch_of(runner)
    values = policy.values_of(batch.observations)
    before = values + np.random.default_rng(0).normal(0, 0.5, len(values)).astype(np.float32)
    columns = policy.columns_of(batch) | {Columns.VF_PREDS: before}
    targets = columns[Columns.VALUE_TARGETS]
    held_back = before + (values - before).clip(-0.3, 0.3)
    expected = np.maximum((values - targets) ** 2, (held_back - targets) ** 2).mean()
    terms = policy.closed_form.differentiate(policy.closed_form.with_old_policy(columns), 0, 0)
    in_numpy = policy.optimizers[0].gradient.clone()
    policy.differentiate(policy.tensors_of(batch) | {Columns.VF_PREDS: torch.tensor(before)})
    assert [terms["vf_loss"], float(policy.latest["vf_loss"])] == pytest.approx([expected] * 2)
    torch.testing.assert_close(in_numpy, policy.optimizers[0].gradient, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"reward_multiplier": 2, "launcher": {"fast": False}}, "needs the fast path"),
        ({"adam_options": {"beta": 0.5}}, "Did you mean 'beta[12]'"),
    ],
)
def test_mistakes(bench, config, message):
    with pytest.raises(UserError, match=message):
        bench.spec(Corridor, **config)
