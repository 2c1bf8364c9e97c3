"""The score of an evaluation during training is that of the policy which is served."""

import functools

import gymnasium
import numpy as np
import pytest
from logged_toys import record_noise
from ray.rllib.callbacks.callbacks import RLlibCallback
from scored_envs import Course, TwoCourses
from toy_envs import Corridor

from sagemaker_rl.algorithms.rllib import runners
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.training.trials.progress import log_line

EVALUATED = {"evaluation_interval": 1, "evaluation_duration": 2}
FEATURES = {
    "filter": {"observation_filter": "MeanStdFilter"},
    "stock": {"launcher": {"fast": False}},
    "runner": {"num_workers": 1},
    "unmerged": {"num_workers": 1, "merge_env_runner_states": False},
    "evaluator": {"evaluation_num_env_runners": 1},
    "parallel": {"evaluation_num_env_runners": 1, "evaluation_parallel_to_training": True},
    "lstm": {
        "model": {"fcnet_hiddens": [8], "use_lstm": True, "lstm_cell_size": 8, "max_seq_len": 5}
    },
    "envs": {"num_envs_per_worker": 2},
    "agents": {"policies": ["near", "far"]},
    "learner": {"num_learners": 1},
    "heat-up": {"learning_starts": 10_000},
}
IN_ENV = {"filter": {"offset": 100}, "mask": {"masked": True}, "real": {"real": True}}


def settings_for(features):
    # With no discount, two iterations are enough for the actions to depend on the observations.
    config = EVALUATED | {"gamma": 0}
    env_config = {}
    for name in features.split():
        assert name in FEATURES | IN_ENV
        config |= FEATURES.get(name, {})
        env_config |= IN_ENV.get(name, {})
    return (TwoCourses if "agents" in features else Course), config | {"env_config": env_config}


def assert_served_score(bench, trainer, env):
    served = evaluate(bench.publish(trainer), env=env, episodes=1)
    assert trainer.row["evaluation_return_mean"] == pytest.approx(served.rewards[0], abs=1e-3)
    assert trainer.row["evaluation_length_mean"] == served.lengths[0]


def slow(*case):
    return pytest.param(*case, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("algorithm", "features"),
    [
        ("PPO", ""),
        ("PPO", "filter mask"),
        ("PPO", "filter real envs"),
        slow("PPO", "filter mask stock"),
        slow("PPO", "filter lstm envs"),
        slow("PPO", "filter mask agents"),
        ("A2C", "filter mask"),
        slow("ACER", "filter mask"),
        slow("DQN", ""),
        ("DQN", "filter mask"),
        slow("DQN", "filter stock heat-up"),
        slow("Rainbow", "filter mask"),
        slow("QRDQN", "filter"),
        ("NEC", "filter mask"),
        slow("SAC", "real"),
        ("SAC", "filter real"),
        slow("SAC", "filter stock"),
        ("TD3", "filter real"),
        slow("DDPG", "real heat-up"),
        slow("APPO", "filter real"),
        slow("IMPALA", "mask"),
        slow("PPO", "filter mask runner"),
        slow("PPO", "filter real parallel"),
        slow("PPO", "filter real agents unmerged"),
        slow("DQN", "filter mask evaluator"),
        slow("DQN", "mask runner stock"),
        slow("SAC", "filter real runner"),
        slow("IMPALA", "filter real runner"),
        slow("APPO", "real learner"),
    ],
)
def test_evaluation_in_training_agrees_with_evaluate(bench, algorithm, features):
    env, config = settings_for(features)
    assert_served_score(bench, bench.trained(env, algorithm, iterations=2, **config), env)


@pytest.mark.parametrize(
    ("algorithm", "features"),
    [("BC", ""), ("MARWIL", "filter mask"), ("BCQ", "filter mask"), ("CQL", "filter real")],
)
@pytest.mark.slow
def test_they_agree_on_logged_data(bench, tmp_path, algorithm, features):
    env, config = settings_for(features)
    data = record_noise(tmp_path / "data", functools.partial(env, config["env_config"]), episodes=4)
    config |= {"logged_data": str(data), "timesteps_per_iteration": 160, "holdout_fraction": 0}
    assert_served_score(bench, bench.trained(env, algorithm, **config), env)


@pytest.mark.slow
def test_they_agree_with_rollout_workers(bench, run):
    env, config = settings_for("filter real")
    trainer = run.trainer(env, **config)
    run.worker(env)
    trainer.iterate()
    assert_served_score(bench, trainer, env)


@pytest.mark.usefixtures("on_both_paths")
@pytest.mark.slow
def test_they_agree_after_a_resume(bench, tmp_path):
    env, config = settings_for("filter real")
    bench.trained(env, folder=tmp_path / "job", **config).save()
    trainer = bench.trained(env, folder=tmp_path / "job", **config)
    assert trainer.row["training_iteration"] == 2
    assert_served_score(bench, trainer, env)


@pytest.mark.parametrize("algorithm", ["PPO", "TD3"])
def test_evaluation_explores_when_the_user_says_so(bench, algorithm):
    env, config = settings_for("real")
    result = bench.trainer(env, algorithm, evaluation_config={"explore": True}, **config).iterate()
    assert result["evaluation"]["episode_reward_min"] < result["evaluation"]["episode_reward_max"]


def test_parallel_evaluation_is_dropped_with_its_reason(bench):
    config = {"evaluation_interval": 1, "evaluation_duration": "auto", **FEATURES["parallel"]}
    plan = bench.spec(Course, **config).plan
    assert not plan.option("evaluation_parallel_to_training")
    assert plan.option("evaluation_duration") == 10
    assert "it would score the weights of the iteration before" in "".join(plan.notices)


