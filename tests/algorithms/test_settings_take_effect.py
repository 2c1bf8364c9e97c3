"""Stock RLlib accepts most of these keys and ignores them, so each test looks at the effect."""

import numpy as np
import pytest
import torch
from bench import collect, layer_widths, learner_of, policy_learner_of, replay_of
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from toy_envs import Corridor, Spaces

from sagemaker_rl.algorithms.rllib.to_rllib_config import build_config
from sagemaker_rl.config.placement import Placement
from sagemaker_rl.training.hosts import resources
from sagemaker_rl.training.hosts.room import Room
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.prepare.preflight import Preflight


def optimiser_of(trainer):
    return next(iter(learner_of(trainer)._named_optimizers.values()))


def updates_of(trainer):
    return int(optimiser_of(trainer).state_dict()["state"].get(0, {"step": 0})["step"])


@pytest.mark.parametrize("key", ["model", "model_config"])
def test_model_dictionary_shapes_the_network(bench, key):
    trainer = bench.trainer(
        Corridor, **{key: {"fcnet_hiddens": [7, 5], "fcnet_activation": "relu"}}
    )
    encoder = trainer.algorithm.get_module().encoder
    assert layer_widths(encoder) == [7, 5]
    assert any(isinstance(layer, torch.nn.ReLU) for layer in encoder.modules())


def test_top_level_vf_share_layers_shares_them(bench):
    modules = [
        learner_of(bench.trainer(Corridor, vf_share_layers=share)).module for share in (True, False)
    ]
    assert [layer_widths(module["default_policy"].encoder) for module in modules] == [
        [16],
        [16, 16],
    ]


@pytest.mark.usefixtures("on_both_paths")
def test_old_epoch_and_minibatch_keys_set_the_number_of_updates(bench):
    # 100 steps in 10 episodes, to each of which RLlib's own learner adds a row for its last value.
    trainer = bench.trained(Corridor, train_batch_size=100, sgd_minibatch_size=55, num_sgd_iter=7)
    assert updates_of(trainer) == (13 if trainer.spec.algorithm_spec.is_fast else 14)


@pytest.mark.usefixtures("on_both_paths")
def test_schedules_move(bench):
    trainer = bench.trained(
        Corridor, lr_schedule=[[0, 0.1], [240, 0.02]], entropy_coeff_schedule=[[0, 0.4], [480, 0.0]]
    )
    assert optimiser_of(trainer).param_groups[0]["lr"] == pytest.approx(0.06)
    assert trainer.row["learners"]["default_policy"]["curr_entropy_coeff"] == pytest.approx(0.3)


def test_num_envs_per_worker_makes_that_many_with_their_own_index(bench):
    envs = bench.trainer(Corridor, num_envs_per_worker=3).algorithm.env_runner.env.unwrapped.envs
    assert [env.unwrapped.config.vector_index for env in envs] == [0, 1, 2]


@pytest.mark.usefixtures("on_both_paths")
def test_dqn_keys(bench):
    trainer = bench.trainer(
        Corridor,
        "DQN",
        buffer_size=70,
        learning_starts=100,
        hiddens=[9],
        prioritized_replay=False,
        adam_epsilon=0.01,
        schedule_max_timesteps=1000,
        exploration_fraction=0.5,
        exploration_final_eps=0.2,
    )
    trainer.iterate()
    assert trainer.row["timesteps_total"] == 60
    assert updates_of(trainer) == 0
    trainer.iterate()
    assert updates_of(trainer) == 6
    module = trainer.algorithm.get_module()
    buffer = replay_of(trainer)
    assert buffer.get_num_timesteps() == 70
    assert buffer.get_state().get("priorities", buffer.get_state().get("_sum_segment")) is None
    assert layer_widths(module.af) == [9, 2]
    assert optimiser_of(trainer).param_groups[0]["eps"] == 0.01
    assert [module.epsilon_schedule.update(step) for step in (0, 250, 900)] == pytest.approx(
        [1, 0.6, 0.2]
    )


def test_sac_takes_lr_and_train_batch_size(bench):
    trainer = bench.trained(
        Spaces, "SAC", env_config={"actions": "uneven"}, lr=0.02, actor_lr=0.001
    )
    rates = {
        name: opt.param_groups[0]["lr"]
        for name, opt in learner_of(trainer)._named_optimizers.items()
    }
    assert (rates["default_policy_qf"], rates["default_policy_alpha"]) == (0.02, 0.02)
    assert rates["default_policy_policy"] == 0.001
    assert trainer.row["num_steps_trained"] == 16 * updates_of(trainer)


