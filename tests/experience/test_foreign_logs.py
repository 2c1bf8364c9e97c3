"""Logs that other programs wrote: their formats, their column names and their episodes' ends."""

import base64
import gzip
import itertools
import json
import pickle
import re
import zipfile

import gymnasium
import jobs
import lz4.frame
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest
from hypothesis import given
from hypothesis import strategies as st
from logged_toys import box, choice, episodes_at, written
from pyarrow import parquet
from ray.rllib.utils.compression import pack

from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.logged import packed, rows
from sagemaker_rl.experience.logged.inventory import Inventory
from sagemaker_rl.experience.logged.layout import choices_from
from sagemaker_rl.experience.logged.source import Source

RLLIB = jobs.FIXTURES / "rllib_logs"
# An episode that terminates, and one that times out.
STEPS = {
    "eps_id": [7, 7, 8],
    "obs": [[0.5, 1.0], [1.5, 2.0], [4.0, 4.0]],
    "actions": [1, 0, 1],
    "rewards": [0.25, -1.0, 3.0],
    "new_obs": [[1.5, 2.0], [2.5, 3.0], [5.0, 5.0]],
    "terminateds": [False, True, False],
    "truncateds": [False, False, True],
}
STORY = [
    ([[0.5, 1], [1.5, 2], [2.5, 3]], [1, 0], [0.25, -1], "terminated"),
    ([[4, 4], [5, 5]], [1], [3], "truncated"),
]
ROWS = [dict(zip(STEPS, own, strict=True)) for own in zip(*STEPS.values(), strict=True)]


def story(location, agent=None, **columns):
    """Each episode's observations, actions, rewards and end."""
    episodes = episodes_at(location, agent, **columns)
    told = []
    for own in np.split(episodes.rows, episodes.ends[:-1] + 1):
        seen = own[:-1] if own[-1]["is_repeated"] else own
        flat = np.hstack([part.reshape(len(seen), -1) for part in rows.observations_of(seen)])
        end = next((name for name in ("terminated", "truncated") if own[-1][name]), "open")
        told.append((flat.tolist(), own["action"][:-1].tolist(), own["reward"][:-1].tolist(), end))
    return told


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def packed_steps(pack_column):
    return STEPS | {name: pack_column(np.float32(STEPS[name])) for name in ("obs", "new_obs")}


def batch_of_2020():
    steps = {name: own for name, own in packed_steps(pack).items() if "teds" not in name}
    infos = [{}, {"lives": 0}, {"TimeLimit.truncated": True}]
    return {"type": "SampleBatch", **steps, "dones": [False, True, True], "infos": infos}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", lines([{"type": "SampleBatch", **STEPS}])),
        ("a.json", lines([batch_of_2020()])),
        ("a.json", lines([{"type": "MultiAgentBatch", "policy_batches": {"p": STEPS}}])),
        ("a.JSONL", "\ufeff" + lines(ROWS).replace("\n", "\r\n\r\n")),
        ("a.json", json.dumps(ROWS, indent=1)),
        ("a.json", json.dumps(STEPS, indent=1)),
        ("a.json", json.dumps({name: dict(enumerate(own)) for name, own in STEPS.items()})),
        ("a.json.gz", gzip.compress(lines(ROWS).encode(), mtime=0)),
        (
            "a.csv",
            "Episode,State_1,State_0,Action,Reward (USD),NextState0,NextState1,Terminal,Timeout\n"
            "7,1,.5,1,$0.25,1.5,2,no,\n7,2,1.5,0,-$1.00,2.5,3,YES,\n8,4,4,1,$3,5,5,0,1\n",
        ),
        (
            "a.csv",
            "Export, of steps, today\n;;\nobs;action;reward;next_obs;done;TimeLimit.truncated\n"
            "[0.5 1.];1;0,25;[1.5 2.];FALSCH;FALSCH\n;;;;;\n[1.5 2.];0;-1;[2.5 3.];WAHR;FALSCH\n"
            '"array([4., 4.], dtype=float32)";1;3,0;(5, 5);WAHR;WAHR\n',
        ),
        (
            "a.tsv",
            "episode_id\tobs_x\tobs_y\taction\treward\tterminated\ttransition_number\n"
            "a\t.5\t1\t1\t.25\t0\t0\nb\t4\t4\t1\t3\t0\t0\na\t1.5\t2\t0\t-1\t1\t1\n"
            "a\t2.5\t3\t\t\t\t\nb\t5\t5\tNA\tNA\tNA\tNA\n",
        ),
    ],
    ids=lambda value: value if len(value) < 10 else "",
)
@pytest.mark.parametrize("chunk_bytes", [1, 2**18])
def test_each_form_of_text_tells_the_same_story(tmp_path, monkeypatch, name, content, chunk_bytes):
    monkeypatch.setattr(rows, "CHUNK_BYTES", chunk_bytes)
    written(tmp_path, '{"lr": 0.1, "clip_rewards": true}', "params.json")
    written(tmp_path, content, name)
    assert story(tmp_path) == STORY


