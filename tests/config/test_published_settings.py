"""Forms in which RLlib's tuned examples and people's search spaces give their settings."""

import numpy as np
import pytest
from bench import learner_of
from known_envs import Cue
from ray import tune
from test_merge import plan_of

from sagemaker_rl.errors import SettingError
from sagemaker_rl.model.actions import MASKED_OUT
from sagemaker_rl.model.exploration import Boltzmann
from sagemaker_rl.training.prepare.sweep import trial_plans


@pytest.mark.parametrize(
    "read",
    [
        lambda spec: spec.config.sgd_minibatch_size,
        lambda spec: spec["config"]["sgd_minibatch_size"],
        lambda spec: spec.config.minibatch_size,
        lambda config: config["sgd_minibatch_size"],
        lambda config: config.get("sgd_minibatch_size", 0),
        lambda spec: spec.config.model.fcnet_hiddens[0],
        lambda spec: spec.config["env_config"]["size"],
    ],
)
def test_sample_from_reads_a_setting_by_any_of_its_names(read):
    config = {
        "train_batch_size": tune.sample_from(lambda spec: 4 * read(spec)),
        "model": {"fcnet_hiddens": [tune.sample_from(lambda spec: spec.config.env_config.size)]},
        "env_config": {"size": tune.sample_from(lambda spec: spec.config.sgd_minibatch_size)},
        "sgd_minibatch_size": tune.choice([8, 16, 32]),
    }
    trials = trial_plans(plan_of(config, num_samples=12), seed=0)
    sizes = {(own.option("minibatch_size"), own.option("train_batch_size")) for own in trials}
    assert sizes == {(8, 32), (16, 64), (32, 128)}


def test_sample_from_sees_hyperparameters_and_defaults():
    config = {"lr": tune.sample_from(lambda s: s.config.num_workers * s.config.clip_param)}
    (trial,) = trial_plans(plan_of(config, {"config.num_env_runners": 2}), seed=0)
    assert trial.option("lr") == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda spec: spec.config.gama, "There is no 'rl.training.config.gama'. Did you mean 'gam"),
        (lambda spec: spec.config.lr, "wait for each other"),
        (lambda spec: 1 / 0, "ZeroDivisionError.*test_published_settings.py"),
    ],
)
def test_a_failing_sample_from_is_explained(read, message):
    with pytest.raises(SettingError, match=message):
        trial_plans(plan_of({"lr": tune.sample_from(read)}), seed=0)


@pytest.mark.parametrize("run", ["DQN", "SAC", "TD3", "DDPG"])
@pytest.mark.parametrize("prioritized", ["", "Prioritized"])
@pytest.mark.parametrize("start", ["learning_starts", "min_size_for_sampling"])
def test_the_old_replay_buffers_are_understood(run, prioritized, start):
    old = {
        "type": f"MultiAgent{prioritized}ReplayBuffer",
        start: 77,
        "worker_side_prioritization": False,
    }
    plan = plan_of({"replay_buffer_config": old}, run=run)
    assert plan.config["replay_buffer_config"] == {"type": f"{prioritized}EpisodeReplayBuffer"}
    assert plan.option("num_steps_sampled_before_learning_starts") == 77


@pytest.mark.usefixtures("on_both_paths")
@pytest.mark.parametrize(("run", "fragment"), [("SAC", 1), ("DQN", 2)])
def test_a_fragment_shorter_than_n_step_keeps_its_share_of_updates(bench, run, fragment):
    config = {"rollout_fragment_length": fragment, "train_batch_size": 8, "learning_starts": 12}
    config["timesteps_per_iteration"] = 24
    trainer = bench.trained("CartPole-v1", run, n_step=3, **config)
    before = trainer.row["num_steps_trained"]
    trainer.iterate()
    assert trainer.row["num_steps_trained"] - before == 8 * 24 / fragment


@pytest.mark.parametrize(
    ("given", "temperature"),
    [
        ({"type": "SoftQ"}, 1),
        ({"type": "SoftQ", "temperature": 0.5}, 0.5),
        ({"type": "EpsilonGreedy"}, None),
    ],
)
def test_softq_sets_a_temperature(given, temperature):
    plan = plan_of({"exploration_config": given}, run="DQN")
    assert plan.option("exploration_temperature") == temperature


def test_boltzmann_exploration_draws_from_the_softmax():
    exploration = Boltzmann([], [3], explores=True, random_steps=0, temperature=0.5)
    q_values = np.tile(np.float32([np.log(3) / 2, 0, MASKED_OUT]), (4000, 1))
    actions = exploration.act(q_values, 0, [], np.random.default_rng(0))
    assert exploration.probabilities(q_values, 0)[0] == pytest.approx([0.75, 0.25, 0])
    assert np.bincount(actions) / 4000 == pytest.approx([0.75, 0.25], abs=0.02)


@pytest.mark.usefixtures("on_both_paths")
@pytest.mark.parametrize(("temperature", "share"), [(1e-4, 1.0), (1e4, 0.5)])
def test_softq_takes_the_place_of_epsilon(bench, temperature, share):
    exploration = {"type": "SoftQ", "temperature": temperature}
    config = {"env_config": {"masked": True}, "learning_starts": 0, "lr": 0}
    trainer = bench.trainer(Cue, "DQN", exploration_config=exploration, **config)
    head = learner_of(trainer).module["default_policy"].af
    list(head.parameters())[-1].data[1] += 20
    trainer.algorithm.env_runner_group.sync_weights(
        from_worker_or_learner_group=trainer.algorithm.learner_group, inference_only=True
    )
    runner = trainer.algorithm.env_runner
    if bench.fast:
        actions = [runner.collect(0).by_policy["default_policy"].actions for _ in range(50)]
    else:
        actions = [episode.get_actions() for episode in runner.sample(num_episodes=200)]
    assert np.concatenate(actions).mean() == pytest.approx(share, abs=0.12)
