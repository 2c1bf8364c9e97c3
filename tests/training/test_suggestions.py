"""A `search_alg`: its trials are made one by one, and none is made twice."""

import sys

import pytest
from ray import tune
from ray.tune.search import ConcurrencyLimiter, Searcher
from ray.tune.search.optuna import OptunaSearch
from sweeps import plan_of, prepared, start, train_here

from sagemaker_rl.errors import UserError

pytestmark = pytest.mark.usefixtures("shared_ray")
SEARCH = {"search_alg": "optuna", "num_samples": 3, "stop": {"training_iteration": 1}}


def bonus_of(spec):
    return spec.plan.config["env_config"]["bonus"]


def search_here(folder, plan):
    """Returns the trials that it had to train, and the searcher."""
    trained = []
    with prepared(folder, plan) as (workspace, specs):
        suggestions = workspace.suggestions
        while spec := specs.pop(0) if specs else suggestions.next_spec():
            if spec.store.latest() is None:
                train_here(spec)
                trained.append(spec)
            suggestions.note_end(spec.index)
        assert not suggestions.has_more
        return trained, suggestions._searcher


@pytest.mark.parametrize("searcher", ["optuna", OptunaSearch(seed=0)], ids=["name", "object"])
def test_a_resumed_search_knows_its_earlier_trials_and_repeats_none(tmp_path, searcher):
    def search(trials):
        options = SEARCH | {"search_alg": searcher, "num_samples": trials}
        return search_here(tmp_path, plan_of(tune.uniform(0, 1), config={"seed": 0}, **options))

    first, _ = search(2)
    second, optuna = search(3)
    assert [spec.index for spec in first + second] == [0, 1, 2]
    bonuses = set(map(bonus_of, first + second))
    told = {own.params["env_config/bonus"]: own.value for own in optuna._ot_study.trials}
    assert len(bonuses) == 3
    assert told == pytest.approx({bonus: 10 * bonus for bonus in bonuses})


def test_a_search_ends_when_all_valid_choices_are_tried(tmp_path, capsys):
    config = {"seed": 0, "gamma": {"grid_search": [0.5, 7]}}
    config["model"] = {"fcnet_hiddens": tune.choice([[4], [2, 2]])}
    plan = plan_of(0, config=config, **SEARCH)
    trained, _ = search_here(tmp_path, plan)
    layers = [spec.plan.config["model_config"]["fcnet_hiddens"] for spec in trained]
    assert sorted(layers) == [[2, 2], [4]]
    assert "nothing new to try after 2 trial(s)" in capsys.readouterr().out
    assert search_here(tmp_path, plan)[0] == []


def test_a_limiter_waits_for_the_running_trial(tmp_path):
    options = SEARCH | {"search_alg": ConcurrencyLimiter(OptunaSearch(), 1)}
    with prepared(tmp_path, plan_of(tune.uniform(0, 1), **options)) as (workspace, (spec,)):
        assert workspace.suggestions.next_spec() is None
        workspace.suggestions.note_end(spec.index)
        assert workspace.suggestions.next_spec().index == 1


@pytest.mark.parametrize(
    ("bonus", "options", "message"),
    [
        (0, {}, "has nothing to search"),
        ([0, 1], {"num_samples": 1}, "Set `num_samples`"),
        ([0, 1], {"scheduler": "pbt"}, "Remove `search_alg`"),
        ([0, 1], {"search_alg": "hyperopt"}, "must be optuna, or an instance"),
        ([0, 1], {"search_alg": OptunaSearch(metric="loss", mode="min")}, "its own `metric`"),
        ([0, 1], {"search_alg": Searcher()}, "does not take the spaces"),
        (tune.randn(0, 1), {}, "cannot search these spaces"),
        (0, {"config": {"gamma": tune.uniform(2, 3)}}, "gamma"),
    ],
)
def test_a_search_that_cannot_work_is_refused(tmp_path, bonus, options, message):
    with pytest.raises(UserError, match=message):
        search_here(tmp_path, plan_of(bonus, **SEARCH | options))


def test_a_missing_optuna_is_named_with_its_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "optuna", None)
    with pytest.raises(UserError, match=r'pip install ".\[optuna\]"'):
        search_here(tmp_path, plan_of([0, 1], **SEARCH))


@pytest.mark.parametrize(
    ("key", "text", "expected"),
    [
        ("lr", '{"loguniform": ["1e-5", 0.01]}', ("Float", 1e-5, 0.01, "LogUniform")),
        ("gamma", '{"uniform": [0, 1]}', ("Float", 0, 1, "Uniform")),
        ("num_sgd_iter", '{"uniform": [1, 9]}', ("Integer", 1, 9, "Uniform")),
        ("num_epochs", '{"randint": [1, 9]}', ("Integer", 1, 9, "Uniform")),
    ],
)
def test_a_hyperparameter_can_be_a_range(key, text, expected):
    plan = plan_of(0, {f"rl.training.config.{key}": text})
    (space,) = (plan.get(*path) for path in plan.searched_paths)
    assert (type(space).__name__, space.lower, space.upper, str(space.sampler)) == expected


@pytest.mark.parametrize(
    "text", ['{"loguniform": [0, 1]}', '{"uniform": [1, 0]}', '{"uniform": 1}']
)
def test_a_wrong_range_is_refused(text):
    with pytest.raises(UserError, match="whose low is under its high"):
        plan_of(0, {"rl.training.config.gamma": text})


def test_a_choice_in_json_is_pointed_to_a_grid():
    with pytest.raises(UserError, match=r"from 0 to 1.*grid_search"):
        plan_of(0, {"rl.training.config.gamma": '{"choice": [0.5, 0.9]}'})


@pytest.mark.parametrize("samples", [1, 4])
def test_an_envs_own_dictionary_is_no_range_and_a_sweep_says_so(samples):
    given = {"rl.training.config.env_config.demand": '{"uniform": [0, 9]}'}
    plan = plan_of(0, given, num_samples=samples)
    assert plan.config["env_config"]["demand"] == {"uniform": [0, 9]}
    assert any("demand' reaches the env" in notice for notice in plan.notices) == (samples > 1)


@pytest.mark.slow
def test_tune_runs_a_search_under_asha(tmp_path):
    options = SEARCH | {"scheduler": "asha", "stop": {"training_iteration": 9}}
    result = start(tmp_path, plan_of([1, 2, 3], config={"seed": 0}, **options))
    assert sorted(map(bonus_of, result.specs)) == [1, 2, 3]
    assert bonus_of(result.specs[result.best]) == 3
    assert result.iterations[result.best] == 9