def test_an_archive_is_read_unless_its_content_lies_beside_it(tmp_path):
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log.json", lines(ROWS))
    assert story(tmp_path) == STORY
    written(tmp_path, lines(ROWS), "log.json")
    assert story(tmp_path) == STORY


def as_structs(values):
    return [{"a": a, "b": {"c": c}} for a, c in values]


@pytest.mark.parametrize(
    "convert",
    [
        list,
        as_structs,
        lambda values: [pack(np.array(own)) for own in values],
        lambda values: [str(own) for own in values],
        lambda values: pa.FixedShapeTensorArray.from_numpy_ndarray(np.array(values)[:, None]),
    ],
)
@pytest.mark.parametrize("rows_in_file", [1, 3])
def test_each_form_of_parquet_tells_the_same_story(tmp_path, convert, rows_in_file):
    table = pa.table(STEPS | {name: convert(STEPS[name]) for name in ("obs", "new_obs")})
    for start in range(0, 3, rows_in_file):
        parquet.write_table(table.slice(start, rows_in_file), tmp_path / f"part-{start}.parquet")
    assert story(tmp_path) == STORY


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_minari_data_set(tmp_path, data_format):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    part = gymnasium.spaces.Box(0, 9, (1,))
    space = gymnasium.spaces.Dict({"y": part, "x": gymnasium.spaces.Tuple([part])})
    folder = tmp_path / "toy/expert-v0/data"
    folder.parent.mkdir(parents=True)
    storage = MinariStorage.new(folder, space, gymnasium.spaces.Discrete(5), None, data_format)
    for seen, actions, rewards, end in STORY:
        x, y = np.float32(seen).T[:, :, None]
        last = np.arange(len(actions)) == len(actions) - 1
        ends = {
            "terminations": last & (end == "terminated"),
            "truncations": last & (end != "terminated"),
        }
        steps = {"actions": np.array(actions), "rewards": rewards, "infos": {}, **ends}
        storage.update_episodes([EpisodeBuffer(observations={"y": y, "x": (x,)}, **steps)])
    assert story(tmp_path) == STORY
    assert Source.at(tmp_path).agent.action.counts == [5]
    assert story(tmp_path, observation="observations.y")[1][0] == [[4], [5]]
    metadata = json.loads((folder / "metadata.json").read_text())
    del metadata["action_space"]
    (folder / "metadata.json").write_text(json.dumps(metadata))
    with pytest.raises(UserError, match="does not state both spaces"):
        story(tmp_path)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_minaris_text_can_be_left_out(tmp_path, data_format):
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    space = gymnasium.spaces.Dict(mission=gymnasium.spaces.Text(9), x=gymnasium.spaces.Box(0, 9))
    actions = gymnasium.spaces.Discrete(5)
    storage = MinariStorage.new(tmp_path / "data", space, actions, None, data_format)
    seen = {"mission": ["go", "go"], "x": np.float32([[1], [2]])}
    steps = {"actions": np.array([3]), "rewards": [4], "infos": {}}
    ends = {"terminations": [True], "truncations": [False]}
    storage.update_episodes([EpisodeBuffer(observations=seen, **steps, **ends)])
    with pytest.raises(UserError, match=r"is Text.*logged_columns.observation.*observations\.x"):
        story(tmp_path)
    assert story(tmp_path, observation="observations.x") == [([[1], [2]], [3], [4], "terminated")]


