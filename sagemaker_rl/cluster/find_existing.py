"""Finds the cluster that RAY_ADDRESS names.

Ray itself would try for minutes, and then not say what is wrong.
"""

from __future__ import annotations

import re
import shlex
import socket
import time

import ray
from ray._private import services
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._raylet import GcsClient

from sagemaker_rl.errors import UserError
from sagemaker_rl.job import clock

_TIMEOUT_S = 5
_ON_ITS_OWN = "To train on this machine alone, unset RAY_ADDRESS."


def checked_address(given: str, script_name: str) -> str:
    """The head's `ip:port`, once it has answered, taken our token and named a local node."""
    if "://" in given:
        raise UserError(
            "RAY_ADDRESS must be `auto` or `host:port`, because the script has to run on a node "
            "of the cluster. " + _how_to_submit(given, script_name)
        )
    if not re.fullmatch(r"auto|\S+:\d{1,5}", given):
        raise UserError(
            f"RAY_ADDRESS is '{given}', but must be `auto` or `host:port`, as in 10.0.0.1:6379."
        )
    try:
        address: str = services.canonicalize_bootstrap_address(given)
    except ConnectionError:
        raise UserError(
            f"RAY_ADDRESS is `auto`, but no Ray node runs on this machine. {_ON_ITS_OWN}"
        ) from None
    _wait_until_open(address)
    if not _alive_node_ids(address) & set(services.find_node_ids()):
        raise UserError(
            f"This machine is not a node of the cluster at {address}. "
            f"{_how_to_submit(address, script_name)}"
        )
    return address


def _wait_until_open(address: str) -> None:
    host, _, port = address.rpartition(":")
    deadline = clock.awake_s() + _TIMEOUT_S
    while True:
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=_TIMEOUT_S).close()
            return
        except OSError as error:
            if clock.awake_s() > deadline:
                reason = error.strerror or error
                raise UserError(
                    f"Nothing answers at {address} ({reason}). RAY_ADDRESS must name a running "
                    f"head. {_ON_ITS_OWN}"
                ) from None
        time.sleep(1)


def _alive_node_ids(address: str) -> set[str]:
    try:
        ensure_token_if_auth_enabled(create_token_if_missing=False)
        nodes = GcsClient(address=address).get_all_node_info(timeout=_TIMEOUT_S).values()
    except ray.exceptions.AuthenticationError:
        raise UserError(
            f"The token for the cluster at {address} is missing or wrong. Give the script the "
            "RAY_AUTH_MODE, and the RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH, that the cluster was "
            "started with."
        ) from None
    except ray.exceptions.RayError:
        raise UserError(
            f"What listens at {address} does not answer as a Ray head. RAY_ADDRESS takes the port "
            "that `ray start --head` was given, 6379 by default, and not the dashboard's."
        ) from None
    return {node.node_id.hex() for node in nodes if node.state == node.ALIVE}


def _how_to_submit(address: str, script_name: str) -> str:
    host = re.sub(r"^\w+://|:\d+/?$", "", address)
    server = address if address.startswith("http") else f"http://{host}:8265"
    command = shlex.join(["ray", "job", "submit", "--address", server, "--working-dir", ".", "--"])
    return (
        "Submit the script from its folder:\n\n"
        f"    {command} sagemaker-rl train {shlex.quote(script_name)}\n\n"
        "Add the job's own options, and `--set rl.launcher.model_uri=s3://...` to get the model "
        "off the cluster."
    )
