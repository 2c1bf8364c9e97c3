"""Messages, the policy store and the stream, with no trainer."""

import json
import pickle
from dataclasses import asdict, replace

import jobs
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from hypothesis import given
from hypothesis import strategies as st
from redis_server import PASSWORD

from sagemaker_rl.config.display import shown
from sagemaker_rl.envs.adapter import AgentSpaces
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.batch import DEFAULT_POLICY, Experience
from sagemaker_rl.experience.rollout import claim, messages
from sagemaker_rl.experience.rollout.claim import Claim
from sagemaker_rl.experience.rollout.inbox import Inbox
from sagemaker_rl.experience.rollout.messages import Codec, Header, Message, Refused, Steps
from sagemaker_rl.experience.rollout.store import KEPT_VERSIONS, Pointer, PolicyStore, StoreError
from sagemaker_rl.experience.rollout.stream import Server, Stream
from sagemaker_rl.experience.rollout.task import PolicyTask, Task
from sagemaker_rl.model.exploration import Sampling
from sagemaker_rl.model.manifest import EnvSetup

AGENT = AgentSpaces.from_gym(Dict({"kind": Discrete(3), "place": Box(-1, 1, (2,))}), Discrete(2))
EXPLORATION = Sampling([], [2], True, 0).to_json()
POLICY = PolicyTask(AGENT.observation, AGENT.action, True, False, EXPLORATION, 2)
TASK = Task("env", EnvSetup(False), {DEFAULT_POLICY: POLICY}, False, False, 9, 3, 60)
CODEC = Codec(TASK)
HEADER = Header("worker-1", 1, 1, False)
STEPS = Steps(
    observations=[np.array([0, 1, 2]), np.float32([[0.5, 1], [2, 3], [4, 5]])],
    actions=np.array([1, 0, 1]),
    log_probabilities=np.float32([-0.5, -1, -2]),
    rewards=np.float32([1, 2, 3]),
    outputs=np.float32([[1, 2], [3, 4], [5, 6]]),
    lengths=np.array([2, 1]),
    last_observations=[np.array([2, 0]), np.float32([[6, 7], [8, 9]])],
    terminated=np.array([True, False]),
    truncated=np.array([False, False]),
)
MESSAGE = Message({DEFAULT_POLICY: STEPS}, 3, np.array([[3.0, 2]]), ends_with_an_episode=False)
FIELDS = CODEC.encode(HEADER, MESSAGE)
GAME = replace(
    TASK,
    env_setup=EnvSetup(False, agent_policies={"a": "left", "b": "right"}),
    policies={"left": POLICY, "right": POLICY},
)
GAME_MESSAGE = replace(
    MESSAGE,
    by_policy={"right": replace(STEPS, log_probabilities=None, episode_ids=np.array([7, 8]))},
    agent_returns=np.array([[0, 1, 1, 3.0], [0, 0, -1, 0]]),
)


@pytest.mark.parametrize(("task", "sent"), [(TASK, MESSAGE), (GAME, GAME_MESSAGE)])
def test_a_message_arrives_as_it_was_sent(task, sent):
    codec = Codec(Task.from_json(json.loads(json.dumps(task.to_json()))))
    header, message = codec.decode(Codec(task).encode(HEADER, sent))
    assert header == HEADER
    np.testing.assert_equal(asdict(message), asdict(sent))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"env_steps": 0}, "'env_steps' is not one number from 1 to 9"),
        ({"env_steps": 10}, "'env_steps' is not one number from 1 to 9"),
        ({"agent_returns": [[1, 0, 0, 0]]}, "that there is not"),
        ({"agent_returns": [[0, 2, 0, 0]]}, "that there is not"),
        ({"agent_returns": [[0, 0, -2, 0]]}, "that there is not"),
    ],
)
def test_a_bad_message_of_several_agents_is_refused(change, reason):
    with pytest.raises(Refused, match=reason):
        Codec(GAME).decode(Codec(GAME).encode(HEADER, replace(GAME_MESSAGE, **change)))


def changed(**columns):
    by_policy = {DEFAULT_POLICY: replace(STEPS, **columns)}
    return CODEC.encode(HEADER, replace(MESSAGE, by_policy=by_policy))


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({b"data": pickle.dumps(STEPS)}, "header is missing"),
        (FIELDS | {b"header": b"[" * 60_000}, "header is missing or malformed"),
        (FIELDS | {b"header": b'{"format_version": 3}'}, "format version is 3"),
        (CODEC.encode(replace(HEADER, worker="a\nb"), MESSAGE), "header is missing or malformed"),
        (CODEC.encode(replace(HEADER, number="1"), MESSAGE), "header is missing or malformed"),
        (
            {name: value for name, value in FIELDS.items() if name != b"rewards"},
            "it has no 'rewards'",
        ),
        (FIELDS | {b"rewards": FIELDS[b"rewards"][:-1]}, "'rewards' is .* in 11 bytes"),
        (
            changed(outputs=np.zeros((2, 3))),
            r"'outputs' is \['<f4', \[2, 3\]\].* must be \['<f4', \[3, 2\]\]",
        ),
        (changed(rewards=[1, np.nan, 2]), "'rewards' holds NaN"),
        (changed(actions=[0, 2, 0]), "outside the action space"),
        (
            changed(observations=[[0, 3, 0], STEPS.observations[1]]),
            "expected whole numbers from 0 to 2",
        ),
        (changed(lengths=[4, -1]), "do not add up"),
        (changed(terminated=[False, True]), "episode ends do not fit"),
    ],
)
def test_a_bad_message_is_refused_with_the_reason(fields, reason):
    with pytest.raises(Refused, match=reason):
        CODEC.decode(fields)


