"""What `sagemaker_rl.sdk` spells must mean the same to the job as the plain form."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagemaker_rl import sdk
from sagemaker_rl.algorithms.rllib.results import metrics_row
from sagemaker_rl.cli.local.job_folder import as_received
from sagemaker_rl.errors import UserError
from sagemaker_rl.training.prepare.experiment_dict import make_plan
from sagemaker_rl.training.trials.progress import log_line

SCRIPT = {"training": {"env": "CartPole-v1", "run": "PPO"}}
TEXT = st.text("ab '\"\\$`é{1", max_size=8)
VALUES = st.recursive(
    st.booleans() | st.integers(-9, 9) | st.floats(-1, 1) | TEXT.map("x{}".format),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, min_size=1, max_size=3)
    ),
    max_leaves=5,
)


@given(VALUES)
def test_version_3s_spelling_gives_the_same_plan_and_is_safe_in_its_shell_script(value):
    plain = {
        "rl.training.config.env_config.Max_Size": value,
        "rl.training": {"config": {"lr": 0.5}},
    }
    plain["rl.training.config.lr"] = 0.25
    received = {name: as_received(text) for name, text in sdk.hyperparameters(plain).items()}
    assert all(name.isidentifier() for name in received)
    assert "'" not in json.dumps(received)
    assert make_plan(SCRIPT, received, 2).config == make_plan(SCRIPT, plain, 2).config


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"my.own": 1}, "cannot pass the hyperparameter 'my.own'"),
        ({"rl.training.config.env_config.a__b": 1}, "as a dictionary"),
        ({"rl.training.config._validate_config": False, "note": "it's"}, "apostrophe in 'note'"),
        ({"rl.training.config.env_config": {"map": "x" * 2500}}, "the limit is 2,500"),
        ({"rl.training.config.callbacks": print}, "something that JSON can hold"),
        ({f"n{n}": n for n in range(101)}, "at most 100"),
    ],
)
def test_what_cannot_be_passed_is_refused_before_the_job(values, message):
    with pytest.raises(UserError, match=message):
        sdk.hyperparameters(values)


def test_each_metric_finds_its_own_number_in_the_log():
    row = metrics_row(
        {"time_total_s": 1.0, "custom_metrics": {"cost_mean": -2.5e-7, "mean": 3.0}}, {}, []
    )
    row |= {"episode_reward_mean": 12.5, "evaluation_return_mean": 99.0, "training_iteration": 4}
    line = log_line(row, with_trial=False)
    found = {
        m["Name"]: re.findall(m["Regex"], line) for m in sdk.metric_definitions("cost_mean", "mean")
    }
    assert found["episode_reward_mean"] == ["12.5"]
    assert found["cost_mean"] == ["-2.5e-07"]
    assert found["mean"] == ["3.0"]
    assert found["training_iteration"] == ["4"]
    assert list(sdk.metric_definitions(version=3)[0]) == ["name", "regex"]
