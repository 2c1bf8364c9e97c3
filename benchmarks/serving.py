"""`make bench-serving`: the server against an empty handler, and its start against
stock RLlib's.
"""

from __future__ import annotations

import contextlib
import http.client
import json
import math
import os
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from reporting import COMMAND, ROOT, Report

CLIENTS = 32
ROUNDS = 9
REQUESTS_A_ROUND = 20_000
LONG_RUN = 100_000
BODY = json.dumps({"instances": [[0.01, -0.2, 0.03, 0.4]]}).encode()
REQUEST = b"POST /invocations HTTP/1.1\r\nHost: bench\r\nContent-Type: application/json\r\n"
REQUEST += b"Content-Length: %d\r\n\r\n%s" % (len(BODY), BODY)

EMPTY_SERVER = """
import sys, uvicorn
from starlette.applications import Starlette
from starlette.routing import Route
from sagemaker_rl.serving.server import UVICORN_OPTIONS

class Empty:
    async def __call__(self, scope, receive, send):
        await receive()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"2")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": b"{}"})

routed = Starlette(routes=[Route("/invocations", Empty(), methods=["POST"])])
app = Empty() if "bare" in sys.argv else routed
uvicorn.run(app, port=int(sys.argv[-1]), **UVICORN_OPTIONS)
"""
# Ray is started as the product starts it, on loopback and with no dashboard, which can only favour
# RLlib.
STOCK_RESTORE = """
import os, sys, ray
from sagemaker_rl.cluster import startup
ray.init(**startup.init_arguments(2, 0))
import torch
from ray.rllib.algorithms import Algorithm
from ray.tune.trainable import trainable
trainable.DEFAULT_STORAGE_PATH = str(startup.scratch_dir())
Algorithm.from_checkpoint(sys.argv[1]).get_module().forward_inference({"obs": torch.zeros(1, 4)})
print("acted", flush=True)
"""
STOCK_SAVE = """
import sys, ray
from sagemaker_rl.cluster import startup
ray.init(**startup.init_arguments(2, 0))
from ray.rllib.algorithms.ppo import PPOConfig
from ray.tune.trainable import trainable
trainable.DEFAULT_STORAGE_PATH = str(startup.scratch_dir())
PPOConfig().environment("CartPole-v1").env_runners(num_env_runners=0).build_algo().save_to_path(sys.argv[1])
print("acted", flush=True)
"""
STOCK_NETWORK_ONLY = """
import sys, torch
from ray.rllib.core.rl_module import RLModule
folder = sys.argv[1] + "/learner_group/learner/rl_module/default_policy"
RLModule.from_checkpoint(folder).forward_inference(
    {"obs": torch.zeros(1, 4)})
print("acted", flush=True)
"""


def load(port: int, clients: int, requests: int) -> float:
    """Each client keeps one request in flight. Returns requests a second, and raises on
    any error.
    """
    with selectors.DefaultSelector() as selector, contextlib.ExitStack() as connections:
        for _ in range(clients):
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", port)))
            selector.register(connection, selectors.EVENT_READ, bytearray())
        started = time.perf_counter()
        sent = clients
        answered = 0
        for key in selector.get_map().values():
            key.fileobj.sendall(REQUEST)
        while answered < requests:
            ready = selector.select(timeout=30)
            if not ready:
                raise RuntimeError("The server stopped answering.")
            for key, _ in ready:
                received = key.fileobj.recv(4096)
                key.data.extend(received)
                if not received or not key.data.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(f"A request failed: {bytes(key.data)!r}")
                if received.endswith(b"}"):
                    key.data.clear()
                    answered += 1
                    if sent < requests:
                        sent += 1
                        key.fileobj.sendall(REQUEST)
        return requests / (time.perf_counter() - started)


