"""Two real Redis servers: a cluster, and a primary with its successor."""

import contextlib
import socket

import jobs
import pytest
from redis_server import RedisServer

from sagemaker_rl.experience.rollout.stream import RedisDown, Stream


@pytest.mark.slow
def test_every_run_finds_its_node(tmp_path, request):
    nodes = [RedisServer(tmp_path).with_cluster_mode().start() for _ in range(2)]
    clients = [node.server.connect() for node in nodes]
    for node, client, slots in zip(nodes, clients, ((0, 8191), (8192, 16383)), strict=True):
        request.addfinalizer(node.kill)
        client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
    clients[0].execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[1].port, nodes[1].bus_port)
    jobs.wait_until(
        lambda: all(b"state:ok" in own.execute_command("CLUSTER", "INFO") for own in clients)
    )

    def on_a_new_connection(run, call):
        """So that each kind of request is the one that meets MOVED."""
        with contextlib.closing(Stream(nodes[0].server, str(run))) as stream:
            return call(stream)

    for run in range(20):
        answers = [
            on_a_new_connection(run, call)
            for call in (
                lambda stream: stream.beat(),
                lambda stream: stream.announce(3, 100, has_enough=False),
                lambda stream: stream.send("worker", 1, {b"steps": b"data"}, 5),
                lambda stream: stream.oldest(0.1)[1],
                lambda stream: stream.acknowledge(b"1-1", {"worker": 1}),
                lambda stream: vars(stream.status("worker")),
            )
        ]
        assert answers[2:4] == [True, {b"steps": b"data"}]
        assert list(answers[-1].values()) == [True, 3, 100, 0, 1, 1]
    assert all(client.dbsize() for client in clients)


def test_a_failover_is_followed(redis, tmp_path, request, monkeypatch):
    successor = RedisServer(tmp_path).start()
    request.addfinalizer(successor.kill)
    stream = Stream(redis.server, "run")
    stream.beat()
    redis.server.connect().replicaof("127.0.0.1", successor.port)
    # As a managed service does, by pointing the primary's name at the other server.
    look_up = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, _, *more: look_up(host, successor.port, *more)
    )
    with pytest.raises(RedisDown, match="read only"):
        stream.beat()
    stream.beat()
    assert Stream(successor.server, "run").has_trainer()