@pytest.mark.parametrize(
    ("kind", "mark"),
    [
        ("Delta Lake", "_delta_log/00000000000000000001.json"),
        ("Iceberg", "metadata/00001-becbf333.metadata.json"),
        ("Iceberg", "metadata/v2.metadata.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
    ],
)
def test_a_table_that_keeps_its_deleted_rows_is_refused(tmp_path, kind, mark):
    file = tmp_path / "sales/data/part-0.parquet"
    file.parent.mkdir(parents=True)
    parquet.write_table(pa.table(STEPS), file)
    assert story(tmp_path) == STORY
    (tmp_path / "sales" / mark).parent.mkdir()
    written(tmp_path / "sales", "{}", mark)
    for location in (tmp_path, tmp_path / "sales", file.parent, file):
        with pytest.raises(UserError, match=f"sales is a table of {kind}.* Export its current"):
            story(location)


@pytest.mark.parametrize("name", ["pendulum_episode.parquet", "pendulum_steps.parquet"])
def test_what_rllib_recorded_is_what_the_env_did(name):
    env = gymnasium.make("Pendulum-v1").unwrapped
    agent = AgentSpaces.from_gym(env.observation_space, env.action_space)
    source = Source(Source.at(RLLIB / name).files, agent, has_normalised_actions=True)
    table = np.concatenate(list(source.chunks()))
    assert table["is_step"].tolist() == [True] * 5 + [False]
    assert (table["truncated"][-1], table["terminated"][-1]) == (True, False)
    for step, after in itertools.pairwise(table):
        x, y, speed = step["observation0"]
        env.state = np.array([np.arctan2(y, x), speed])
        seen, reward, *_ = env.step(step["action"])
        assert [*seen, reward] == pytest.approx([*after["observation0"], step["reward"]], abs=1e-4)


def test_rllibs_episodes_state_their_spaces():
    path = RLLIB / "pendulum_episode.parquet"
    assert Source.at(path).agent.action.to_json()["high"] == 2
    with pytest.raises(UserError, match=r"row 1, step \d: .* set `actions_in_input_normalized`"):
        story(path, AgentSpaces(box(-8, 8, 3), box(-0.01, 0.01)))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_users_name_their_own_columns(tmp_path, suffix):
    columns = {
        "Shop": ["a", "a", "a"],
        "week": STEPS["eps_id"],
        **dict(zip(["price", "stock"], zip(*STEPS["obs"], strict=True), strict=True)),
        **dict(zip(["price_next", "next stock"], zip(*STEPS["new_obs"], strict=True), strict=True)),
        "order": STEPS["actions"],
        "profit": STEPS["rewards"],
        "reward": [9, 9, 9],
        "closed": STEPS["terminateds"],
        "done": ["mostly"] * 3,
    }
    path = tmp_path / f"log.{suffix}"
    (parquet.write_table if suffix == "parquet" else pyarrow.csv.write_csv)(pa.table(columns), path)
    names = {"episode": ["shop", "week"], "obs": "PRICE, stock", "action": "ord*"}
    names |= {"reward": "profit", "terminated": "closed"}
    assert story(path, **names, done=None) == STORY
    for change, message in [
        ({}, "done is 'mostly', and must be true or false.* `logged_columns.done` to null"),
        ({"reward": "proft"}, "no column 'proft' for `logged_columns.reward`.* mean 'profit'"),
        ({"step": "done", "done": None}, "done is 'mostly'.* A date must be written as"),
        ({"rewrd": "profit"}, "unknown key 'rewrd'. Did you mean 'reward'"),
    ]:
        with pytest.raises(UserError, match=message):
            story(path, **names | change)


@pytest.mark.parametrize(
    ("header", "flags", "ends"),
    [
        ("episode", ["a", "a", "b"], ["terminated", "terminated"]),
        ("episode,truncated", ["a,0", "a,1", "b,0"], ["truncated", "terminated"]),
        ("episode,terminated", ["a,0", "a,0", "b,1"], ["truncated", "terminated"]),
        ("episode,terminated,truncated", ["a,0,0", "a,1,1", "b,0,0"], ["terminated", "open"]),
        ("episode,done,truncated", ["a,0,0", "a,1,1", "b,1,0"], ["truncated", "terminated"]),
        ("episode,done,terminated", ["a,0,0", "a,1,0", "b,1,1"], ["truncated", "terminated"]),
        ("episode,done", ["a,0", "a,1", "a,0"], ["terminated", "open"]),
        ("terminals,timeouts", ["0,0", "0,1", "1,0"], ["truncated", "terminated"]),
    ],
)
def test_how_episodes_end(tmp_path, header, flags, ends):
    text = f"obs,action,reward,{header}\n" + "".join(f"0,0,1,{own}\n" for own in flags)
    path = written(tmp_path, text)
    assert [(len(own[1]), own[3]) for own in story(path)] == list(zip([2, 1], ends, strict=True))
    episodes = episodes_at(path)
    known = [True, ends[0] == "terminated", ends[1] == "terminated"]
    assert episodes.has_target[episodes.steps].tolist() == known
    assert Inventory.of(Source.at(path)).open_episodes == known.count(False)


@given(st.permutations(range(6)))
def test_shuffled_transitions_keep_their_next_observations(tmp_path_factory, order):
    text = "".join(f"{x},0,{x},{x + 1},{x == 5}\n" for x in order)
    path = written(tmp_path_factory.getbasetemp(), "state,action,reward,next_state,done\n" + text)
    episodes = episodes_at(path)
    seen = episodes.rows["observation0"][:, 0]
    assert sorted(seen[episodes.steps]) == list(range(6))
    assert (seen[episodes.steps + 1] == seen[episodes.steps] + 1).all()
    assert seen[episodes.ends][episodes.rows["terminated"][episodes.ends]].tolist() == [6]


@pytest.mark.parametrize(("column", "by_day"), [("step", "012"), ("done", "001")])
def test_episodes_go_on_from_one_days_file_to_the_next(tmp_path, column, by_day):
    for day, value in enumerate(by_day, 9):
        text = "".join(f"{name},{day},0,0,{value}\n" for name in "ab")
        written(tmp_path, f"episode,obs,action,reward,{column}\n{text}", f"day{day}.csv")
    assert [own[0] for own in story(tmp_path)] == [[[9], [10], [11]]] * 2


def test_daily_files_are_not_taken_for_episodes_of_one_step(tmp_path):
    for day in (1, 2):
        written(tmp_path, "episode,obs,action,reward\na,0,0,0\nb,0,0,0\n", f"day{day}.csv")
    with pytest.raises(UserError, match=r"day2.csv, line 2: the episode 'a' is also in day1.csv"):
        story(tmp_path)


def test_a_partition_is_a_column(tmp_path):
    parquet.write_to_dataset(pa.table(STEPS), tmp_path, partition_cols=["eps_id", "truncateds"])
    assert story(tmp_path) == STORY


def test_a_table_that_was_cut_into_files_keeps_its_episodes(tmp_path):
    written(tmp_path, "episode,obs_0,obs_1,action,reward\n1,0,0,0,0\n2,1,9,0,0\n", "part-0.csv")
    written(tmp_path, "obs_1,obs_0,episode,action,reward\n9,2,2,0,0\n0,3,1,0,0\n", "part-1.csv")
    assert [own[0] for own in story(tmp_path)] == [[[0, 0]], [[1, 9], [2, 9]], [[3, 0]]]


@pytest.mark.parametrize(
    ("delimiter", "cells", "values"),
    [
        (";", ["1,5", "1.234,5", "1.234", "2 000 €"], [1.5, 1234.5, 1234, 2000]),
        (";", ["1,234", "7"], [1.234, 7]),
        (";", ["7", "1.234"], "line 3: reward is '1.234', and no number shows whether"),
        (";", ["1.234", "0.125"], [1.234, 0.125]),
        (",", ["1.500", "7"], [1.5, 7]),
        ("\t", ["1.234", "7"], [1.234, 7]),
        ("\t", ["1.500", "750"], "line 2: reward is '1.500', and no number shows whether"),
        (";", ["1.500", "750", "2.251"], [1500, 750, 2251]),
        (";", ["1.500", "750.000"], "with no separator of thousands"),
        (";", ["-46,5 %", "3%"], [-0.465, 0.03]),
        (",", ['"1,234"', "0.5", '"$1,234.50"', "\N{MINUS SIGN}2"], [1234, 0.5, 1234.5, -2]),
        ("\t", ["0,125", "1,234"], [0.125, 1.234]),
        ("\t", ["(2)", "$(1,200.50)", "(3,)", "1.5\nTotal\t0\t0\t9"], [-2, -1200.5, 3, 1.5]),
        (",", ["(2)", "(0.5)"], [-2, -0.5]),
        ("\t", ["1,234"], "reward is '1,234'.* decimal point"),
        (";", ["0.5", "0,5"], "line 3: reward is '0,5'"),
    ],
)
def test_formatted_numbers(tmp_path, delimiter, cells, values):
    rows = [["episode", "obs", "action", "reward"], *(["1", "0", "0", cell] for cell in cells)]
    path = written(tmp_path, "\n".join(map(delimiter.join, rows)))
    if isinstance(values, str):
        with pytest.raises(UserError, match=values):
            story(path)
    else:
        assert story(path)[0][2] == pytest.approx(values)


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        (["2", "1"], ("discrete", 0, 2)),
        (["-1", "1.0"], ("discrete", -1, 1)),
        (["0.5", "-3"], ("box", -3, 0.5)),
        (["[0 1]", "[2 0]"], ("multi_discrete", 0, [2, 1])),
        (["[0.1 1]", "[2 0]"], ("box", [0.1, 0], [2, 1])),
    ],
)
def test_the_action_space_follows_the_data(tmp_path, actions, expected):
    path = written(tmp_path, "action,obs,reward,done\n" + "".join(f"{a},0,0,1\n" for a in actions))
    space = Inventory.of(Source.at(path)).source.agent.action.to_json()
    assert (space["type"], space["low"], space["high"]) == expected