def test_horizon_truncates_and_no_done_at_end_never_terminates(bench):
    for config, length in (({"horizon": 4}, 4), ({"no_done_at_end": True}, 10)):
        runner = bench.trainer(Corridor, **config).algorithm.env_runner
        batch = collect(runner)
        (episode,) = runner.sample(num_episodes=1)
        assert (batch.lengths[0], batch.truncated[0], batch.terminated[0]) == (length, True, False)
        assert (len(episode), episode.is_truncated, episode.is_terminated) == (length, True, False)


@pytest.mark.parametrize(("limit", "learned"), [(True, 1.0), (2.5, 2.5), (None, 7.0)])
@pytest.mark.usefixtures("on_both_paths")
def test_clip_rewards_clips_what_is_learned_but_not_what_is_reported(bench, limit, learned):
    trainer = bench.trained(Corridor, env_config={"pay": 0, "bonus": 7}, clip_rewards=limit)
    learner = learner_of(trainer)
    runner = trainer.algorithm.env_runner
    if trainer.spec.algorithm_spec.is_fast:
        # Of an episode's last step, the value target is the reward.
        assert policy_learner_of(trainer).columns_of(collect(runner))["value_targets"][
            9
        ] == pytest.approx(learned, abs=1e-4)
    else:
        batch = learner._learner_connector(
            rl_module=learner.module, batch={}, episodes=runner.sample(num_episodes=1)
        )
        assert batch["default_policy"]["rewards"].max() == learned
    assert trainer.row["episode_reward_mean"] == 70


@pytest.mark.usefixtures("on_both_paths")
def test_observation_filter_normalises(bench):
    trainer = bench.trained(
        Spaces, env_config={"observations": "far"}, observation_filter="MeanStdFilter"
    )
    runner = trainer.algorithm.env_runner
    if trainer.spec.algorithm_spec.is_fast:
        seen = collect(runner).observations
    else:
        seen = np.concatenate([episode.get_observations() for episode in runner.sample()])
    assert abs(seen.mean()) < 0.3
    assert seen.std() == pytest.approx(1, abs=0.2)


def test_scores_cover_the_smoothing_window_across_iterations(bench):
    trainer = bench.trained(
        Corridor, env_config={"pay": 0, "bonus": 1}, metrics_smoothing_episodes=20
    )
    trainer.algorithm.env_runner.env.unwrapped.envs[0].unwrapped.config["bonus"] = 2
    trainer.iterate()
    # 8 episodes of the first iteration, and the 12 of the second.
    assert trainer.row["episode_reward_mean"] == pytest.approx((8 * 10 + 12 * 20) / 20)
    assert (trainer.row["episode_reward_min"], trainer.row["episode_reward_max"]) == (10, 20)


def test_no_reward_is_reported_before_an_episode_ends(bench):
    stop = {"episode_reward_mean": -100}
    trainer = bench.trained(Corridor, env_config={"length": 200}, training={"stop": stop})
    assert (trainer.row["episode_reward_mean"], trainer.is_finished) == (None, False)
    trainer.iterate()
    assert trainer.is_finished


@pytest.mark.parametrize(
    ("stop", "iterations"),
    [
        ({"timesteps_total": 300}, 3),
        ({"episodes_total": 13}, 2),
        ({"training_iteration": 2}, 2),
        ({"time_total_s": 1e-6}, 1),
        ({"num_env_steps_sampled_lifetime": 121}, 2),
        ({"env_runners/episode_return_mean": 0}, 1),
        ({"learners/default_policy/entropy": 0.01}, 1),
    ],
)
def test_stop_keys(bench, stop, iterations):
    trainer = bench.trainer(Corridor, training={"stop": stop})
    while not trainer.is_finished and trainer.row["training_iteration"] < 5:
        trainer.iterate()
    assert trainer.row["training_iteration"] == iterations


@pytest.mark.usefixtures("on_both_paths")
def test_dqn_ends_on_its_step_budget(bench):
    trainer = bench.trained(
        Corridor, "DQN", iterations=2, training={"stop": {"timesteps_total": 80}}
    )
    assert trainer.row["timesteps_total"] == 80


