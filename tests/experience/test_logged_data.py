"""Recording steps, and reading them and Coach's CSV."""

import gzip
import json
import math

import gymnasium
import jobs
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logged_toys import HEADER, box, choice, episodes_at, steps_at, written
from noise_envs import MASKED, REALS, VECTOR, Discrete, noise_env
from pyarrow import parquet

from sagemaker_rl import load_policy
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError
from sagemaker_rl.evaluation import evaluate
from sagemaker_rl.experience.logged import recording, rows
from sagemaker_rl.experience.logged.inventory import Inventory
from sagemaker_rl.experience.logged.recording import Recorder
from sagemaker_rl.experience.logged.source import Source
from sagemaker_rl.model import spaces

MODEL = jobs.FIXTURES / "format_1/model"
PLAIN = HEADER + '7,0.5,1,2,"[0.25, 0.75]"\n7,-1,0,0.5,"[0.5, 0.5]"\n'


def count_to(recorder, steps, length):
    for step in range(steps):
        now, after = (np.array([step % length + ahead], np.float32) for ahead in (0, 1))
        recorder.add([now], step % 2, step, False, step % length == length - 1, [after], -1.0, None)


def test_the_first_format_is_still_read():
    episodes = episodes_at(jobs.FIXTURES / "format_1/logged.parquet")
    assert (episodes.lengths.tolist(), episodes.is_whole.tolist()) == ([12, 12], [True, True])
    assert episodes.rows["action"][:4].tolist() == [0, 1, 0, 1]
    assert np.exp(episodes.rows["log_probability"][[0, -2]]) == pytest.approx([0.75, 0.25])
    assert episodes.rows["observation0"][[0, -1], 1] == pytest.approx([-0.02590965, 0.38035983])


def test_recorders_share_a_folder_and_a_killed_one_loses_only_its_last_part(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "PART_STEPS", 4)
    monkeypatch.setattr(rows, "CHUNK_BYTES", 150)
    closed, killed = (Recorder(tmp_path, box(0, 9), choice(2)) for _ in range(2))
    count_to(closed, 10, length=5)
    count_to(killed, 10, length=5)
    closed.close()
    written(tmp_path, b"PAR1 and half", "x.parquet.sagemaker-ignore")
    episodes = episodes_at(tmp_path)
    assert sorted(zip(episodes.lengths, episodes.is_whole, strict=True)) == [
        (3, False),
        *[(5, True)] * 3,
    ]
    assert episodes.rows["observation0"][:, 0].tolist() == episodes.times().tolist()
    assert not Source.at(tmp_path).files.others


def test_a_lost_part_splits_its_episode(tmp_path, monkeypatch):
    monkeypatch.setattr(recording, "PART_BYTES", 1)
    count_to(Recorder(tmp_path, box(0, 9), choice(2)), 6, length=6)
    sorted(tmp_path.iterdir())[2].unlink()
    episodes = episodes_at(tmp_path)
    assert (episodes.lengths.tolist(), episodes.is_whole.any()) == ([2, 3], False)
    assert (
        episodes.rows["observation0"][:, 0].tolist() == episodes.times().tolist() == list(range(7))
    )


def _with_column(name, values):
    return lambda table: table.set_column(
        table.schema.get_field_index(name), name, pa.array(values)
    )


def _described(**changes):
    def change(table):
        description = json.loads(table.schema.metadata[recording.METADATA_KEY]) | changes
        return table.replace_schema_metadata({recording.METADATA_KEY: json.dumps(description)})

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_with_column("reward", [0, math.nan, 0]), "z.parquet, row 2: reward holds NaN"),
        (_with_column("reward", [0, 0, None]), "z.parquet, row 3: reward is empty"),
        (_with_column("actions", [0, 1, 2]), "z.parquet, row 3: actions holds 2"),
        (_with_column("observations", [[0.0], [], [0.0]]), "observations must have 1 number"),
        (lambda table: table.drop_columns("step"), "has no column 'step'"),
        (_described(format_version=2), "Upgrade sagemaker_rl"),
        (
            _described(action_space=choice(3).to_json()),
            r"discrete\[3\], but the job has .*discrete\[2\]",
        ),
        (_described(action_space=None), "z.parquet is damaged"),
    ],
)
def test_a_bad_parquet_file_is_named(tmp_path, change, message):
    recorder = Recorder(tmp_path, box(0, 9), choice(2))
    count_to(recorder, 3, length=3)
    recorder.close()
    parquet.write_table(change(parquet.read_table(tmp_path)), tmp_path / "z.parquet")
    with pytest.raises(UserError, match=message):
        episodes_at(tmp_path)


