"""Population based training, on a corridor that only trials with a learning rate can learn."""

import numpy as np
import pytest
from ray import tune
from ray.tune.schedulers import PopulationBasedTraining
from starts import OFF_POLICY
from sweeps import plan_of, prepared, start, train_here

from sagemaker_rl.errors import UserError
from sagemaker_rl.training.checkpoints.store import REPLAY_BUFFER

pytestmark = pytest.mark.usefixtures("shared_ray")
PBT = {"scheduler": "pbt", "stop": {"training_iteration": 8}}


def generation(workspace, specs):
    specs = workspace.population.next_generation(specs)
    for spec in specs:
        train_here(spec)
    return specs


def test_the_worst_takes_over_the_best_and_keeps_its_new_settings_when_it_resumes(tmp_path):
    config = {**OFF_POLICY, "lr": tune.uniform(0.001, 0.1), "seed": 3}
    config["env_config"] = {"pay": 0, "bonus": tune.sample_from(lambda _: np.random.rand())}
    plan = plan_of(config=config, run="DQN", num_samples=3, **PBT)
    with prepared(tmp_path, plan) as (workspace, specs):
        specs = generation(workspace, specs)
        worst, middle, best = sorted(specs, key=lambda own: own.plan.config["env_config"]["bonus"])
        evolved = workspace.population.next_generation(specs)
    child = evolved[worst.index]
    assert evolved[middle.index].settings == middle.settings
    assert child.store.latest().record.files == best.store.latest().record.files
    assert REPLAY_BUFFER in child.store.latest().record.files
    assert child.plan.config["env_config"] == best.plan.config["env_config"]
    assert child.plan.option("lr") not in (best.plan.option("lr"), worst.plan.option("lr"))

    with prepared(tmp_path, plan) as (workspace, specs):
        resumed = generation(workspace, specs)
    assert [spec.settings for spec in resumed] == [spec.settings for spec in evolved]
    record = child.store.latest().record
    assert (record.metrics["trial"], record.metrics["training_iteration"]) == (child.index, 2)
    params = record.description["params"]
    assert params["lr"] == child.plan.option("lr")
    (earlier,) = params["earlier_settings"]
    assert earlier["settings"] == {"rl.training.config.lr": best.plan.option("lr")}


def test_tunes_object_gives_its_mutations_and_invalid_ones_are_skipped(tmp_path):
    mutations = {"sgd_minibatch_size": lambda: 999, "lambda": [0.1, 0.2], "gamma": [0.5, 0.6, 0.7]}
    scheduler = PopulationBasedTraining(
        "timesteps_total",
        perturbation_interval=80,
        hyperparam_mutations=mutations,
        resample_probability=0,
        perturbation_factors=(9, 9),
    )
    config = {"gamma": 0.5, "seed": {"grid_search": [4]}}
    plan = plan_of([0, 1], config=config, scheduler=scheduler, stop={"training_iteration": 9})
    with prepared(tmp_path, plan) as (workspace, specs):
        assert {spec.plan.option("lambda") for spec in specs} <= {0.1, 0.2}
        child, _ = workspace.population.next_generation(generation(workspace, specs))
    assert child.store.latest().record.metrics["timesteps_total"] == 80
    assert child.generation_end == {"timesteps_total": 160}
    assert child.plan.config["env_config"]["bonus"] == 1
    assert child.plan.option("minibatch_size") == 40
    assert child.plan.option("gamma") in (0.5, 0.6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bonuses": 0}, "has nothing to change"),
        ({"bonuses": [0]}, "needs several trials"),
        ({"stop": {"episode_reward_mean": 1}}, "Add one to the stop rule"),
        ({"config": {"model": {"fcnet_hiddens": {"grid_search": [[2], [3]]}}}}, "networks differ"),
        ({"scheduler": PopulationBasedTraining(custom_explore_fn=dict)}, "custom_explore_fn"),
        ({"scheduler": PopulationBasedTraining(hyperparam_mutations={"lrr": [1]})}, "'lr'"),
    ],
)
def test_a_population_that_cannot_work_is_refused(tmp_path, options, message):
    with pytest.raises(UserError, match=message), prepared(tmp_path, plan_of(**PBT | options)):
        pass


@pytest.mark.slow
def test_tune_runs_generations_and_a_trial_that_cannot_learn_takes_over_one_that_can(tmp_path):
    scheduler = PopulationBasedTraining(
        "training_iteration", perturbation_interval=15, hyperparam_mutations={"gamma": [0.1, 0.2]}
    )
    config = {"lr": {"grid_search": [0, 0.05]}, "env_config": {}, "seed": 0}
    config["metrics_num_episodes_for_smoothing"] = 8
    plan = plan_of(config=config, scheduler=scheduler, stop={"training_iteration": 30})
    result = start(tmp_path, plan)
    assert result.iterations == [30, 30]
    rewards = [row["episode_reward_mean"] for row in result.specs[0].store.history()]
    assert len(rewards) == 30 and rewards[14] < 7 and rewards[-1] > 9
    assert result.specs[0].store.latest().record.description["params"]["lr"] == 0.05