def test_evaluation_is_reported_under_its_own_name(bench):
    evaluation = {"explore": False, "env_config": {"bonus": 100}}
    trainer = bench.trained(
        Corridor, evaluation_interval=1, evaluation_num_episodes=2, evaluation_config=evaluation
    )
    assert trainer.row["evaluation_return_mean"] >= 1000 > trainer.row["episode_reward_max"]


@pytest.mark.parametrize("as_given", [lambda config: config, lambda config: config.to_dict()])
def test_algorithm_config_is_a_layer_like_any_other(shared_ray, tmp_path, as_given):
    config = (
        PPOConfig()
        .environment(Corridor)
        .training(lr=0.02, lambda_=0.5, train_batch_size_per_learner=256)
    )
    config.rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[11]))
    hyperparameters = {"rl.training.config.train_batch_size": "512"}
    plan = make_plan(
        {"training": {"run": "PPO", "config": as_given(config)}}, hyperparameters, cpus=2
    )
    built = build_config(
        Preflight(Room(2, 0), tmp_path, tmp_path).check(0, plan, None).algorithm_spec
    )
    assert (built.lr, built.lambda_, built.total_train_batch_size) == (0.02, 0.5, 512)
    assert built.rl_module_spec.model_config["fcnet_hiddens"] == [11]
    assert not plan.notices


def test_algorithm_config_names_its_algorithm():
    assert make_plan(DQNConfig().environment("CartPole-v1"), {}, cpus=2).algorithm.name == "DQN"


@pytest.mark.parametrize(
    ("config", "gpus_by_bundle"),
    [
        ({"num_gpus": 1}, [1]),
        ({"num_gpus": 0.5}, [0.5]),
        ({"num_gpus": 2}, [0, 1, 1]),
        ({"num_gpus": 0}, [0]),
        ({"num_gpus_per_learner": 1, "num_workers": 1, "num_gpus_per_worker": 0.25}, [1, 0.25]),
    ],
)
def test_gpus_are_requested_from_ray(config, gpus_by_bundle):
    plan = make_plan(
        {"training": {"env": "CartPole-v1", "run": "PPO", "config": config}}, {}, cpus=1
    )
    assert [
        bundle.get("GPU", 0)
        for bundle in resources.resource_request(plan, Placement.asked_by(plan)).bundles
    ] == gpus_by_bundle


def test_only_an_evaluated_checkpoint_can_be_the_best_by_evaluation(bench):
    training = {"checkpoint_score_attr": "evaluation/episode_reward_mean"}
    trainer = bench.trainer(
        Corridor, training=training, evaluation_interval=2, evaluation_num_episodes=1
    )
    for _ in range(3):
        trainer.iterate()
        trainer.save()
    assert trainer.spec.store.best(trainer.spec.plan.score).iteration == 2


@pytest.mark.parametrize("actions", ["discrete", "multi_discrete", "tuple"])
def test_kl_of_a_confident_policy_is_finite_so_it_is_no_fault(bench, actions):
    trainer = bench.trainer(Spaces, env_config={"actions": actions}, launcher={"fast": False})
    module = learner_of(trainer).module["default_policy"]
    distribution = module.get_exploration_action_dist_cls()
    observation = torch.zeros(1, *module.observation_space.shape)
    logits = torch.zeros_like(module.forward_train({"obs": observation})["action_dist_inputs"])
    stock = module.action_dist_cls
    mild = [stock.from_logits(logits + torch.rand_like(logits)) for _ in range(2)]
    assert distribution.kl(*mild).item() == pytest.approx(mild[0].kl(mild[1]).item(), abs=1e-6)
    first = torch.eye(logits.shape[1])[:1]
    assert distribution.from_logits(-90 * first).kl(distribution.from_logits(-120 * first)) < 1e3
    # The user's own code gets torch's, which is infinite here.
    assert stock.from_logits(-90 * first).kl(stock.from_logits(-120 * first)).isinf()


def test_an_iterations_time_is_split_into_sampling_and_learning(bench, on_both_paths):
    row = bench.trained("toy_envs:make_corridor", iterations=2, env_config={"step_s": 0.005}).row
    assert row["sampling_s"] >= 120 * 0.005
    assert 0 < row["learning_s"] <= row["time_this_iter_s"] - row["sampling_s"]
