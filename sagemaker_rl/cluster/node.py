"""Starts one Ray node of a cluster of several hosts.

Run as a program, this file is `ray start` as we want it.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys

from sagemaker_rl.cluster import startup
from sagemaker_rl.cluster.heartbeat import SCRATCH_VARIABLE
from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.job.context import RAY_PORT_VARIABLE

HOST_RESOURCE_PREFIX = "host:"
_START_TIMEOUT_S = 120


def port() -> int:
    return int(os.environ.get(RAY_PORT_VARIABLE, 6379))


def start(name: str, ip: str, head_ip: str | None, cpus: int, gpus: float) -> None:
    """Returns once the node is up. Its processes end with ours. The head has no `head_ip`."""
    scratch_dir = startup.scratch_dir()
    options = {
        "node-ip-address": ip,
        "num-cpus": cpus if head_ip else startup.logical_cpus(cpus),
        "num-gpus": int(gpus),
        "resources": json.dumps({HOST_RESOURCE_PREFIX + name: 1}),
        # Any free ports, so that local mode can run several nodes on one machine.
        "min-worker-port": 0,
        "max-worker-port": 0,
        "dashboard-agent-listen-port": 0,
    }
    for argument, value in startup.object_store_arguments().items():
        options[argument.strip("_").replace("_", "-")] = value
    if head_ip:
        options["address"] = f"{head_ip}:{port()}"
    else:
        options |= {"port": port(), "temp-dir": scratch_dir, "include-dashboard": "false"}
    command = [sys.executable, "-P", "-m", __name__, "start", *([] if head_ip else ["--head"])]
    # A file and not a pipe, which the node's processes would hold open.
    with (scratch_dir / "node.log").open("w+") as log:
        try:
            arguments = [f"--{key}={value}" for key, value in options.items()]
            code = subprocess.call(
                [*command, *arguments], stdout=log, stderr=log, timeout=_START_TIMEOUT_S
            )
        except subprocess.TimeoutExpired:
            code = None
        log.seek(0)
        output = log.read()
    if code == 0:
        return
    if "AuthenticationError" in output:
        raise UserError(
            f"The head at {head_ip} refused this host's token. Give every host the same "
            "RAY_AUTH_TOKEN."
        )
    last_line = output.strip().rpartition("\n")[2]
    cause = last_line if code else f"it took more than {_START_TIMEOUT_S} s."
    raise SageMakerRLError(f"Ray did not start on {name}: {cause}\n\n{output[-3000:]}")


def _own_socket(_node: object, socket_path: str | None, default_prefix: str) -> str:
    """Ray takes the next free name in the head's folder, which two local nodes may both take."""
    return socket_path or os.path.join(os.environ[SCRATCH_VARIABLE], default_prefix)


if __name__ == "__main__":
    from ray._private.node import Node
    from ray.scripts import scripts

    Node._prepare_socket_file = _own_socket
    startup.leave_out_extras()
    scripts.main()
