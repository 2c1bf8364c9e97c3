import gc
import os
import signal
import socket
import subprocess
import sys
import time

# Before anything imports Ray, boto3 or onnxruntime.
os.environ.update(
    AWS_ACCESS_KEY_ID="test",
    AWS_SECRET_ACCESS_KEY="test",
    AWS_DEFAULT_REGION="us-west-2",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    RLLIB_TEST_NO_TF_IMPORT="1",
    ORT_DISABLE_TELEMETRY="1",
    MLFLOW_DISABLE_TELEMETRY="true",
    OMP_NUM_THREADS="1",
)

import hypothesis
import jobs
import pytest
from s3_gate import gate, moto  # noqa: F401 (fixtures)

# Where `make test-slow` puts the programs that this machine lacks.
os.environ["PATH"] += f"{os.pathsep}{jobs.BIN.parent / 'redis/bin'}"
FIXTURES_THAT_NEED_A_PROGRAM = {"redis", "tls_redis", "browser"}

# Under `nohup`, jobs would inherit the ignoring of SIGHUP. They do not inherit a handler.
if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN:
    signal.signal(signal.SIGHUP, lambda *_: None)

hypothesis.settings.register_profile(
    "quick", derandomize=True, max_examples=150, deadline=None, database=None
)
hypothesis.settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)  # Before `-m` selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if FIXTURES_THAT_NEED_A_PROGRAM.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Or each collection would go through all of torch and Ray.


@pytest.fixture(autouse=True)
def no_secrets_of_other_tests(monkeypatch):
    monkeypatch.setattr("sagemaker_rl.job.secrecy.redaction._known", set())


@pytest.fixture(scope="session")
def shared_ray(tmp_path_factory):
    import ray
    from ray.tune.trainable import trainable

    from sagemaker_rl.cluster import startup

    trainable.DEFAULT_STORAGE_PATH = str(tmp_path_factory.mktemp("ray_results"))
    arguments = startup.init_arguments(num_cpus=2, num_gpus=0)
    os.environ["PYTHONPATH"] = f"{jobs.SCRIPTS}{os.pathsep}{jobs.STARTUP}"
    startup.start(arguments)
    yield
    ray.shutdown()


@pytest.fixture
def bench(shared_ray, tmp_path):
    """Trains in the test's own process, for tests in which the process boundary does not matter."""
    from bench import Bench

    bench = Bench(tmp_path)
    yield bench
    bench.close()


@pytest.fixture(params=["auto", False], ids=["fast", "stock"])
def on_both_paths(request, bench):
    bench.fast = request.param


@pytest.fixture
def redis(tmp_path):
    from redis_server import RedisServer

    server = RedisServer(tmp_path).start()
    yield server
    server.kill()


@pytest.fixture
def tls_redis(tmp_path):
    from redis_server import RedisServer

    server = RedisServer(tmp_path).with_tls().start()
    yield server
    server.kill()


@pytest.fixture
def run(bench, redis, tmp_path):
    from rollout_run import Run

    run = Run(bench, redis, tmp_path / "store")
    yield run
    run.claim.end("completed")
    run.threads.shutdown()


@pytest.fixture
def s3_endpoint(monkeypatch):
    port = jobs.free_port()
    server = subprocess.Popen(
        [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
        stderr=subprocess.DEVNULL,
    )
    try:
        for _ in range(300):
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.1)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()