@contextlib.contextmanager
def running(*command: object) -> Iterator[tuple[psutil.Process, int, float]]:
    """Gives the process, its port, and the seconds from its start to its first answer."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    started = time.perf_counter()
    process = subprocess.Popen([*map(str, command), "--port", str(port)], stdout=subprocess.DEVNULL)
    try:
        while True:
            with contextlib.suppress(ConnectionRefusedError):
                load(port, 1, 1)
                break
            if time.perf_counter() - started > 60:
                raise RuntimeError("The server did not start.")
            time.sleep(0.01)
        yield psutil.Process(process.pid), port, time.perf_counter() - started
    finally:
        process.terminate()
        process.wait()


def seconds_to_act(code: str, checkpoint: Path) -> float:
    variables = {**os.environ, "RLLIB_TEST_NO_TF_IMPORT": "1"}
    started = time.perf_counter()
    command = [sys.executable, "-c", code, checkpoint]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=variables
    ) as process:
        if b"acted\n" not in iter(process.stdout.readline, b""):
            raise RuntimeError("Stock RLlib could not restore the checkpoint.")
        return time.perf_counter() - started


def measure_throughput(report: Report, model: Path) -> None:
    commands = {
        "ours": (COMMAND, "serve", model, "--workers", 1),
        "an empty handler, routed as ours is": (sys.executable, "-c", EMPTY_SERVER),
        "an empty ASGI function": (sys.executable, "-c", EMPTY_SERVER, "bare"),
    }
    rates: dict[str, list[float]] = {name: [] for name in commands}
    busy: dict[str, list[float]] = {name: [] for name in commands}
    with contextlib.ExitStack() as stack:
        servers = {
            name: stack.enter_context(running(*command)) for name, command in commands.items()
        }
        for _ in range(ROUNDS):
            for name, (process, port, _) in servers.items():
                process.cpu_percent()
                rates[name].append(load(port, CLIENTS, REQUESTS_A_ROUND))
                busy[name].append(process.cpu_percent())
    ours = statistics.median(rates.pop("ours"))
    for name, target in zip(rates, (0.6, -math.inf), strict=True):
        theirs = statistics.median(rates[name])
        detail = (
            f"{ours:,.0f} against {theirs:,.0f} a second; that server was "
            f"{statistics.median(busy[name]):.0f}% busy"
        )
        report.add(f"Requests a second, over {name}", ours / theirs, detail, at_least=target)


def measure_start(report: Report, model: Path) -> None:
    times: dict[str, list[float]] = {"ours": [], "stock": [], "network": []}
    # Our checkpoints hold no config, so RLlib writes one of its own for the same network.
    checkpoint = model.with_name("stock_checkpoint")
    seconds_to_act(STOCK_SAVE, checkpoint)
    for _ in range(3):
        with running(COMMAND, "serve", model) as (_, _, seconds):
            times["ours"].append(seconds)
        times["stock"].append(seconds_to_act(STOCK_RESTORE, checkpoint))
        times["network"].append(seconds_to_act(STOCK_NETWORK_ONLY, checkpoint))
    ours, stock, network = map(statistics.median, times.values())
    detail = f"{ours:.2f} s against {stock:.2f} s"
    report.add(
        "Start to first action, over Algorithm.from_checkpoint", ours / stock, detail, at_most=0.2
    )
    report.add(
        "The same, over loading only the RLModule",
        ours / network,
        f"{ours:.2f} s against {network:.2f} s",
    )


def measure_memory(report: Report, model: Path) -> None:
    with running(COMMAND, "serve", model) as (server, port, _):
        time.sleep(2)
        load(port, CLIENTS, 30_000)
        processes = [server, *server.children(recursive=True)]
        before = [process.memory_info().rss / 1e6 for process in processes]
        load(port, CLIENTS, LONG_RUN)
        after = [process.memory_info().rss / 1e6 for process in processes]
    report.add(
        "Largest server process, in MB", max(after), f"of {len(processes)} processes", at_most=200
    )
    detail = f"{sum(before):.1f} MB to {sum(after):.1f} MB in all, with no error"
    report.add(
        f"Memory after {LONG_RUN:,} requests, over before",
        sum(after) / sum(before),
        detail,
        at_most=1.01,
    )


def post(port: int, body: bytes) -> int:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as client:
        client.request("POST", "/invocations", body, {"Content-Type": "application/json"})
        response = client.getresponse()
        response.read()
        return response.status


def memory_mb(server: psutil.Process) -> float:
    processes = [server, *server.children(recursive=True)]
    return sum(process.memory_info().rss for process in processes) / 1e6


@contextlib.contextmanager
def watching(server: psutil.Process, port: int) -> Iterator[tuple[list[float], list[float]]]:
    """Gives the seconds of each /ping, and the memory at each."""
    pings: list[float] = []
    sizes: list[float] = []
    is_over = threading.Event()

    def watch() -> None:
        while not is_over.wait(0.05):
            began = time.perf_counter()
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
                client.request("GET", "/ping")
                is_healthy = client.getresponse().status == 200
            pings.append(time.perf_counter() - began if is_healthy else math.inf)
            sizes.append(memory_mb(server))

    with ThreadPoolExecutor(1) as pool:
        watcher = pool.submit(watch)
        try:
            yield pings, sizes
        finally:
            is_over.set()
            watcher.result()


def measure_large_requests(report: Report, model: Path) -> None:
    # The shortest rows, so the most of them. The refused body's fault is in its last row.
    rows = b'{"instances":[' + b"[0,0,0,0]," * 600_000
    with (
        running(COMMAND, "serve", model, "--workers", 1) as (server, port, _),
        watching(server, port) as (pings, sizes),
    ):
        after_each = []
        for _ in range(100):
            if post(port, rows + b"[0]]}") != 400:
                raise RuntimeError("A bad request was not refused.")
            time.sleep(0.2)
            after_each.append(memory_mb(server))
        early = statistics.median(after_each[:10])
        late = statistics.median(after_each[-10:])
        detail = f"{late:.0f} MB after the last ten, and {early:.0f} MB after the first ten"
        report.add("Memory over 100 refused requests of 6 MB", late / early, detail, at_most=1.1)
        sizes.clear()
        with ThreadPoolExecutor(80) as pool:
            statuses = list(pool.map(post, [port] * 80, [rows + b"[0,0,0,0]]}"] * 80))
        if set(statuses) - {200, 503}:
            raise RuntimeError(f"A large request failed: {statuses}")
        detail = f"{statuses.count(200)} were answered, and the others got 503"
        report.add("A worker's peak under 80 of 6 MB at once, in MB", max(sizes), detail)
    report.add("The slowest /ping meanwhile, in s", max(pings), f"of {len(pings)}", at_most=1)


def main() -> None:
    report = Report()
    with tempfile.TemporaryDirectory() as folder:
        # RLlib's default network, which is larger than the example's.
        settings = [
            "rl.training.stop.training_iteration=1",
            "rl.training.config.model.fcnet_hiddens=[256,256]",
        ]
        options = [part for setting in settings for part in ("--set", setting)]
        command = [COMMAND, "train", ROOT / "examples/cartpole.py", "--output", folder, *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        for measure in (measure_throughput, measure_start, measure_memory, measure_large_requests):
            if measure.__name__.removeprefix("measure_") in sys.argv or not sys.argv[1:]:
                measure(report, Path(folder) / "model")
    report.finish()


if __name__ == "__main__":
    main()