@pytest.mark.parametrize(
    ("actions", "high"),
    [(range(400), 399), ([10, 30], 30), ([50_000, 7], 50_000), (["[0 1]", "[1 300]"], [1, 300])],
)
def test_whole_numbers_that_may_be_amounts_need_the_users_word(tmp_path, actions, high):
    path = written(tmp_path, "order,obs,reward,done\n" + "".join(f"{a},0,0,1\n" for a in actions))

    def space(**columns):
        return Source.at(path, None, choices_from(columns)).agent.action.to_json()

    with pytest.raises(UserError, match=r"\{'amount': 'order'\} or \{'choice': 'order'\}"):
        space(action="order")
    assert (space(amount="order")["type"], space(amount="order")["high"]) == ("box", high)
    assert space(choice="order")["type"].endswith("discrete")
    with pytest.raises(UserError, match="names the action twice"):
        space(action="order", amount="order")


@given(
    st.lists(st.integers(-(10**9), 10**9), min_size=1, max_size=4),
    st.sampled_from([(";", ".", ","), (";", "", ","), ("\t", ",", "."), ("|", " ", ",")]),
    st.sampled_from([0, 2, 3]),
)
def test_a_formatted_number_is_never_misread(tmp_path_factory, amounts, style, decimals):
    delimiter, grouping, mark = style
    values = [amount / 10**decimals for amount in amounts]
    marks = str.maketrans({",": grouping, ".": mark})
    cells = [f"{value:,.{decimals}f}".translate(marks) for value in values]
    text = "episode\0obs\0action\0reward\n" + "".join(f"a\0 0\0 0\0{cell}\n" for cell in cells)
    path = written(tmp_path_factory.getbasetemp(), text.replace("\0", delimiter))
    try:
        assert story(path)[0][2] == pytest.approx(values)
    except UserError as error:
        assert re.search(r"line \d: reward is '-?\d+([., ]\d{3})+'", str(error))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "obs,action,reward\n0,0,0\n", "no column tells one episode from the next"),
        ("a.csv", "obs,action,reward,done\n" + "0,1,0,1\n" * 200 + "0,.5,0,1", "line 202: action"),
        ("a.csv", "episode,obs,action,reward,timeout\n" + "a,0,0,0,1\n" * 2, "after its end"),
        ("a.csv", "episode,step,obs,action,reward\na,4,0,0,0\na,0,0,0,0", "step is '0' in the"),
        (
            "a.csv",
            "episode,timestamp,obs,action,reward\na,2024-01-02,0,0,0\na,2024-01-01T09:00Z,0,0,0",
            "line 3: timestamp is .* Sort",
        ),
        ("a.csv", "episode,obs,action,reward,next_obs\na,0,0,0,1\na,2,0,0,3", "not the next_obs"),
        ("a.csv", "obs,action,reward,done\n[1 ... 2],0,0,1\n", "NumPy left a part out"),
        ("a.csv", "obs,action,reward,done\n[1 2],0,0,1\n[1],0,0,1", "line 3: obs has 1 number"),
        ("a.json", lines(ROWS)[:-9], "a.json, line 3 is no whole JSON value"),
        ("a.json", lines([STEPS | {"actions": [1, 1]}]), "actions has 2 value.* for 3 reward"),
        ("a.json", lines([STEPS | {"rewards": [1, None, 1]}]), "line 1, step 2: rewards is empty"),
        ("a.json", '{"reward":' * 50 + "1" + "}" * 50, "nested more than 20 deep"),
        ("a.json", '{"lr": 1}', "no column for the observation"),
        (
            "a.json",
            lines([{"type": "MultiAgentBatch", "policy_batches": {"p": STEPS, "q": STEPS}}]),
            "takes those of one",
        ),
        ("a.npz", "", "has no logged data.* a.npz"),
    ],
    ids=lambda value: value[:30],
)
def test_what_cannot_be_read_is_named(tmp_path, name, content, message):
    written(tmp_path, content, name)
    with pytest.raises(UserError, match=message):
        story(tmp_path)