def test_an_oversized_message_is_refused():
    with pytest.raises(Refused, match="the limit is 67,108,864"):
        CODEC.decode(FIELDS | {b"padding": bytes(messages.MAX_BYTES)})


@given(
    st.sampled_from(sorted(FIELDS)), st.integers(0, 600), st.integers(0, 8), st.binary(max_size=8)
)
def test_any_damage_gives_a_refusal_or_a_consistent_batch(name, position, removed, inserted):
    position %= len(FIELDS[name])
    try:
        _, message = CODEC.decode(
            FIELDS | {name: FIELDS[name][:position] + inserted + FIELDS[name][position + removed :]}
        )
    except Refused:
        return
    steps = message.by_policy[DEFAULT_POLICY]
    assert steps.lengths.sum() == len(steps.actions) == len(steps.observations[1]) == 3
    assert set(steps.actions) <= {0, 1}
    assert np.isfinite(steps.rewards).all()


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 4)), min_size=1, max_size=8))
def test_fragments_of_an_episode_are_joined_in_order(fragments):
    ids, lengths = map(np.array, zip(*fragments, strict=True))
    rows = np.arange(lengths.sum())
    flags = np.zeros(len(ids), bool)
    joined = Experience(
        rows, rows, rows, rows, lengths, np.cumsum(lengths), flags, flags, ids
    ).by_episode()
    owners = np.repeat(ids, lengths)
    expected = [rows[owners == episode].tolist() for episode in dict.fromkeys(ids)]
    assert [
        part.tolist() for part in np.split(joined.rewards, np.cumsum(joined.lengths)[:-1])
    ] == expected
    assert joined.last_observations.tolist() == [own[-1] + 1 for own in expected]


@pytest.mark.parametrize("place", ["folder", "s3"])
def test_store_prunes_only_its_own_old_versions(place, tmp_path, request):
    base = str(tmp_path) if place == "folder" else request.getfixturevalue("gate") and "s3://jobs"
    store = PolicyStore(f"{base}/run-1", 1)
    neighbour = PolicyStore(f"{base}/run-10", 1)
    assert store.pointer() is None
    theirs = neighbour.publish(Pointer("b", version=1), b"theirs")
    pointers = [
        store.publish(Pointer("a", version=number), b"%d" % number) for number in range(1, 9)
    ]
    assert store.pointer() == pointers[-1]
    assert store.graph(pointers[-KEPT_VERSIONS]) == b"4"
    with pytest.raises(StoreError):
        store.graph(pointers[-KEPT_VERSIONS - 1])
    store.prune(pointers[-1])
    assert store._folder.names("policy-") == [pointers[-1].file]
    assert (store.graph(pointers[-1]), neighbour.graph(theirs)) == (b"8", b"theirs")


def test_a_failed_upload_leaves_the_pointer_and_a_damaged_policy_is_not_loaded(gate):
    store = PolicyStore("s3://jobs/run-1", 0)
    first = store.publish(Pointer("a", version=1), b"first")
    gate.refuse = lambda method, path, _: (
        (403, "AccessDenied") if method == "PUT" and "policy-" in path else None
    )
    with pytest.raises(StoreError, match="AccessDenied"):
        store.publish(Pointer("a", version=2), b"second")
    assert store.pointer() == first
    with pytest.raises(StoreError, match="does not match its SHA-256"):
        store.graph(replace(first, sha256="0"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"format_version": 3}', "Upgrade"),
        ("[1]", "another folder"),
        ('{"format_version": 1, "run": "../x"}', "valid"),
    ],
)
def test_a_foreign_pointer_is_named(tmp_path, content, message):
    (tmp_path / "current.json").write_text(content)
    with pytest.raises(UserError, match=message):
        PolicyStore(str(tmp_path), 0).pointer()


def stored_message(folder):
    store = PolicyStore(str(jobs.FIXTURES / folder / "policy_store"), 0)
    pointer = store.pointer()
    assert store.graph(pointer)
    saved = json.loads((jobs.FIXTURES / folder / "message.json").read_text())
    fields = {name.encode(): bytes.fromhex(content) for name, content in saved.items()}
    header, message = Codec(Task.from_json(pointer.task)).decode(fields)
    assert header.policy_version == pointer.version
    return message


def test_a_store_and_a_message_of_format_1_still_open():
    assert stored_message("format_1").by_policy[DEFAULT_POLICY].rewards.tolist() == [1.0] * 5


