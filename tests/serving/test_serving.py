"""The real server, on the stored CartPole model."""

import io
import json
import shutil
import socket
import time

import httpx
import jobs
import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sagemaker_rl import load_policy

STORED = jobs.FIXTURES / "format_1/model"
ROWS = [[0, 0, 0.1, 1], [0, 0, -0.1, -1.5], [0.5, 0, 0.1, 1]]
ACTIONS = [1, 0, 1]
PREDICTIONS = {"predictions": [{"actions": action} for action in ACTIONS]}
CSV = "0,0,0.1,1\n0,0,-0.1,-1.5\n0.5,0,0.1,1\n"
JSON = "application/json"
LINES = "application/jsonlines"
NPY = "application/x-npy"


def start_server(folder, model, *arguments):
    port = jobs.free_port()
    server = jobs.Job(
        folder / "server", [jobs.BIN / "sagemaker-rl", "serve", model, "--port", port, *arguments]
    )
    server.port = port
    server.client = httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60)

    def answers():
        try:
            return server.client.get("/ping").status_code == 200
        except httpx.TransportError:
            return False

    return server.wait_for(answers)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    server = start_server(tmp_path_factory.mktemp("serving"), STORED, "--workers", 2)
    yield server
    server.process.terminate()
    assert "Traceback" not in server.finish(timeout_s=30).log


@pytest.fixture(scope="module")
def post(server):
    def post(body, content_type=JSON, **headers):
        content = body if isinstance(body, str | bytes) else json.dumps(body)
        return server.client.post(
            "/invocations", content=content, headers={"Content-Type": content_type, **headers}
        )

    return post


def npy(array, **options):
    stream = io.BytesIO()
    np.save(stream, array, **options)
    return stream.getvalue()


def test_routes(server, post):
    assert server.client.get("/execution-parameters").json() == {
        "MaxConcurrentTransforms": 2,
        "MaxPayloadInMB": 6,
    }
    metadata = server.client.get("/metadata").json()
    assert metadata["policies"]["default_policy"]["observation_space"]["shape"] == [4]
    assert len(post(metadata["example_request"]).json()["predictions"]) == 1


def test_processes_listen_on_loopback_and_load_neither_ray_nor_torch(server):
    parent = psutil.Process(server.process.pid)
    for process in (parent, *parent.children()):
        assert not [
            m.path for m in process.memory_maps() if "/ray/" in m.path or "/torch/" in m.path
        ]
    assert {end.laddr.ip for end in parent.net_connections() if end.status == "LISTEN"} == {
        "127.0.0.1"
    }


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ({"instances": ROWS}, JSON),
        (
            {"instances": [{"observations": row, "prev_reward": -1} for row in ROWS]},
            "Application/JSON; charset=utf-8",
        ),
        (ROWS, JSON),
        (json.dumps({"instances": ROWS}).encode("utf-16"), JSON),
        (json.dumps({"instances": ROWS}).encode("utf-8-sig"), JSON),
        ("\r\n".join(map(json.dumps, ROWS)) + "\r\n\r\n", LINES),
        (CSV, "text/csv"),
        (CSV.replace("\n", "\r\n").encode("utf-8-sig"), "text/csv"),
        ("sep=;\n" + CSV.replace(",", ";").replace(".", ","), "text/csv"),
        (CSV.replace(",", "\t").encode("utf-16"), "text/csv"),
        ('"0", "0","0.1","1",\n0,0,-0.1,-1.5\n0.5,0,1E-1,1\n,,,\n', "text/csv"),
        ("Observations[0];observations_1;observations.2;observations 3\n" + CSV, "text/csv"),
        (json.dumps({"instances": ROWS, "signature_name": "serving_default"}), JSON),
        ([{"observations": row, "timestep": '\\"' + "[" * 99} for row in ROWS], JSON),
        ('0,0,0.1,"1\n0,0,-0.1,-1.5\n0.5,0,0.1,1', "text/csv"),
        (npy(ROWS), NPY),
        (npy(np.asfortranarray(ROWS, ">f4")), NPY),
    ],
)
def test_every_format_gives_the_same_actions(post, body, content_type):
    assert post(body, content_type, Accept=JSON).json() == PREDICTIONS