class Uneven(Corridor):
    """Every step pays 1. Episodes of the first copy have 2 steps, and those of the second 30."""

    def __init__(self, config):
        super().__init__({"pay": 0, "bonus": 1, "length": (2, 30)[config.vector_index]})


class Rising(Corridor):
    """The nth episode pays n."""

    def __init__(self, config):
        super().__init__({"pay": 0, "bonus": 0, "length": 1})

    def reset(self, **options):
        self.config["bonus"] += 1
        return super().reset(**options)


def test_short_episodes_count_no_more_than_long_ones(bench):
    config = {
        "evaluation_interval": 1,
        "evaluation_duration": 4,
        "evaluation_config": {"num_envs_per_worker": 2},
    }
    assert bench.trained(Uneven, **config).row["evaluation_return_mean"] == 16


def test_the_score_is_of_all_this_evaluations_episodes_and_no_others(bench):
    trainer = bench.trained(
        Rising, evaluation_interval=1, evaluation_duration=5, metrics_num_episodes_for_smoothing=2
    )
    assert trainer.row["evaluation_return_mean"] == 3
    trainer.iterate()
    assert trainer.row["evaluation_return_mean"] == 8


IN_STEPS = {
    "evaluation_interval": 1,
    "evaluation_duration": 3,
    "evaluation_duration_unit": "timesteps",
}


def test_an_evaluation_shorter_than_an_episode_plays_that_to_its_end(bench):
    trainer = bench.trained(Course, iterations=2, **IN_STEPS)
    assert_served_score(bench, trainer, Course)


def test_an_endless_episode_gives_one_warning_and_training_goes_on(bench, monkeypatch, capsys):
    monkeypatch.setattr(runners, "MOST_EXTRA_STEPS", 30)
    trainer = bench.trained(Corridor, iterations=2, env_config={"length": -1}, **IN_STEPS)
    assert "evaluation_return_mean" not in trainer.row
    assert capsys.readouterr().out.count("Set `horizon`") == 1
    assert trainer.algorithm.eval_env_runner.checked_envs()[0].adapter.env.steps == 3 + 30 + 3


def test_episodes_that_only_a_callbacks_wrapper_ends_are_scored(bench):
    class Limits(RLlibCallback):
        def on_environment_created(self, *, env, **_):
            env.envs[:] = [gymnasium.wrappers.TimeLimit(own, 5) for own in env.envs]

    row = bench.trained(Corridor, callbacks=Limits, env_config={"length": -1}, **EVALUATED).row
    assert row["evaluation_length_mean"] == 5


def by_sampling(algorithm, group):
    (episodes,) = group.foreach_env_runner(lambda runner: runner.sample(num_episodes=3))
    return (
        {
            "env_runners": {"episode_return_mean": np.mean([e.get_return() for e in episodes])},
            "sharpe": 1.5,
        },
        30,
        30,
    )


def as_in_rllibs_example(algorithm, group):
    reports = group.foreach_env_runner(
        lambda runner: (runner.sample(num_episodes=3), runner.get_metrics())[1]
    )
    algorithm.metrics.aggregate(reports, key=("evaluation", "env_runners"))
    return (
        algorithm.metrics.peek(("evaluation", "env_runners")) | {"sharpe": np.float32(1.5)},
        30,
        30,
    )


def in_the_old_form(algorithm, group):
    return {"episode_reward_mean": 70.0, "sharpe": 1.5}


@pytest.mark.parametrize("function", [by_sampling, as_in_rllibs_example, in_the_old_form])
def test_the_results_of_a_users_function_are_kept(bench, function):
    config = {"evaluation_interval": 2, "evaluation_config": {"env_config": {"pay": 0, "bonus": 7}}}
    config |= {"training": {"stop": {"evaluation/sharpe": 1.5}}}
    trainer = bench.trained(Corridor, custom_eval_function=function, **config)
    assert not trainer.is_finished
    trainer.iterate()
    own = {key: value for key, value in trainer.row.items() if key.startswith("evaluation/")}
    assert trainer.row["evaluation_return_mean"] == 70
    assert own == {"evaluation/sharpe": 1.5}
    assert trainer.is_finished
    assert "evaluation[sharpe]: 1.5" in log_line(trainer.row, with_trial=False)
    trainer.iterate()
    assert trainer.row["evaluation/sharpe"] is None


def test_a_function_that_returns_no_dictionary_is_told_so(bench):
    with pytest.raises(UserError, match="returned float for its results"):
        bench.trained(
            Corridor, evaluation_interval=1, custom_eval_function=lambda algorithm, group: 1.5
        )


def test_a_function_without_the_score_that_ranks_checkpoints_gets_a_warning(bench, capsys):
    config = {
        "evaluation_interval": 1,
        "training": {"checkpoint_score_attr": "evaluation_return_mean"},
    }
    bench.trained(Corridor, custom_eval_function=lambda algorithm, group: {"sharpe": 1}, **config)
    assert "The evaluation function returns no `episode_return_mean`" in capsys.readouterr().out


def test_what_callbacks_report_in_evaluation_is_kept(bench):
    class Judge(RLlibCallback):
        def on_episode_end(self, *, episode, metrics_logger, **_):
            metrics_logger.log_value("steps", len(episode))

        def on_evaluate_end(self, *, evaluation_metrics, **_):
            evaluation_metrics["double"] = (
                2 * evaluation_metrics["env_runners"]["episode_return_mean"]
            )

    row = bench.trained(
        Corridor, callbacks=Judge, env_config={"pay": 0, "bonus": 1}, **EVALUATED
    ).row
    assert (row["evaluation/double"], row["evaluation/steps_mean"]) == (20, 10)
