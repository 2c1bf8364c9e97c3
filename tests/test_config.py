"""The merge of defaults, script and hyperparameters."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray import tune

from sagemaker_rl.config.derived import epsilon_schedule
from sagemaker_rl.config.text import decode
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.experiment import make_plan, tune_experiment, with_changes
from sagemaker_rl.training.sweep import trial_plans

# How the SDK's estimators, the tuner and ModelTrainer each write a value.
ENCODINGS = [lambda v: v, json.dumps, str, lambda v: json.dumps(str(v)), lambda v: json.dumps(json.dumps(v))]


def plan_of(config=None, hyperparameters=None, **training):
    experiment = {"training": {"env": "CartPole-v1", "run": "PPO", "config": config or {}, **training}}
    return make_plan(experiment, {f"rl.training.{k}": v for k, v in (hyperparameters or {}).items()}, cpus=4)


@pytest.mark.parametrize("encode", ENCODINGS)
@pytest.mark.parametrize(
    ("key", "given_value", "canonical", "expected"),
    [
        ("config.lr", 0.0003, "config.lr", 0.0003),
        ("config.lr", 1e-4, "config.lr", 1e-4),
        ("config.gamma", 1, "config.gamma", 1.0),
        ("config.use_gae", False, "config.use_gae", False),
        ("config.sgd_minibatch_size", 128.0, "config.minibatch_size", 128),
        ("config.grad_clip", None, "config.grad_clip", None),
        ("config.model.fcnet_hiddens", [64, 64], "config.model_config.fcnet_hiddens", [64, 64]),
        ("config.model", {"fcnet_activation": "relu"}, "config.model_config.fcnet_activation", "relu"),
        ("config.lr_schedule", [[0, 0.1], [1e3, 0]], "config.lr", [[0, 0.1], [1000, 0.0]]),
        ("run", "DQN", "run", "DQN"),
        ("checkpoint_freq", 0, "checkpoint_freq", 0),
        ("config.env_config.MAX_Steps", 7, "config.env_config.MAX_Steps", 7),
    ],
)
def test_values_get_their_type_however_they_were_encoded(encode, key, given_value, canonical, expected):
    value = plan_of(hyperparameters={key: encode(given_value)}).settings[("training", *canonical.split("."))].value
    assert repr(value) == repr(expected)


SPELLINGS = {
    ("config", "num_epochs"): ["config.num_epochs", "config.num_sgd_iter"],
    ("config", "num_env_runners"): ["config.num_env_runners", "config.num_workers"],
    ("config", "model_config", "max_seq_len"): ["config.model.max_seq_len", "config.model_config.max_seq_len"],
    ("checkpoint_freq",): ["checkpoint_freq", "checkpoint_config.checkpoint_frequency"],
    ("stop", "timesteps_total"): ["stop.timesteps_total", "stop.num_env_steps_sampled_lifetime"],
}


def layers():
    entries = {path: st.tuples(st.sampled_from(names), st.integers(1, 99)) for path, names in SPELLINGS.items()}
    return st.fixed_dictionaries({}, optional=entries)


def nested(entries):
    tree = {}
    for key, value in entries:
        *parents, leaf = key.split(".")
        branch = tree
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = value
    return tree


@given(script=layers(), overrides=layers(), encode=st.sampled_from(ENCODINGS), as_one=st.booleans())
def test_the_highest_layer_wins_under_any_spelling(script, overrides, encode, as_one):
    dotted = {f"rl.training.{key}": encode(value) for key, value in overrides.values()}
    hyperparameters = {"rl": encode({"training": nested(overrides.values())})} if as_one else dotted
    plan = make_plan({"training": {"env": "e", "run": "PPO", **nested(script.values())}}, hyperparameters, cpus=4)
    for path, (_, value) in (script | overrides).items():
        setting = plan.settings[("training", *path)]
        assert (setting.value, setting.source) == (value, "hyperparameter" if path in overrides else "script")
    if ("checkpoint_freq",) not in script | overrides:
        assert plan.get("training", "checkpoint_freq") == 10


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=4), inner | st.text(), max_size=3),
    max_leaves=8,
)


@given(JSON_VALUES, st.sampled_from(ENCODINGS))
def test_decoding_undoes_every_encoding(value, encode):
    assert decode(encode(value)) == value


@given(
    key=st.sampled_from(
        [
            "config",
            "config.lr",
            "config.model",
            "config.model.fcnet_hiddens",
            "config.env_config",
            "config.env_config.a",
            "stop",
            "run",
            "stop.timesteps_total",
            "config.multiagent",
            "config.evaluation_config",
            "checkpoint_score_attr",
            "config.n_step",
            "config.prioritized_replay",
            "config.clip_rewards",
            "config.input",
            "env",
        ]
    ),
    value=JSON_VALUES | st.text(),
)
def test_any_value_gives_a_plan_or_a_clear_error(key, value):
    try:
        plan = plan_of(hyperparameters={key: value})
    except UserError as error:
        assert "rl.training" in str(error) or "No env" in str(error)
    else:
        assert json.dumps(plan.params(), allow_nan=False)


@pytest.mark.parametrize(
    ("hyperparameters", "message"),
    [
        (
            {"config.num_sgd_itr": 3},
            "Unknown setting 'rl.training.config.num_sgd_itr' (from a hyperparameter). Did you mean 'num_sgd_iter'?",
        ),
        ({"config.model.fcnet_hidden": [1]}, "Did you mean 'fcnet_hiddens'?"),
        ({"checkpoint_frq": 1}, "Did you mean 'checkpoint_freq'?"),
        ({"lr": 0.1}, "It belongs at 'rl.training.config.lr'."),
        ({"stop.episode_reward_men": 1}, "Did you mean 'episode_reward_mean'?"),
        ({"stop.evaluation/episode_reward_mean": 1}, "needs `evaluation_interval`"),
        ({"checkpoint_score_attr": "episode_rewad_mean"}, "Did you mean 'episode_reward_mean'?"),
        ({"run": "PPQ"}, "Unknown algorithm 'PPQ' in 'rl.training.run'. Did you mean 'PPO'?"),
        ({"config.gamma": 1.5}, "must be a number from 0 to 1, not 1.5"),
        ({"config.lr": -1}, "must be a number of 0 or more"),
        ({"config.lr": "nan"}, "must be a number"),
        ({"config.num_workers": 1.5}, "must be a whole number of 0 or more, not 1.5"),
        ({"config.use_gae": "maybe"}, "must be true or false"),
        ({"config.batch_mode": "complete_episode"}, "Did you mean 'complete_episodes'?"),
        ({"config.model.fcnet_activation": "rellu"}, "Did you mean 'relu'?"),
        ({"config.num_sgd_iter": 1, "config.num_epochs": 2}, "mean the same but differ"),
        ({"config.input": "/data"}, "is not supported"),
        ({"config.env_config": "[" * 5000 + "]" * 5000}, "nested more than 32 levels"),
    ],
)
def test_mistakes_name_the_cause_and_the_fix(hyperparameters, message):
    with pytest.raises(UserError, match=re.escape(message)):
        plan_of(hyperparameters=hyperparameters)


def test_env_config_merges_by_key_and_follows_the_scripts_types():
    script = {"env_config": {"Name": "007", "rate": 0.5, "deep": {"a": 1, "b": 2}, "kept": "true", 3: {}}}
    overrides = {"Name": 42, "rate": "2", "deep.b": "5", "NEW": "False"}
    plan = plan_of(script, {f"config.env_config.{key}": value for key, value in overrides.items()})
    expected = {"Name": "42", "rate": 2.0, "deep": {"a": 1, "b": 5}, "kept": "true", 3: {}, "NEW": False}
    assert plan.config["env_config"] == expected


def test_a_hyperparameter_beats_the_scripts_other_way_of_saying_it():
    assert plan_of({"lr_schedule": [[0, 1], [9, 0]], "lr": 0.5}).option("lr") == [[0, 1], [9, 0]]
    assert plan_of({"lr_schedule": [[0, 1], [9, 0]]}, {"config.lr": 0.1}).option("lr") == 0.1
    assert plan_of(hyperparameters={"config.env": "Acrobot-v1"}).option("env") == "Acrobot-v1"
    assert epsilon_schedule(plan_of({"exploration_final_eps": 0.3}, {"config.epsilon": 0.1}, run="DQN")) == 0.1


def test_null_removes_a_stop_key():
    stop = {"episode_reward_mean": 1, "training_iteration": 2}
    assert plan_of(hyperparameters={"stop.episode_reward_mean": None}, stop=stop).limits == {"training_iteration": 2}


def test_keys_of_another_algorithm_are_dropped_with_a_reason():
    notices = "\n".join(plan_of({"clip_param": 0.2, "num_sgd_iter": 3}, {"run": "DQN"}).notices)
    assert "clip_param' (from the script): it is a setting of PPO, and this job runs DQN" in notices
    assert "num_sgd_iter" in notices


def test_secrets_are_neither_printed_nor_stored():
    env_config = {"api_key": "s3cr3t", "db": {"Password": "s3cr3t"}, "url": "redis://me:s3cr3t@host", "max_tokens": 5}
    plan = plan_of({"env_config": env_config})
    assert "s3cr3t" not in plan.describe() + json.dumps(plan.params())
    assert "max_tokens = 5" in plan.describe()
    assert plan.config["env_config"] == env_config


def test_changes_by_an_overriding_hook_apply_under_old_names_too():
    plan = plan_of({"num_sgd_iter": 3, "lr": 0.1}, stop={"training_iteration": 1}, checkpoint_freq=4)
    changed = tune_experiment(plan, "unused")
    assert (changed["training"]["config"]["num_sgd_iter"], changed["training"]["checkpoint_freq"]) == (3, 4)
    changed["training"]["config"]["num_sgd_iter"] = 9
    changed["training"]["config"]["model"]["fcnet_hiddens"] = [3]
    changed["training"].update(checkpoint_freq=2, stop={"episodes_total": 5})
    final = with_changes(plan, tune_experiment(plan, "unused"), changed, cpus=4)
    assert (final.option("num_epochs"), final.option("lr"), final.get("training", "checkpoint_freq")) == (9, 0.1, 2)
    assert (final.limits, final.config["model_config"]) == ({"episodes_total": 5}, {"fcnet_hiddens": [3]})


def test_search_spaces_expand_to_the_same_typed_trials_on_every_start(tmp_path):
    config = {
        "lr": tune.loguniform(1e-5, 1e-1),
        "num_sgd_iter": tune.grid_search([1, 2.0]),
        "gamma": tune.grid_search([0.1, 0.2]),
        "model": {"fcnet_hiddens": [tune.choice([8]), 4]},
    }
    plan = plan_of(config, {"config.gamma": 0.9}, num_samples=2)
    first, again = ([trial.config for trial in trial_plans(plan, tmp_path)] for _ in range(2))
    assert first == again
    assert repr([trial["num_epochs"] for trial in first]) == "[1, 2, 1, 2]"
    assert len({trial["lr"] for trial in first}) == 4
    assert all((t["gamma"], t["model_config"]["fcnet_hiddens"]) == (0.9, [8, 4]) for t in first)
    with pytest.raises(UserError, match="from 0 to 1"):
        trial_plans(plan_of({"gamma": tune.grid_search([0.5, 2])}), tmp_path)