def test_nested_columns_must_be_the_declared_ones(tmp_path):
    path = written(tmp_path, "obs.b,obs.a,action,reward,done\n2,1,0,0,1\n")
    part = gymnasium.spaces.Box(0, 9, (1,))
    for keys in ("ab", "ac"):
        space = gymnasium.spaces.Dict(dict.fromkeys(keys, part))
        agent = AgentSpaces.from_gym(space, gymnasium.spaces.Discrete(2))
        if keys == "ab":
            assert story(path, agent)[0][0] == story(path)[0][0] == [[1, 2]]
            continue
        with pytest.raises(UserError, match=r"has the observations obs\.b, obs\.a"):
            story(path, agent)
    assert story(path, AgentSpaces(box(0, 9, 2), choice(2)))[0][0] == [[2, 1]]


def packed_with(value, protocol):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value, protocol))).decode()


@given(
    st.lists(st.sampled_from([1, 2, 3, 300]), max_size=2),
    st.sampled_from(["<f4", ">f8", "u1", "<i8", "?"]),
    st.sampled_from([3, 4, 5]),
    st.sampled_from([np.ascontiguousarray, np.asfortranarray, np.flip]),
)
def test_packed_arrays_are_read(shape, dtype, protocol, arranged):
    array = arranged(np.random.default_rng(0).integers(0, 9, (2, *shape)).astype(dtype))
    np.testing.assert_array_equal(packed.unpacked(packed_with(array, protocol)), array)