@pytest.mark.parametrize(("sample", "epsilon"), [(False, 0), (False, 0.6), (True, 0), (True, 0.5)])
def test_recorded_probabilities_are_those_of_the_actions(tmp_path, sample, epsilon):
    result = evaluate(
        MODEL, episodes=20, horizon=50, seed=0, record=tmp_path, sample=sample, epsilon=epsilon
    )
    table = parquet.read_table(tmp_path).to_pydict()
    policy = load_policy(MODEL)
    shares = np.array(table["all_action_probabilities"])
    actions = np.array(table["actions"])
    best = np.array([policy.act(observation) for observation in table["observations"]])
    steps = np.arange(len(actions))
    assert episodes_at(tmp_path).lengths.tolist() == result.lengths
    assert np.exp(table["action_log_probability"]) == pytest.approx(shares[steps, actions])
    assert np.mean(actions == best) == pytest.approx(shares[steps, best].mean(), abs=0.05)
    assert np.allclose(shares[steps, best], 1 - epsilon / 2) != sample


def test_exploring_keeps_to_masks_and_bounds(bench, tmp_path):
    for name, env in {
        "masked": noise_env(MASKED, Discrete(4)),
        "real": noise_env(VECTOR, REALS),
    }.items():
        # The env asserts that each action is allowed.
        evaluate(
            bench.publish(bench.trained(env)), env=env, seed=0, epsilon=1, record=tmp_path / name
        )
    table = parquet.read_table(tmp_path / "masked").to_pydict()
    for mask, shares in zip(
        table["observations_action_mask"], table["all_action_probabilities"], strict=True
    ):
        assert shares == pytest.approx(np.divide(mask, sum(mask)) if any(mask) else [0.25] * 4)
    assert np.ptp(episodes_at(tmp_path / "real").rows["action"]) > 4.5
    assert not Inventory.of(Source.at(tmp_path / "real")).steps_with_probability
    env = noise_env(VECTOR, gymnasium.spaces.MultiDiscrete([2, 2]))
    with pytest.raises(UserError, match="Use --sample"):
        evaluate(bench.publish(bench.trained(env)), env=env, epsilon=0.1)


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n") + ",,,,\r\n",
        "An export\n\nReward; Episode ID;note;Action;State Feature 0;all_action_probabilities\n"
        "2;7;;1.0;5e-1;[0.25 0.75]\n\n.5;7;x;0;-1;(0.5, 0.5)",
        PLAIN.replace("0.25", "np.float32(0.25)"),
        ("name," + PLAIN.replace("\n7", "\ncafé,7")).encode("latin-1"),
        PLAIN.encode("utf-16"),
    ],
)
def test_csv_as_people_save_it(tmp_path, content):
    assert steps_at(written(tmp_path, content)) == [(0, [0.5], 1, 2, 0.75), (0, [-1], 0, 0.5, 0.5)]


def test_several_files_keep_their_episodes_apart(tmp_path):
    written(tmp_path, PLAIN)
    written(tmp_path, gzip.compress(PLAIN.encode()), "more.csv.gz")
    for name in ("_SUCCESS", "._log.csv", "notes.txt"):
        written(tmp_path, "\0", name)
    assert [step[0] for step in steps_at(tmp_path)] == [0, 0, 1, 1]
    assert Source.at(tmp_path).files.others == [tmp_path / "notes.txt"]


