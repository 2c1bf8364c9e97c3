"""How the hosts of a job find each other, and how they end together."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray._raylet import GcsClient

from sagemaker_rl.cluster import node
from sagemaker_rl.errors import SageMakerRLError
from sagemaker_rl.job import clock

_NAMESPACE = b"sagemaker_rl"
_ENDED = b"ended"
_POLL_S = 0.5
_HEAD_SILENT_S = 20
_FAREWELL_S = 5
_WAIT_AFTER_SIGNAL_S = 100
"""SageMaker kills a host 120 s after it signals it."""
_ADVICE = "Check that it is running and can be reached, or raise `rl.launcher.startup_timeout_s`."


def alive_hosts() -> dict[str, dict[str, Any]]:
    """Each host's resources, by name."""
    hosts = {}
    for member in ray.nodes():
        for key in member["Resources"]:
            if member["Alive"] and key.startswith(node.HOST_RESOURCE_PREFIX):
                hosts[key.removeprefix(node.HOST_RESOURCE_PREFIX)] = member["Resources"]
    return hosts


def wait_for_hosts(
    names: Sequence[str], timeout_s: float, stop_requested: Callable[[], bool]
) -> None:
    deadline = clock.awake_s() + timeout_s
    print(f"Waiting for the hosts {', '.join(names)} to join.", flush=True)
    while (missing := sorted(set(names) - set(alive_hosts()))) and not stop_requested():
        if clock.awake_s() > deadline:
            raise SageMakerRLError(
                f"The host {', '.join(missing)} did not join within {timeout_s:g} s. {_ADVICE}"
            )
        time.sleep(_POLL_S)


def wait_for_head(
    name: str, ask: Callable[[], str | None], timeout_s: float, expected: str = "answer"
) -> str:
    """Returns the first answer that `ask` gets."""
    deadline = clock.awake_s() + timeout_s
    print(f"Waiting for the head, {name}.", flush=True)
    while not (answer := ask()):
        if clock.awake_s() > deadline:
            raise SageMakerRLError(
                f"The head, {name}, did not {expected} within {timeout_s:g} s. {_ADVICE}"
            )
        time.sleep(2 * _POLL_S)
    return answer


def announce_end(head_ip: str, others: int) -> None:
    """Tells the other hosts that the head is about to go of its own accord."""
    client = _client(head_ip)
    deadline = clock.awake_s() + _FAREWELL_S
    client.internal_kv_put(_ENDED, b"1", True, _NAMESPACE, _FAREWELL_S)
    while (
        len(client.internal_kv_keys(b"heard/", _NAMESPACE, _FAREWELL_S)) < others
        and clock.awake_s() < deadline
    ):
        time.sleep(_POLL_S / 5)


def stay_until_head_ends(name: str, head_ip: str, stop_requested: Callable[[], bool]) -> None:
    """Waits for the head to go, since in local mode the first host to exit ends all others."""
    client = _client(head_ip)
    has_heard = False
    answered_at = unsignalled_at = clock.awake_s()
    while clock.awake_s() - unsignalled_at < _WAIT_AFTER_SIGNAL_S:
        time.sleep(_POLL_S)
        if not stop_requested():
            unsignalled_at = clock.awake_s()
        if answers(head_ip):
            answered_at = clock.awake_s()
            has_heard = has_heard or _hears_end(client, name)
        elif has_heard:
            time.sleep(2 * _POLL_S)  # Ray goes a moment before the head's own process does.
            return
        elif clock.awake_s() - answered_at > _HEAD_SILENT_S:
            raise SageMakerRLError(
                f"The head at {head_ip} died, or cannot be reached. Its own log has the cause."
            )


def _hears_end(client: Any, name: str) -> bool:
    try:
        if not client.internal_kv_get(_ENDED, _NAMESPACE, _FAREWELL_S):
            return False
        client.internal_kv_put(f"heard/{name}".encode(), b"1", True, _NAMESPACE, _FAREWELL_S)
    except ray.exceptions.RayError:
        return False
    return True


def _client(head_ip: str) -> Any:
    return GcsClient(address=f"{head_ip}:{node.port()}")


def answers(ip: str, timeout_s: float = 5) -> bool:
    try:
        socket.create_connection((ip, node.port()), timeout=timeout_s).close()
    except OSError:
        return False
    return True