@pytest.mark.parametrize(
    ("body", "content_type"),
    [(ROWS[0], JSON), ({"observations": ROWS[0]}, JSON), (npy(ROWS[0]), NPY)],
)
def test_an_observation_alone_is_enough(post, body, content_type):
    assert post(body, content_type).json() == {"predictions": [{"actions": 1}]}


def test_2019_notebook_request(post):
    dummies = {
        "prev_action": [0, 0],
        "is_training": False,
        "prev_reward": -1,
        "seq_lens": -1,
        "timestep": 1,
    }
    reply = post({"inputs": {"observations": ROWS, **dummies}})
    assert reply.json() == {"outputs": {"actions": ACTIONS, "actions_0": ACTIONS}}


def test_accept_is_honoured_and_text_formats_answer_line_for_line(post):
    assert post(CSV, "text/csv").text == "1\n0\n1\n"
    assert (
        post("\n".join(map(json.dumps, ROWS)), LINES).text
        == '{"actions":1}\n{"actions":0}\n{"actions":1}\n'
    )
    assert np.load(io.BytesIO(post(ROWS, Accept=NPY).content)).tolist() == ACTIONS
    reply = post(ROWS, Accept="application/json;q=0.2, text/*;q=0.9")
    assert (reply.headers["content-type"], reply.text) == ("text/csv", "1\n0\n1\n")
    assert post(ROWS, Accept="image/png").status_code == 406
    assert post(CSV * 3000, "text/csv").text == "1\n0\n1\n" * 3000


def test_sampling_repeats_with_a_seed_and_reports_true_probabilities(post):
    request = {"instances": [[0, 0, 0, 0]] * 4000, "deterministic": False, "seed": 7}
    predictions = post(request).json()["predictions"]
    assert (
        predictions
        == post(request).json()["predictions"]
        != post(request | {"seed": 8}).json()["predictions"]
    )
    for action in (0, 1):
        drawn = [prediction for prediction in predictions if prediction["actions"] == action]
        assert len(drawn) / 4000 == pytest.approx(drawn[0]["action_prob"], abs=0.03)
        assert np.log(drawn[0]["action_prob"]) == pytest.approx(drawn[0]["action_logp"])
    attributes = {"X-Amzn-SageMaker-Custom-Attributes": "trace=1,deterministic=false,seed=7"}
    assert (
        post("0,0,0,0\n" * 4000, "text/csv", Accept=JSON, **attributes).json()["predictions"]
        == predictions
    )


@pytest.mark.parametrize(
    ("body", "content_type", "message"),
    [
        ("{", JSON, "not valid JSON"),
        ("", JSON, "not valid JSON"),
        (b"\xff\x00", JSON, "not UTF-8"),
        (
            {"instances": [ROWS[0], [1, 2]]},
            JSON,
            "instances[1] has shape (2,), but its space has shape (4,)",
        ),
        ({"instances": []}, JSON, "has 0 observations; expected from 1"),
        ({"instances": 3}, JSON, "must be a list"),
        ({"instances": [["a", 0, 0, 0]]}, JSON, "must be numbers of shape (4,)"),
        ('{"instances": [[NaN, 0, 0, 0]]}', JSON, "NaN and Infinity are not allowed"),
        ({"instances": [[1e39, 0, 0, 0]]}, JSON, "too large for float32"),
        (
            {"instances": ROWS, "policy": "other"},
            JSON,
            "Unknown policy 'other'. This model has: default_policy",
        ),
        ({"instances": ROWS, "determinstic": False}, JSON, "Unknown field 'determinstic'"),
        ({"instances": ROWS, "deterministic": "no"}, JSON, "must be true or false"),
        ({"instances": [{"observations": ROWS[0], "state": [0]}]}, JSON, "not recurrent"),
        pytest.param("[" * 100_000 + "]" * 100_000, JSON, "nested more than 32 levels", id="deep"),
        pytest.param(
            '{"policy": "' + "]" * 999 + '", "inputs": ' + '{"a":' * 999 + "1" + "}" * 1000,
            JSON,
            "nested more than 32 levels",
            id="deep behind brackets in a string",
        ),
        (",,,\n" + CSV, "text/csv", "Line 1 has 0 values"),
        (CSV + ",,,\n" + CSV, "text/csv", "Line 4 has 0 values"),
        ("observations_0,observations_0\n" + CSV, "text/csv", "names 'observations_0' twice"),
        ("observations_0,observations_2,observations_3\n1,2,3", "text/csv", "lacks observations_1"),
        ("[0,0,0,0]\n\n[0,0", LINES, "Line 3 is not valid JSON"),
        ("x,v,angle,spin\n" + CSV, "text/csv", "Line 1, column 1 is 'x'"),
        (CSV + "1,2\n", "text/csv", "Line 4 has 2 values; expected 4"),
        (CSV + "nan,0,0,0\n", "text/csv", "Line 4 holds NaN"),
        ('"1,234",0,0,0', "text/csv", "expected a plain number"),
        (npy(np.array([{}]), allow_pickle=True), NPY, "Pickled objects are never read"),
        (npy(ROWS)[:-8], NPY, "cut off"),
        (npy(np.zeros((2, 5))), NPY, "has shape (2, 5); expected (4,)"),
    ],
)
def test_bad_request_gets_400_with_what_was_expected(post, body, content_type, message):
    reply = post(body, content_type)
    assert (reply.status_code, message in reply.json()["error"]) == (400, True), reply.text


