import collections
import json
import multiprocessing
import os
import re

import jobs
import numpy as np
import pytest
import rules
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from rules import Shop

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.envs.legal_actions import LegalActions
from sagemaker_rl.errors import InputError, SageMakerRLError, UserError
from sagemaker_rl.evaluation import evaluate, parallel, progress
from sagemaker_rl.job.intervals import interval_of_mean

MODEL = jobs.FIXTURES / "format_1/model"


def in_shop(episodes=20, seed=0, config=None, **options):
    return evaluate(MODEL, env=Shop, env_config=config, episodes=episodes, seed=seed, **options)


def test_the_interval_is_students():
    assert interval_of_mean([1, 2, 3]) == pytest.approx([2 - 4.3027 / 3**0.5, 4.4841], abs=1e-4)
    assert interval_of_mean([1]) is None


@pytest.mark.slow
def test_both_intervals_cover_the_truth_95_times_in_100():
    config = {"days": 3, "bonus": 2.0}
    long_run = in_shop(1000, 10_000, config, info=["sales.bonus"])
    true_difference = 2 * (long_run.info["sales.bonus"]["sum"] - 1.5)
    covered = collections.Counter()
    for seed in range(200):
        result = in_shop(8, seed, config, baseline="random").to_json()
        low, high = result["mean_reward_ci95"]
        covered["mean"] += low <= 303 + true_difference <= high
        low, high = result["baseline"]["difference_ci95"]
        covered["difference"] += low <= true_difference <= high
    assert all(0.91 <= count / 200 <= 0.99 for count in covered.values()), covered


def test_the_same_seeds_show_a_difference_that_luck_would_drown():
    result = in_shop(config={"days": 10, "bonus": 1.0}, baseline=rules.never, info=["sales.bonus"])
    summary = result.to_json()
    assert summary["baseline"]["difference"] == pytest.approx(result.info["sales.bonus"]["sum"])
    assert np.ptp(summary["mean_reward_ci95"]) > 50 * np.ptp(summary["baseline"]["difference_ci95"])
    assert result.summary_lines()[-1].startswith("The model beats the baseline never. It earns")


@pytest.mark.parametrize(
    ("baseline", "episodes", "start"),
    [
        ("rules:always", 20, "The model is worse than the baseline rules:always."),
        (f"{jobs.SCRIPTS}/rules.py:always", 1, "One episode cannot tell"),
        (MODEL, 20, "These 20 episodes cannot tell"),
    ],
)
def test_the_verdict(baseline, episodes, start):
    result = in_shop(episodes, config={"days": 10, "bonus": 1.0}, baseline=baseline)
    assert result.summary_lines()[-1].startswith(start)
    assert not result.baseline.is_beaten


def test_a_baseline_leaves_the_models_episodes_as_they_were():
    options = {"config": {"days": 4, "bonus": 1.0}, "sample": True}
    assert in_shop(baseline="random", **options).rewards == in_shop(**options).rewards


def test_a_class_remembers_for_one_episode():
    result = in_shop(config={"days": 5}, baseline=rules.FirstDayOnly, info=["sales.bonus"])
    assert result.baseline.info == {"sales.bonus": {"sum": 1, "mean": 0.2, "last": 0}}


@pytest.mark.parametrize(
    ("baseline", "message"),
    [
        ("rules:broken", r"failed at step 1 .*ZeroDivisionError.*rules.py:\d+, in broken"),
        (lambda: 0, "must take the env's observation"),
        (lambda _: 2, "illegal action at step 1 .*holds 2; expected whole numbers from 0 to 1"),
        (lambda _: None, "illegal action.*not None.* The observation was "),
        ("rules.py", "Give it as rules.py:FUNCTION"),
        ("rules:allways", "Did you mean 'always'"),
        ("no_rules:always", "there is no 'no_rules' to import"),
        ("Random", "Give `random`, MODULE:FUNCTION"),
    ],
)
def test_a_bad_baseline_is_named(baseline, message):
    with pytest.raises(UserError, match=message):
        in_shop(baseline=baseline)


def legal(action, masked=False):
    observation = Dict(action_mask=MultiBinary(4)) if masked else Discrete(1)
    return LegalActions(AgentSpaces.from_gym(observation, action))


@pytest.mark.parametrize(
    "space",
    [
        Discrete(3, start=-1),
        MultiDiscrete([[2, 3], [4, 2]]),
        MultiBinary(3),
        Box(0.1, 0.3, (2, 2), np.float64),
        Box(np.float32([0, -np.inf]), np.float32([np.inf, 5])),
        Dict(size=Box(0, 3, (), np.int64), rest=Tuple((Discrete(2), Box(-1, 1, (1,))))),
    ],
)
def test_random_actions_are_in_their_space_and_pass_the_check(space):
    random = np.random.default_rng(0)
    for _ in range(50):
        action = legal(space).draw(0, random)
        assert space.contains(action) and space.contains(legal(space).checked(0, action))


