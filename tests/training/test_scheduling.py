"""Sweeps under a scheduler or a time budget. Tune runs them on the shared Ray."""

import pytest
from ray.tune.schedulers import HyperBandScheduler, ResourceChangingScheduler
from starts import Output
from sweeps import plan_of, start
from toy_envs import Corridor

from sagemaker_rl.errors import UserError
from sagemaker_rl.training.search.scheduling import new_scheduler
from sagemaker_rl.training.trials.start_and_end_messages import seed_summaries

pytestmark = pytest.mark.usefixtures("shared_ray")


def test_asha_from_hyperparameters_follows_the_budget_and_the_score():
    given = {"rl.training.scheduler": '"ASHA"', "rl.training.stop.timesteps_total": 900}
    scheduler = new_scheduler(plan_of((0,), given, checkpoint_score_attr="min-episode_len_mean"))
    assert (scheduler.metric, scheduler._mode) == ("episode_len_mean", "min")
    assert [rung for rung, _ in scheduler._brackets[0]._rungs][-2:] == [300, 100]


@pytest.mark.parametrize(
    ("scheduler", "message"),
    [
        ("asha", "Add one to the stop rule"),
        ("ahsa", "must be asha, pbt, or an instance"),
        (HyperBandScheduler, "must be asha, pbt, or an instance"),
        (ResourceChangingScheduler(), "is not supported"),
    ],
)
def test_a_scheduler_that_cannot_work_is_refused(scheduler, message):
    with pytest.raises(UserError, match=message):
        new_scheduler(plan_of(scheduler=scheduler))


@pytest.mark.slow
def test_asha_ends_poor_trials_and_remembers_good_ones_when_it_resumes(tmp_path, capsys):
    options = {"scheduler": "asha", "stop": {"training_iteration": 9}, "max_concurrent_trials": 1}
    first = start(tmp_path, plan_of([3, 1], **options))
    assert (first.iterations, first.best) == ([9, 1], 0)
    ended = [line for line in capsys.readouterr().out.splitlines() if "ended early" in line]
    assert ended == ["Trial 1: It is ended early, at 40 steps."]
    assert not start(tmp_path, plan_of([3, 1], **options)).had_work
    assert start(tmp_path, plan_of([3, 1, 2], **options)).iterations == [9, 1, 1]


@pytest.mark.slow
def test_a_scheduler_may_pause_trials(tmp_path):
    # The first bracket of two trains to the end. The second pauses after one iteration, and halves.
    scheduler = HyperBandScheduler(max_t=2, reduction_factor=2)
    plan = plan_of([1, 2, 4, 3], scheduler=scheduler, stop={"training_iteration": 4})
    result = start(tmp_path, plan)
    assert (result.iterations, result.best) == ([2, 2, 2, 1], 2)


@pytest.mark.slow
def test_a_time_budget_ends_an_endless_sweep_and_counts_over_starts(tmp_path):
    plan = plan_of([1, 2], time_budget_s=20, max_concurrent_trials=1, checkpoint_freq=0)
    first = start(tmp_path, plan)
    assert first.iterations[0] > 0 == first.iterations[1]
    assert start(tmp_path, plan).iterations == first.iterations


def test_seeds_are_summed_up_by_their_other_settings(tmp_path):
    env_config = {"pay": {"grid_search": [1, 2]}}
    seeds = {"grid_search": [0, 1]}
    output = Output(tmp_path).start(Corridor, 1, seed=seeds, env_config=env_config)
    by_pay = {1: [], 2: []}
    for spec in output.trained:
        reward = spec.store.latest().record.metrics["episode_reward_mean"]
        by_pay[spec.plan.config["env_config"]["pay"]].append(reward)
    for line, (one, other) in zip(
        seed_summaries(output.trained), (by_pay[2], by_pay[1]), strict=True
    ):
        assert f"a mean of {(one + other) / 2:.5g} " in line
        assert line.endswith(f"deviation of {abs(one - other) / 2**0.5:.3g}.")
