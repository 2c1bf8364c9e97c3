"""The head's offer of the job's token, between loopback addresses."""

import socket

import jobs
import pytest

from sagemaker_rl.cluster import handover, hosts
from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.sage_cluster_communicator import SageClusterCommunicator

HEAD, SECOND, THIRD, OTHER = (f"127.0.0.{number}" for number in (2, 3, 4, 5))


@pytest.fixture
def port(monkeypatch):
    port = jobs.free_port() - 1
    monkeypatch.setenv("SAGEMAKER_RL_RAY_PORT", str(port))
    monkeypatch.setattr(hosts, "_POLL_S", 0.01)
    addresses = {"algo-2": SECOND, "algo-3": THIRD}
    monkeypatch.setattr(handover, "get_ip_from_host", lambda _, name: addresses[name])
    return port


def fetch(claim, own_ip):
    return handover.fetch(claim, own_ip, "algo-1", lambda: HEAD, timeout_s=0)


def assert_refused(claim, own_ip):
    with pytest.raises(SageMakerRLError, match=f"did not hand the job's token to {own_ip}"):
        fetch(claim, own_ip)


def test_each_host_of_the_job_gets_it_once_and_nobody_else(port, capsys):
    token = handover.offer(HEAD, handover.Guests(["algo-2", "algo-3"], 0, None))
    assert_refused("algo-2", OTHER)
    assert_refused("algo-9", SECOND)
    assert fetch("algo-2", SECOND) == token
    assert_refused("algo-2", SECOND)
    assert fetch("algo-3", THIRD) == token
    assert token not in capsys.readouterr().out

    def is_closed():
        with socket.socket() as probe:
            return probe.connect_ex((HEAD, port + 1))

    jobs.wait_until(is_closed)
    assert handover.offer(HEAD, handover.Guests([], 0, None)) != token


def test_a_host_of_a_secondary_job_proves_that_it_can_write_to_s3(port, gate, monkeypatch):
    monkeypatch.setattr("boto3.DEFAULT_SESSION", None)
    signals = SageClusterCommunicator()
    signals.s3_bucket = "jobs"
    token = handover.offer(HEAD, handover.Guests([], 1, signals))
    claim = handover.secondary_claim(signals, SECOND)
    (stored,) = signals.get_client().list_objects_v2(Bucket="jobs")["Contents"]
    assert (stored["Size"], claim in stored["Key"]) == (0, False)
    assert_refused("made-up", SECOND)
    assert_refused(claim, OTHER)
    assert fetch(claim, SECOND) == token


def test_a_head_with_a_token_of_the_users_is_named_at_once(port):
    with socket.create_server((HEAD, port)), pytest.raises(UserError, match="hands out no token"):
        fetch("algo-2", SECOND)
