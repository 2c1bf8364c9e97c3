"""The merge of defaults, script and hyperparameters."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray import tune

from sagemaker_rl.config.decoding import decode
from sagemaker_rl.config.derived import epsilon_schedule
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.prepare.experiment_dict import make_plan, tune_experiment, with_changes
from sagemaker_rl.training.prepare.sweep import trial_plans

# How the SDK's estimators, the tuner and ModelTrainer each write a value.
ENCODINGS = [
    lambda v: v,
    json.dumps,
    str,
    lambda v: json.dumps(str(v)),
    lambda v: json.dumps(json.dumps(v)),
]


def plan_of(config=None, hyperparameters=None, **training):
    experiment = {
        "training": {"env": "CartPole-v1", "run": "PPO", "config": config or {}, **training}
    }
    return make_plan(
        experiment, {f"rl.training.{k}": v for k, v in (hyperparameters or {}).items()}, cpus=4
    )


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
        (
            "config.model",
            {"fcnet_activation": "relu"},
            "config.model_config.fcnet_activation",
            "relu",
        ),
        ("config.lr_schedule", [[0, 0.1], [1e3, 0]], "config.lr", [[0, 0.1], [1000, 0.0]]),
        ("run", "DQN", "run", "DQN"),
        ("checkpoint_freq", 0, "checkpoint_freq", 0),
        ("config.env_config.MAX_Steps", 7, "config.env_config.MAX_Steps", 7),
    ],
)
def test_values_get_their_type_however_they_were_encoded(
    encode, key, given_value, canonical, expected
):
    value = (
        plan_of(hyperparameters={key: encode(given_value)})
        .settings[("training", *canonical.split("."))]
        .value
    )
    assert repr(value) == repr(expected)


SPELLINGS = {
    ("config", "num_epochs"): ["config.num_epochs", "config.num_sgd_iter"],
    ("config", "num_env_runners"): ["config.num_env_runners", "config.num_workers"],
    ("config", "model_config", "max_seq_len"): [
        "config.model.max_seq_len",
        "config.model_config.max_seq_len",
    ],
    ("checkpoint_freq",): ["checkpoint_freq", "checkpoint_config.checkpoint_frequency"],
    ("stop", "timesteps_total"): ["stop.timesteps_total", "stop.num_env_steps_sampled_lifetime"],
}


def layers():
    entries = {
        path: st.tuples(st.sampled_from(names), st.integers(1, 99))
        for path, names in SPELLINGS.items()
    }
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
    plan = make_plan(
        {"training": {"env": "e", "run": "PPO", **nested(script.values())}}, hyperparameters, cpus=4
    )
    for path, (_, value) in (script | overrides).items():
        setting = plan.settings[("training", *path)]
        assert setting.value == value
        assert setting.source == ("hyperparameter" if path in overrides else "script")
    if ("checkpoint_freq",) not in script | overrides:
        assert plan.get("training", "checkpoint_freq") == 10


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.text(max_size=4), inner | st.text(), max_size=3)
    ),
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
            "Unknown setting 'rl.training.config.num_sgd_itr' (from a hyperparameter). Did you "
            "mean 'num_sgd_iter'?",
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
    script = {
        "env_config": {"Name": "007", "rate": 0.5, "deep": {"a": 1, "b": 2}, "kept": "true", 3: {}}
    }
    overrides = {"Name": 42, "rate": "2", "deep.b": "5", "NEW": "False"}
    plan = plan_of(script, {f"config.env_config.{key}": value for key, value in overrides.items()})
    expected = {
        "Name": "42",
        "rate": 2.0,
        "deep": {"a": 1, "b": 5},
        "kept": "true",
        3: {},
        "NEW": False,
    }
    assert plan.config["env_config"] == expected


def test_a_hyperparameter_beats_the_scripts_other_way_of_saying_it():
    assert plan_of({"lr_schedule": [[0, 1], [9, 0]], "lr": 0.5}).option("lr") == [[0, 1], [9, 0]]
    assert plan_of({"lr_schedule": [[0, 1], [9, 0]]}, {"config.lr": 0.1}).option("lr") == 0.1
    assert plan_of(hyperparameters={"config.env": "Acrobot-v1"}).option("env") == "Acrobot-v1"
    assert (
        epsilon_schedule(
            plan_of({"exploration_final_eps": 0.3}, {"config.epsilon": 0.1}, run="DQN")
        )
        == 0.1
    )


def test_null_removes_a_stop_key():
    stop = {"episode_reward_mean": 1, "training_iteration": 2}
    assert plan_of(hyperparameters={"stop.episode_reward_mean": None}, stop=stop).limits == {
        "training_iteration": 2
    }


def test_keys_of_another_algorithm_are_dropped_with_a_reason():
    notices = "\n".join(plan_of({"clip_param": 0.2, "num_sgd_iter": 3}, {"run": "DQN"}).notices)
    assert "clip_param' (from the script): it is a setting of PPO, and this job runs DQN" in notices
    assert "num_sgd_iter" in notices


def test_secrets_are_neither_printed_nor_stored():
    env_config = {
        "api_key": "s3cr3t",
        "db": {"Password": "s3cr3t"},
        "url": "redis://me:s3cr3t@host",
        "max_tokens": 5,
    }
    plan = plan_of({"env_config": env_config})
    assert "s3cr3t" not in plan.describe() + json.dumps(plan.params())
    assert "max_tokens = 5" in plan.describe()
    assert plan.config["env_config"] == env_config


def test_changes_by_an_overriding_hook_apply_under_old_names_too():
    plan = plan_of(
        {"num_sgd_iter": 3, "lr": 0.1}, stop={"training_iteration": 1}, checkpoint_freq=4
    )
    changed = tune_experiment(plan, "unused")
    assert changed["training"]["config"]["num_sgd_iter"] == 3
    assert changed["training"]["checkpoint_freq"] == 4
    changed["training"]["config"]["num_sgd_iter"] = 9
    changed["training"]["config"]["model"]["fcnet_hiddens"] = [3]
    changed["training"].update(checkpoint_freq=2, stop={"episodes_total": 5})
    final = with_changes(plan, tune_experiment(plan, "unused"), changed, cpus=4)
    assert final.option("num_epochs") == 9
    assert final.option("lr") == 0.1
    assert final.get("training", "checkpoint_freq") == 2
    assert final.limits == {"episodes_total": 5}
    assert final.config["model_config"] == {"fcnet_hiddens": [3]}


def test_search_spaces_expand_to_the_same_typed_trials_on_every_start():
    config = {
        "lr": tune.loguniform(1e-5, 1e-1),
        "num_sgd_iter": tune.grid_search([1, 2.0]),
        "gamma": tune.grid_search([0.1, 0.2]),
        "model": {"fcnet_hiddens": [tune.choice([8]), 4]},
    }
    plan = plan_of(config, {"config.gamma": 0.9}, num_samples=2)
    first, again = ([trial.config for trial in trial_plans(plan, seed=1)] for _ in range(2))
    assert first == again
    assert repr([trial["num_epochs"] for trial in first]) == "[1, 2, 1, 2]"
    assert len({trial["lr"] for trial in first}) == 4
    assert all((t["gamma"], t["model_config"]["fcnet_hiddens"]) == (0.9, [8, 4]) for t in first)
    with pytest.raises(UserError, match="from 0 to 1"):
        trial_plans(plan_of({"gamma": tune.grid_search([0.5, 2])}), seed=1)


def stop_function(trial, result):
    return result["training_iteration"] >= 7


@given(encode=st.sampled_from(ENCODINGS), limit=st.integers(1, 99), as_one=st.booleans())
def test_a_limit_from_a_hyperparameter_joins_the_scripts_stop_function(encode, limit, as_one):
    given_limit = (
        {"stop": encode({"timesteps_total": limit})}
        if as_one
        else {"stop.timesteps_total": encode(limit)}
    )
    plan = plan_of(hyperparameters=given_limit, stop=stop_function)
    plan = with_changes(
        plan, tune_experiment(plan, "unused"), tune_experiment(plan, "unused"), cpus=4
    )
    assert (plan.stopper, plan.limits) == (stop_function, {"timesteps_total": limit})
    assert plan.flat_json() == plan_of(hyperparameters=given_limit).flat_json()
    assert json.dumps(plan.params())
    for_tune = tune_experiment(plan, "unused")["training"]["stop"]
    ends = [
        for_tune("trial", {"training_iteration": i, "timesteps_total": n})
        for i, n in ((1, 0), (7, 0), (1, limit))
    ]
    assert ends == [False, True, True]


@pytest.mark.parametrize("hyperparameters", [{}, {"stop.timesteps_total": 5}])
@pytest.mark.parametrize("run", ["PPO", "A2C"])
def test_a_hook_replaces_the_stop_function(hyperparameters, run):
    plan = plan_of(hyperparameters=hyperparameters, stop=stop_function)
    changed = tune_experiment(plan, "unused")
    changed["training"]["run"] = run
    assert (
        with_changes(plan, tune_experiment(plan, "unused"), changed, cpus=4).stopper
        is stop_function
    )
    changed["training"]["stop"] = {"episodes_total": 3}
    final = with_changes(plan, tune_experiment(plan, "unused"), changed, cpus=4)
    assert (final.stopper, final.limits) == (None, {"episodes_total": 3})


DICTIONARIES = {
    "stop": {"training_iteration": 2, "episodes_total": 3},
    "config.env_config": {"a": 1, "deep": {"b": 2}},
    "config.model": {"fcnet_activation": "elu", "fcnet_hiddens": [3]},
    "config.replay_buffer_config": {"capacity": 50},
    "config.evaluation_config": {"explore": True, "env_config": {"a": 2}},
    "config.exploration_config": {"stddev": 0.3},
}
SOME_DICTIONARIES = st.sets(st.sampled_from(list(DICTIONARIES)))


def td3_with(keys, hyperparameters=None):
    script = nested((key, DICTIONARIES[key]) for key in keys)
    return plan_of(hyperparameters=hyperparameters, run="TD3", **script)


@given(script=SOME_DICTIONARIES, named=SOME_DICTIONARIES, encode=st.sampled_from(ENCODINGS))
def test_null_removes_a_dictionary_as_if_the_script_had_never_set_it(script, named, encode):
    plan = td3_with(script, dict.fromkeys(named, encode(None)))
    expected = td3_with(script - named)
    assert (plan.config, plan.limits) == (expected.config, expected.limits)


@given(script=SOME_DICTIONARIES, named=SOME_DICTIONARIES, encode=st.sampled_from(ENCODINGS))
def test_an_empty_dictionary_merges_nothing_and_says_so(script, named, encode):
    plan = td3_with(script, dict.fromkeys(named, encode({})))
    assert td3_with(script).flat_json().items() <= plan.flat_json().items()
    told = {notice.split("'")[1] for notice in plan.notices if "{} changes nothing" in notice}
    assert told == {f"rl.training.{key}" for key in script & named}


@pytest.mark.parametrize("encode", ENCODINGS)
def test_null_removes_a_schedule_and_the_constant_holds_again(encode):
    schedule = [[0, 1], [9, 0]]
    removal = {"config.lr_schedule": encode(None)}
    assert plan_of({"lr_schedule": schedule, "lr": 0.5}, removal).option("lr") == 0.5
    assert plan_of({"lr": 0.5}, removal).option("lr") == 0.5
    assert plan_of({"lr_schedule": schedule}, removal).flat_json() == plan_of().flat_json()
    assert plan_of({"lr_schedule": schedule}, {**removal, "config.lr": 0.1}).option("lr") == 0.1
    removal = {"config.entropy_coeff_schedule": encode(None)}
    assert plan_of({"entropy_coeff_schedule": schedule}, removal).option("entropy_coeff") == 0


def test_none_in_a_script_leaves_the_preset_alone_and_null_removes_the_preset():
    script = {
        "training": {"config": {"lr_schedule": None, "model": None}},
        "launcher": {"preset": "ppo-cartpole"},
    }
    plan = make_plan(script, {}, cpus=4)
    assert plan.option("lr")[0] == [0, 0.001]
    assert plan.config["model_config"] == {"fcnet_hiddens": [64, 64]}
    script["training"] |= {"env": "e", "run": "PPO"}
    assert not make_plan(script, {"rl.launcher.preset": None}, cpus=4).limits


@pytest.mark.parametrize("key", ["env", "config"])
def test_a_null_that_removes_nothing_says_so(key):
    plan = plan_of({"lr": 0.5}, {key: None})
    assert (plan.option("env"), plan.option("lr")) == ("CartPole-v1", 0.5)
    assert plan.notices[0].startswith(f"Dropped 'rl.training.{key}' (from a hyperparameter)")


SHARES = st.floats(0, 1)


@given(
    steps=st.sets(st.integers(1, 1000), min_size=1, max_size=4),
    values=st.lists(SHARES, min_size=5, max_size=5),
    ends=st.fixed_dictionaries({}, optional={"initial_epsilon": SHARES, "final_epsilon": SHARES}),
    stretch=st.none() | st.integers(1, 5),
)
def test_a_key_for_one_part_of_epsilon_changes_only_that_part(steps, values, ends, stretch):
    points = [list(point) for point in zip([0, *sorted(steps)], values, strict=False)]
    length = {"epsilon_timesteps": max(steps) * stretch} if stretch else {}
    expected = [[step * (stretch or 1), value] for step, value in points]
    expected[0][1] = ends.get("initial_epsilon", values[0])
    expected[-1][1] = ends.get("final_epsilon", points[-1][1])
    assert epsilon_schedule(plan_of({"epsilon": points, **ends, **length}, run="DQN")) == expected


@pytest.mark.parametrize(
    ("run", "config", "stop", "expected"),
    [
        ("DQN", {"exploration_fraction": 0.5}, {"timesteps_total": 2000}, [[0, 1], [1000, 0.05]]),
        ("DQN", {"exploration_fraction": 0.5}, {"training_iteration": 2}, [[0, 1], [50_000, 0.05]]),
        (
            "DQN",
            {"exploration_fraction": 0.5, "schedule_max_timesteps": 600},
            {"timesteps_total": 2000},
            [[0, 1], [300, 0.05]],
        ),
        (
            "DQN",
            {"epsilon": [[0, 1], [9, 0.5], [10, 0]], "epsilon_timesteps": 2},
            {},
            [[0, 1], [2, 0]],
        ),
        ("Rainbow", {"exploration_final_eps": 0}, {}, [[0, 0], [10_000, 0]]),
        ("Rainbow", {"exploration_final_eps": 0.1}, {}, [[0, 0.1], [10_000, 0.1]]),
        ("Rainbow", {"initial_epsilon": 0.5, "epsilon_timesteps": 9}, {}, [[0, 0.5], [9, 0]]),
    ],
)
def test_epsilon_follows_the_budget_and_stays_off_with_noisy_nets(run, config, stop, expected):
    assert epsilon_schedule(plan_of(config, run=run, stop=stop)) == expected


def notices_for(hyperparameters):
    return make_plan({"training": {"env": "e", "run": "PPO"}}, hyperparameters, cpus=4).notices


@given(
    name=st.sampled_from(
        [
            "training.config.lr",
            "training.config.model.use_lstm",
            "training.restore",
            "launcher.fast",
        ]
    ),
    head=st.sampled_from(["rl", "Rl", "RL", "r1", " rl", ""]),
    separator=st.sampled_from([".", "_", "__", "-", "/"]),
)
def test_a_hyperparameter_that_nearly_names_a_setting_gets_a_notice(name, head, separator):
    key = separator.join(filter(None, [head, *name.split(".")]))
    is_right = head == "rl" and separator in (".", "__")
    notice = f"The hyperparameter '{key}' only reaches the script. Did you mean 'rl.{name}'?"
    assert notices_for({key: "1"}) == (() if is_right else (notice,))


def test_a_scripts_own_hyperparameters_get_no_notice():
    own = (
        "lr",
        "gamma",
        "training_steps",
        "config_file",
        "model_dir",
        "stop_reward",
        "sagemaker_program",
        "rl_algo",
    )
    assert not notices_for(dict.fromkeys(own, 1))
    assert (
        len(
            notices_for(
                dict.fromkeys(("config.lr", "rl_training_config_lrr", "config.env_config.size"), 1)
            )
        )
        == 3
    )


def test_of_a_setting_with_dots_and_without_the_winner_is_named():
    both = {"rl.training.config.lr": 0.1, "rl__training__config__lr": "0.2"}
    plan = make_plan({"training": {"env": "e", "run": "PPO"}}, both, cpus=4)
    assert plan.option("lr") == 0.2
    assert plan.notices[0].endswith("Where they differ, 'rl__training__config__lr' wins.")
    assert not notices_for({**both, "rl.training.config.lr": 0.2})