FIELDS = st.sampled_from(
    ["instances", "inputs", "observations", "state", "policy", "seed", "deterministic", "x"]
)
DOCUMENTS = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=3)
    | st.sampled_from([ROWS, ROWS[0]]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(FIELDS, inner, max_size=3),
    max_leaves=8,
)


@given(
    st.tuples(DOCUMENTS.map(json.dumps), st.sampled_from([JSON, LINES]))
    | st.tuples(st.text('01.,;-e"\n\t x', max_size=24), st.just("text/csv"))
    | st.tuples(
        st.binary(max_size=8).map(lambda junk: npy(ROWS)[:50] + junk + npy(ROWS)[58:]), st.just(NPY)
    )
)
def test_no_request_is_a_server_error(post, request_and_type):
    assert post(*request_and_type).status_code in (200, 400)


def test_unknown_type_gets_415(post):
    reply = post(ROWS, "application/x-pickle")
    assert (reply.status_code, "text/csv" in reply.json()["error"]) == (415, True)


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 999999999\r\n\r\n[",
        b"Transfer-Encoding: chunked\r\n\r\nfffffff\r\n" + b" " * 6_400_000,
    ],
    ids=["declared", "streamed"],
)
def test_large_body_gets_413_before_it_has_all_arrived(server, post, rest):
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(b"POST /invocations HTTP/1.1\r\nHost: test\r\n" + rest)
        assert connection.recv(99).startswith(b"HTTP/1.1 413")
    assert post(ROWS).json() == PREDICTIONS


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_lets_a_request_in_flight_finish(tmp_path, workers):
    server = start_server(tmp_path, STORED, "--workers", workers)
    body = json.dumps(ROWS).encode()
    with socket.create_connection(("127.0.0.1", server.port), timeout=30) as connection:
        connection.sendall(b"POST /invocations HTTP/1.1\r\nHost: test\r\nExpect: 100-continue\r\n")
        connection.sendall(b"Content-Length: %d\r\n\r\n" % len(body))
        assert connection.recv(99).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        time.sleep(1.5)
        connection.sendall(body)
        assert json.loads(connection.makefile("rb").read().partition(b"\r\n\r\n")[2]) == PREDICTIONS
    server.finish(timeout_s=30)


def test_damaged_model_and_busy_port_fail_at_the_start(server, tmp_path):
    model = shutil.copytree(STORED, tmp_path / "model")
    (model / "policy.onnx").write_bytes(b"")
    for arguments, message in (
        ([model], "'policy.onnx' does not match"),
        ([STORED], "Cannot listen on 127.0.0.1:"),
    ):
        result = jobs.cli("serve", *arguments, "--port", server.port, timeout=60)
        assert (result.returncode, message in result.stderr) == (1, True), result.stderr


def test_the_expected_actions_are_the_policys():
    assert [load_policy(STORED).act(row) for row in ROWS] == ACTIONS
