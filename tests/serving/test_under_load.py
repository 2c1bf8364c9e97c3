"""The server's bounds on work, its workers, and what operators see."""

import asyncio
import hashlib
import json
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import httpx
import jobs
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from test_serving import ACTIONS, PREDICTIONS, ROWS, STORED, start_server

from sagemaker_rl.errors import SageMakerRLError
from sagemaker_rl.model.loading import load_model
from sagemaker_rl.serving import admission
from sagemaker_rl.serving.app import make_app
from sagemaker_rl.serving.workers import Workers

LARGE = b'{"instances":[' + b"[0,0,0.1,1]," * 200_000 + b"[0,0,0.1,1]]}"
START = b"POST /invocations HTTP/1.1\r\nHost: test\r\n"


def metrics_of(server):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    return {
        (sample.name.removeprefix("sagemaker_rl_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


@pytest.fixture
def start(tmp_path, request):
    def start(model, *arguments):
        server = start_server(tmp_path, model, *arguments)
        request.addfinalizer(server.process.terminate)
        return server

    return start


def test_workers_keep_to_one_model_are_counted_together_and_end_with_their_parent(start, tmp_path):
    model = shutil.copytree(STORED, tmp_path / "model")
    digest = hashlib.sha256((model / "policy.onnx").read_bytes()).hexdigest()
    server = start(model, "--workers", 2, "--log-requests")
    parent = psutil.Process(server.process.pid)
    url = f"http://127.0.0.1:{server.port}/invocations"
    assert httpx.post(url, json=[[9, 0, 0, 0], *ROWS], trust_env=False).is_success
    assert httpx.post(url, json=[1], trust_env=False).status_code == 400
    server.wait_for('"status":400')
    logged = [json.loads(line) for line in server.log.splitlines() if line.startswith("{")]
    assert sorted((line["status"], line["observations"]) for line in logged) == [(200, 4), (400, 0)]

    (model / "policy.onnx").write_bytes(b"half of another model")
    for worker in parent.children():
        worker.kill()
    server.wait_for(lambda: server.log.count("was killed by SIGKILL. A new one takes") == 2)
    server.client = httpx.Client(base_url=server.client.base_url, trust_env=False)
    assert server.client.get("/metadata").json()["model_sha256"] == digest
    assert server.client.post("/invocations", json=ROWS).json() == PREDICTIONS
    server.wait_for(lambda: metrics_of(server)["requests_total", "200"] == 2)
    counted = metrics_of(server)
    assert counted["model_info", "PPO", "CartPole-v1", "completed", digest] == 1
    assert counted["requests_total", "400"] == 1
    assert counted["request_seconds_bucket", "+Inf"] == counted["request_seconds_count",] == 3
    assert counted["observations_total",] == 7
    assert counted["observations_out_of_bounds_total",] == 1
    assert counted["worker_deaths_total",] == 2

    workers = parent.children()
    parent.kill()
    jobs.assert_all_gone(workers)
    socket.create_server(("127.0.0.1", server.port)).close()


def test_a_worker_that_cannot_start_ends_the_server(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    deaths = []
    with (
        pytest.raises(SageMakerRLError, match="keeps dying as it starts"),
        Workers(1, run=lambda _: None, on_death=lambda: deaths.append(1)) as workers,
    ):
        workers.keep_alive()
    assert len(deaths) == 6


@pytest.mark.slow
def test_stalled_clients_get_408_and_work_whose_client_has_gone_is_dropped(start):
    server = start(STORED, "--workers", 1)
    parent = psutil.Process(server.process.pid)

    def connected(sent):
        connection = socket.create_connection(("127.0.0.1", server.port), timeout=60)
        connection.sendall(sent)
        return connection

    stalled = [
        connected(START),
        connected(START + b"Content-Length: 20\r\n\r\n[1,"),
        connected(START + b"Content-Length: 6000000\r\n\r\n" + b" " * 1_000_000),
    ]
    with connected(START + b"Content-Length: %d\r\n\r\n" % len(LARGE) + LARGE):
        jobs.wait_until(parent.children)
        (helper,) = parent.children()
        helper.suspend()
    jobs.wait_until(lambda: not parent.children())
    reply = server.client.post("/invocations", content=LARGE)
    assert reply.json()["predictions"] == [{"actions": 1}] * 200_001
    reply = server.client.post("/invocations", content=LARGE[:-3] + b",1]]}")
    assert "instances[200000] has shape (5,)" in reply.json()["error"]
    for connection in stalled:
        with connection:
            assert connection.recv(99).startswith(b"HTTP/1.1 408")
    server.wait_for(lambda: metrics_of(server)["requests_total", "408"] == 2)
    assert metrics_of(server)["requests_total", "499"] == 1
    with connected(START + b"X: " + b"x" * 530_000) as connection:
        assert connection.recv(99).startswith(b"HTTP/1.1 431")
    assert "Traceback" not in server.log


def test_single_requests_that_come_together_each_get_their_own_answer(start):
    server = start(STORED, "--workers", 1)
    rows = [*ROWS, [3e38] * 4] * 50
    with ThreadPoolExecutor(16) as pool:
        together = list(pool.map(lambda row: server.client.post("/invocations", json=row), rows))
    alone = [server.client.post("/invocations", json=row).json() for row in rows[:4]]
    assert [reply.json() for reply in together] == alone * 50
    assert [own["predictions"][0]["actions"] for own in alone[:3]] == ACTIONS


def test_past_its_room_the_server_reads_nothing_and_says_503(monkeypatch):
    monkeypatch.setattr(admission, "_BODY_BYTES", 0)
    monkeypatch.setattr(admission, "LONGEST_WAIT_S", 0.05)
    app = make_app(load_model(STORED), 1, 1)
    body = json.dumps(ROWS).encode().ljust(2**20)

    async def scenario():
        is_reading = asyncio.Event()
        may_go_on = asyncio.Event()

        async def slowly():
            is_reading.set()
            await may_go_on.wait()
            yield body

        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            url = "http://test/invocations"
            first = asyncio.ensure_future(client.post(url, content=slowly()))
            await is_reading.wait()
            refused = await client.post(url, content=body)
            assert (refused.status_code, refused.headers["Retry-After"]) == (503, "5")
            assert (await client.post(url, json=ROWS)).json() == PREDICTIONS
            may_go_on.set()
            assert (await first).json() == PREDICTIONS
            assert (await client.post(url, content=body)).json() == PREDICTIONS

    asyncio.run(scenario())