def test_features_go_by_their_numbers_and_actions_must_fit_a_declared_space(tmp_path):
    path = written(
        tmp_path,
        'episode_id,state_feature_10,state_feature_2,action,reward\n0,10,2,"[0.5, -1]",3\n',
    )
    assert steps_at(path, AgentSpaces(box(0, 10, 2), box(-1, 1, 2)))[0][1:4] == (
        [2, 10],
        [0.5, -1],
        3,
    )
    with pytest.raises(UserError, match=r"line 2: .* set `observation_space` and `action_space`"):
        steps_at(path, AgentSpaces(box(0, 10, 2), choice(2)))
    with pytest.raises(UserError, match=r"line 2: .* is not in `action_space`"):
        steps_at(path, AgentSpaces(box(0, 10, 2), box(0, 1, 2)))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (PLAIN + "\n7,nan,0,0,\n", "log.csv, line 5: state_feature_0 is 'nan'"),
        (PLAIN + "7,1e39,0,0,\n", "line 4: the state holds infinity"),
        (PLAIN + '7,0,0,"1,5",\n', "line 4: reward is '1,5'.* decimal point"),
        (PLAIN + "7,0,2,0,\n", "line 4: action is '2', and must be a whole number from 0 to 1"),
        (PLAIN + "7,0,0,0,[0.5, 0.5]\n", "line 4: the row has 6 cell.* double quotes"),
        (PLAIN + '7,0,0,0,"[0.5,\n0.5]"\n7,0,0\n', "line 6: the row has 3 cell"),
        (PLAIN + '7,0,0,0,"[0.5, 0.5]\n7,0,0,0,\n', "line 4: .* Check the row's quotes"),
        (PLAIN + '7,0,0,0,"[0.5, 0.6]"\n', "line 4: .* 2 shares that add up to 1"),
        (PLAIN + '7,0,0,0,"[0, 1]"\n', "line 4: .* no chance"),
        (PLAIN + "7,0,,1,\n", "line 4: action is empty, but the row has a reward"),
        (PLAIN + "7,0,,,\n7,0,0,0,\n", "line 5: the episode '7' goes on"),
        (PLAIN + "8,0,,,\n", "line 4: action is empty in the first row"),
        (PLAIN + ",0,0,0,\n", "line 4: episode_id is empty"),
        (PLAIN + PLAIN, "line 4: the header comes again"),
        (
            PLAIN.replace("reward", "rewrd"),
            "line 1: the header has no column for the reward.* {'reward': 'rewrd'}",
        ),
        (
            PLAIN.replace("all_action_probabilities", "reward"),
            "line 1: the header has 'reward' twice",
        ),
        (
            "transition_number," + HEADER + "1,0,0,0,0,\n0,0,0,0,0,\n",
            "line 3: transition_number is '0' in the episode '0', and does not follow on",
        ),
        (PLAIN.encode("utf-16-le"), "line 1: this is not UTF-8"),
        (HEADER, "has no rows"),
        ("", "has no header"),
    ],
)
def test_a_bad_csv_row_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        steps_at(written(tmp_path, content))


REALS_32 = st.floats(width=32, allow_nan=False, allow_infinity=False)


@given(
    st.lists(
        st.tuples(st.sampled_from("abc"), REALS_32, st.integers(0, 1), REALS_32),
        min_size=1,
        max_size=12,
    )
)
def test_any_interleaving_gives_each_episode_its_rows_in_order(tmp_path_factory, steps):
    text = HEADER + "".join(
        f'{name},{x},{action},{reward},"[0.5, 0.5]"\n' for name, x, action, reward in steps
    )
    names = list(dict.fromkeys(step[0] for step in steps))
    expected = [
        (n, [x], a, r, 0.5) for n, name in enumerate(names) for own, x, a, r in steps if own == name
    ]
    assert steps_at(written(tmp_path_factory.getbasetemp(), text)) == expected


@given(
    st.sampled_from(["csv", "parquet"]),
    st.floats(0, 1),
    st.integers(0, 9),
    st.binary() | st.text(',;"[]()\n.-e019'),
)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, kind, where, cut, noise):
    whole = (
        PLAIN.encode()
        if kind == "csv"
        else (jobs.FIXTURES / "format_1/logged.parquet").read_bytes()
    )
    start = int(where * len(whole))
    noise = noise.encode() if isinstance(noise, str) else noise
    path = written(
        tmp_path_factory.getbasetemp(),
        whole[:start] + noise + whole[start + cut :],
        f"damaged.{kind}",
    )
    try:
        inventory = Inventory.of(Source.at(path))
        assert inventory.steps and all(
            np.isfinite(part).all()
            for observation in inventory.observations
            for part in spaces.read(inventory.source.agent.observation, observation)
        )
    except UserError as error:
        assert str(path) in str(error)