def test_random_actions_are_uniform_over_those_allowed():
    random = np.random.default_rng(0)
    masked = legal(Discrete(4, start=1), masked=True)
    drawn = [masked.draw({"action_mask": [1, 0, 1, 0]}, random) for _ in range(600)]
    assert np.bincount(drawn) / 600 == pytest.approx([0, 0.5, 0, 0.5], abs=0.06)
    whole = legal(Box(0, 2, (), np.int64))
    drawn = [whole.draw(0, random) for _ in range(600)]
    assert np.bincount(drawn) / 600 == pytest.approx([1 / 3] * 3, abs=0.06)


@pytest.mark.parametrize(
    ("space", "action", "message"),
    [
        (Discrete(4, start=1), 2, "holds 2, which `action_mask` forbids"),
        (MultiDiscrete([2, 2]), [0, 1], "holds 1, which `action_mask` forbids"),
        (Box(0, 1, (2,)), [0, 1.5], "holds 1.5; expected from 0 to 1"),
        (Box(0, 9, (1,), np.int64), 1.5, "expected a whole number"),
        (Box(0, 1, (1,)), [np.nan], "NaN"),
    ],
)
def test_an_illegal_action_is_refused(space, action, message):
    with pytest.raises(InputError, match=message):
        legal(space, masked=True).checked({"action_mask": [1, 0, 1, 0]}, action)


def test_info_values(capsys):
    result = in_shop(config={"days": 4}, info=["day", "dya"])
    assert result.to_json()["info"] == {"day": {"sum": 10, "mean": 2.5, "last": 4}, "dya": None}
    assert result.summary_lines()[-1] == (
        "Info day, on average: 10 summed over an episode, 2.5 in a step that has it, and 4 at the "
        "end."
    )
    assert "never had 'dya'. Did you mean 'day'?" in capsys.readouterr().err
    with pytest.raises(UserError, match="has 'fine' under 'weather'"):
        in_shop(info=["weather"])


def test_workers_give_what_one_process_gives():
    options = {"config": {"days": 3, "bonus": 1.0}, "baseline": "random", "sample": True}
    assert in_shop(workers=3, **options) == in_shop(**options)
    assert in_shop(1, workers=3, info=["pid"]).info["pid"]["last"] != os.getpid()


@pytest.mark.parametrize(
    ("fault", "message"), [("die", "--workers 1"), ("raise", r"the till broke.*rules.py:\d+")]
)
def test_a_worker_that_fails_ends_all(fault, message):
    with pytest.raises(SageMakerRLError, match=message):
        in_shop(workers=2, config={"fault": fault})
    assert not multiprocessing.active_children()


def test_only_gymnasiums_own_envs_are_shared_unasked(monkeypatch):
    monkeypatch.setattr(parallel, "_WORTH_SHARING_S", 0)
    monkeypatch.setattr(parallel, "_cpus_to_share", lambda: 2)
    assert in_shop(workers=None, info=["pid"]).info["pid"]["mean"] == os.getpid()
    children = []
    shared = evaluate(
        MODEL,
        seed=0,
        horizon=5,
        workers=None,
        on_episode=lambda *_: children.append(len(multiprocessing.active_children())),
    )
    assert children == [0] + [2] * 9
    assert shared == evaluate(MODEL, seed=0, horizon=5)


def test_recording_takes_one_process_and_only_the_models_steps(tmp_path):
    import pyarrow.parquet

    with pytest.raises(UserError, match="Leave --workers out"):
        in_shop(workers=2, record=tmp_path)
    in_shop(5, config={"days": 2}, baseline="random", record=tmp_path, workers=None)
    assert sum(len(pyarrow.parquet.read_table(file)) for file in tmp_path.glob("*.parquet")) == 10


def test_progress_goes_to_standard_error(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_EVERY_S", 0)
    in_shop(2, baseline="random", show_progress=True)
    output = capsys.readouterr()
    assert not output.out
    assert re.findall(r"Played (\d) of 4 episodes", output.err) == ["1", "2", "3"]


def test_the_command():
    flags = ("--env", "rules:Shop", "--baseline", "rules.py:never", "--info", "day", "--workers", 2)
    result = jobs.evaluate(MODEL, *flags, cwd=jobs.SCRIPTS)
    assert result == json.loads(
        json.dumps(in_shop(2, 1, baseline="rules.py:never", info=["day"]).to_json())
    )
    assert result["baseline"]["difference_ci95"] == [0, 0]