def test_a_store_of_format_2_still_opens_with_its_memory_and_dict_actions():
    steps = stored_message("format_2").by_policy[DEFAULT_POLICY]
    assert (steps.states.shape, steps.actions.shape) == ((6, 8), (6, 3))


def test_a_store_of_format_2_still_opens_with_several_agents():
    message = stored_message("format_2/several_agents")
    assert [len(steps.rewards) for steps in message.by_policy.values()] == [3, 3]
    assert message.agent_returns.shape == (6, 4)


@pytest.mark.parametrize(
    ("task", "version"),
    [
        (TASK, 1),
        (replace(TASK, policies={DEFAULT_POLICY: replace(POLICY, initial_state=[0.0])}), 2),
        (GAME, 2),
    ],
)
def test_a_store_has_the_oldest_format_that_can_hold_its_task(tmp_path, task, version):
    PolicyStore(str(tmp_path), 0).publish(Pointer("a", version=1, task=task.to_json()), b"graph")
    assert json.loads((tmp_path / "current.json").read_text())["format_version"] == version


def ids_of(message):
    return message.by_policy[DEFAULT_POLICY].episode_ids


def test_stream_is_bounded_and_each_message_counts_once(redis, capsys):
    stream = Stream(redis.server, "a")
    other_run = Stream(redis.server, "b")
    inbox = Inbox(stream, CODEC, {"batches": 10})

    def send(number, version=1):
        return stream.send(
            "worker-1", number, CODEC.encode(Header("worker-1", number, version, True), MESSAGE), 3
        )

    assert not send(1), "there is no trainer"
    stream.beat()
    assert [send(1), send(2), send(2), send(3)] == [True, True, True, False]
    assert other_run.oldest(0.01) is None
    first, second, repeat = (inbox.receive({1}) for _ in range(3))
    assert (ids_of(second)[0], repeat) == (ids_of(first)[-1], None)
    assert len({*ids_of(first), *ids_of(second)}) == 3
    assert stream.status("worker-1").acknowledged == 2

    assert all([send(4), stream.send("x", 1, {b"junk": b"1"}, 3), send(5, version=7)])
    after_gap, refused, stale = (inbox.receive({1}) for _ in range(3))
    assert ids_of(after_gap)[0] != ids_of(second)[-1]
    assert (refused, stale.by_policy, inbox.receive({1})) == (None, {}, None)
    counts = {
        "batches": 13,
        "steps": 9,
        "stale_steps": 3,
        "repeated_batches": 1,
        "refused_messages": 1,
    }
    assert inbox.figures == {"workers": 1, **counts}
    assert "Refused a message (1 so far): its header is missing" in capsys.readouterr().out


@pytest.mark.parametrize(
    "url",
    [
        "redis://:hush@h:1",
        "rediss://me:hush@hush/hush #@h/0",
        "redis://h?db=1&password=hush",
        "http://a:hush@hush@h",
    ],
)
def test_a_password_in_a_url_is_hidden_however_it_is_written(url):
    text = shown(("redis_url",), url)
    assert "hush" not in text
    assert text.count("<hidden>") == 1
    assert shown((), "http://h:80/a@b") == "http://h:80/a@b"


def test_tls_and_passwords(tls_redis):
    stream = Stream(tls_redis.server, "a")
    stream.beat()
    assert stream.has_trainer()
    wrong = {
        Server(tls_redis.url, "mistyped"): "refused the password",
        Server(tls_redis.url): "refused the password, or wants one",
        Server(tls_redis.url.partition("?")[0], PASSWORD): "certificate .* is not trusted",
        Server("redis://:mistyped@127.0.0.1:port"): "URL is not valid",
        Server("redis://127.0.0.1:9?mistyped=1"): "URL is not valid",
        Server("127.0.0.1:9"): "URL is not valid",
    }
    for server, message in wrong.items():
        with pytest.raises(UserError, match=message) as caught:
            Stream(server, "a").beat()
        assert "mistyped" not in str(caught.value) + repr(server)


def test_a_live_job_keeps_its_store_and_an_ended_one_leaves_nothing_in_redis(
    redis, tmp_path, monkeypatch
):
    monkeypatch.setattr(claim, "ALIVE_FOR_S", 0)
    monkeypatch.setattr(claim, "_LOOK_AT_STORE_S", 0.05)
    first = Claim(redis.server, str(tmp_path), 1, bool)
    with pytest.raises(UserError, match="Another job is training with the policy store"):
        Claim(redis.server, str(tmp_path), 1, bool)
    first.end("completed")
    assert redis.server.connect().keys() == []

    second = Claim(redis.server, str(tmp_path), 1, bool)
    PolicyStore(str(tmp_path), 0).move(Pointer("abc"))
    jobs.wait_until(lambda: second.fault)
    assert "Another job has taken over" in second.fault
    second.end("failed")
    assert PolicyStore(str(tmp_path), 0).pointer() == Pointer("abc")