def test_a_packed_object_is_refused_and_never_made(tmp_path):
    class Maker:
        def __reduce__(self):
            return (open, (str(tmp_path / "made"), "w"))

    for value in (Maker(), np.array([Maker()])):
        path = written(tmp_path, lines([STEPS | {"obs": packed_with(value, 5)}]), "a.json")
        with pytest.raises(UserError, match="obs is packed, but is no plain array"):
            story(path)
    assert not (tmp_path / "made").exists()


@given(
    st.sampled_from(["a.json", "pendulum_episode.parquet", "pendulum_steps.parquet"]),
    st.floats(0, 1),
    st.integers(0, 9),
    st.binary(max_size=9) | st.text('{}[],":\n.-e019', max_size=9).map(str.encode),
)
def test_a_damaged_file_is_read_or_refused_by_name(tmp_path_factory, name, where, cut, noise):
    is_text = name == "a.json"
    whole = lines([batch_of_2020(), *ROWS]).encode() if is_text else (RLLIB / name).read_bytes()
    start = int(where * len(whole))
    rest = whole[start + (cut if is_text else len(noise)) :]
    path = written(tmp_path_factory.getbasetemp(), whole[:start] + noise + rest, name)
    try:
        assert Inventory.of(Source.at(path)).steps
    except UserError as error:
        assert str(path) in str(error)
