"""How the head hands a token that it has made to the other hosts. See docs/clusters.md."""

from __future__ import annotations

import contextlib
import hashlib
import re
import secrets
import socket
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from sagemaker_rl.cluster import hosts, node
from sagemaker_rl.errors import UserError
from sagemaker_rl.job.addresses import get_ip_from_host

_TOKEN_BYTES = 32
_REQUEST_TIMEOUT_S = 2
_ANSWER_TIMEOUT_S = 60


class Signals(Protocol):
    """How the two jobs of one cluster find each other."""

    def write_host_config(self, ip: str, host_name: str) -> None: ...

    def get_master_config(self, timeout: float) -> tuple[str, str]: ...

    def create_s3_signal(self, signal: str) -> None: ...

    def wait_for_signals(self, signals: list[str], timeout: float) -> None: ...


@dataclass(frozen=True)
class Guests:
    """Who may have the token. Each asks with a claim, which counts once and from one address."""

    names: Sequence[str]
    """The other hosts of the head's job. Their claims are their names."""
    secondary_count: int
    signals: Signals

    def include(self, claim: str, ip: str) -> bool:
        if claim in self.names:
            return ip == get_ip_from_host(0, claim)
        if not self.secondary_count:
            return False
        self.signals.wait_for_signals([_signal_for(claim, ip)], 0)
        return True


def secondary_claim(signals: Signals, own_ip: str) -> str:
    """The head knows no host of a secondary job, so each proves that it can write to S3."""
    claim = secrets.token_hex(_TOKEN_BYTES)
    signals.create_s3_signal(_signal_for(claim, own_ip))
    return claim


def _signal_for(claim: str, ip: str) -> str:
    return "HOST_" + hashlib.sha256(f"{ip} {claim}".encode()).hexdigest()


def offer(own_ip: str, guests: Guests) -> str:
    """Makes the token, and listens in the background until each guest has it."""
    token = secrets.token_hex(_TOKEN_BYTES)
    try:
        listener = socket.create_server((own_ip, _port()))
    except OSError as error:
        raise UserError(
            f"The head cannot listen on {own_ip}:{_port()} to hand out the job's token: "
            f"{error.strerror}. Free that port, or give every host the same RAY_AUTH_TOKEN."
        ) from None
    threading.Thread(target=_hand_out, args=(listener, token, guests), daemon=True).start()
    return token


def _hand_out(listener: socket.socket, token: str, guests: Guests) -> None:
    served: set[str] = set()
    with listener:
        while len(served) < len(guests.names) + guests.secondary_count:
            # Any doubt is a refusal. A host whose name does not resolve yet will ask again.
            with contextlib.suppress(Exception):
                connection, (ip, _) = listener.accept()
                with connection:
                    connection.settimeout(_REQUEST_TIMEOUT_S)
                    claim = connection.recv(256).decode()
                    if claim not in served and guests.include(claim, ip):
                        connection.sendall(token.encode())
                        served.add(claim)


def fetch(
    claim: str, own_ip: str, head: str, find_head: Callable[[], str | None], timeout_s: float
) -> str:
    def ask() -> str | None:
        if not (head_ip := find_head()):
            return None
        is_up = hosts.answers(head_ip)  # The offer begins before Ray or Redis starts.
        try:
            with socket.create_connection((head_ip, _port()), 5, (own_ip, 0)) as connection:
                connection.settimeout(_ANSWER_TIMEOUT_S)
                connection.sendall(claim.encode())
                answer = connection.recv(256).decode(errors="replace")
        except OSError as error:
            if is_up and isinstance(error, ConnectionRefusedError):
                raise UserError(
                    f"The head at {head_ip} hands out no token: it was given one, or has all its "
                    "hosts. Give every host the same RAY_AUTH_TOKEN, or none."
                ) from None
            return None
        return answer if re.fullmatch(r"[0-9a-f]{64}", answer) else None

    how = f"hand the job's token to {own_ip} from its port {_port()}"
    return hosts.wait_for_head(head, ask, timeout_s, how)


def _port() -> int:
    return node.port() + 1
