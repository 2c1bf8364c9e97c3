"""Runs a training script in containers, with the image's own `train` command, as SageMaker does."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from sagemaker_rl import machine
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import CHECK_VARIABLE
from sagemaker_rl.local import docker, job_folder
from sagemaker_rl.local.job_folder import LocalJob
from sagemaker_rl.outcome import STOP_SIGNALS, exit_code, signal_when_parent_dies

LABEL = "sagemaker-rl.output"
_CODE_DIR = "/opt/ml/code"
_SHM_SHARE_OF_MEMORY = 0.3
"""A little more than Ray's object store takes. Docker's default is 64 MB."""
_SCRIPT_NAME = re.compile(r"[A-Za-z0-9._+][A-Za-z0-9._+-]*")
_POLL_S = 0.1
_DOCKER_FAILED = (125, 126, 127)
_STOP_TIMEOUT_S = 120


def train(job: LocalJob, image: str, run_options: Sequence[str], only_check: bool) -> int:
    """Returns the head's exit code."""
    if not _SCRIPT_NAME.fullmatch(job.script.name):
        raise UserError(f"SageMaker cannot run '{job.script.name}'. Name it with letters, digits and ._+- only.")
    engine, variables = docker.find_engine(), docker.image_variables(image)
    if "SAGEMAKER_TRAINING_MODULE" not in variables:
        raise UserError(f"'{image}' is not a training image. Use sagemaker-rl:cpu, or an image that is built from it.")
    program = {"sagemaker_program": job.script.name, "sagemaker_submit_directory": _CODE_DIR}
    for host in job.hosts:
        resources = job_folder.resource_config(host, job.hosts, "eth0")
        job_folder.write_inputs(job.folder_of(host), job.hyperparameters | program, job.channels, resources)
    name = f"sagemaker-rl-{secrets.token_hex(4)}"
    options = [*_shared_options(job, engine), *(_gpu_options(variables)), *run_options]
    if only_check:
        options.append(f"--env={CHECK_VARIABLE}=1")
    else:
        print(f"Output goes to {job.output}, which is /opt/ml in the container.", flush=True)
    received: list[int] = []
    for number in STOP_SIGNALS:
        signal.signal(number, lambda got, _: received.append(got))
    # The token goes by the environment, since anyone may read a command line.
    environment = os.environ | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    with contextlib.ExitStack() as cleanup:
        if len(job.hosts) > 1:
            options.append(f"--network={_own_network(name, cleanup)}")
        clients = [
            _start(f"{name}-{host}", [*options, *_host_options(job, host), image, "train"], environment, cleanup)
            for host in job.hosts
        ]
        code = _wait(clients[0], f"{name}-{job.hosts[0]}", received)
    if code in _DOCKER_FAILED:
        raise UserError(f"Docker could not run `train` in '{image}'. Its reason is above.")
    if code == exit_code(signal.SIGKILL):
        raise UserError("The container was killed, most often for lack of memory. The same command again resumes.")
    return code


def _shared_options(job: LocalJob, engine: docker.Engine) -> list[str]:
    channels = [
        docker.mount(path, f"/opt/ml/input/data/{name}" + ("" if path.is_dir() else f"/{path.name}"), read_only=True)
        for name, path in job.channels.items()
    ]
    return [
        f"--label={LABEL}={job.output}",
        f"--user={engine.user}",
        # The image has no account for that user, and libraries ask for its name and home.
        *("--env=USER=sagemaker", "--env=HOME=/tmp", "--env=RAY_AUTH_TOKEN"),
        f"--shm-size={int(engine.memory_bytes * _SHM_SHARE_OF_MEMORY)}",
        f"--stop-timeout={_STOP_TIMEOUT_S}",
        docker.mount(job.script.parent, _CODE_DIR),
        *channels,
    ]


def _gpu_options(image_variables: dict[str, str]) -> list[str]:
    can_use_gpus = image_variables.get("NVIDIA_VISIBLE_DEVICES", "void") not in ("", "void", "none")
    return ["--gpus=all"] if can_use_gpus and machine.gpu_count() else []


def _host_options(job: LocalJob, host: str) -> list[str]:
    base: Path = job.folder_of(host)
    (base / "checkpoints").mkdir(exist_ok=True)
    # One by one, since mount points inside a mounted folder would be left in it, owned by root.
    mounts = [
        docker.mount(base / name, f"/opt/ml/{name}") for name in ("checkpoints", "input/config", "model", "output")
    ]
    naming = f"--network-alias={host}" if len(job.hosts) > 1 else f"--add-host={host}:127.0.0.1"
    return [f"--hostname={host}", naming, *mounts]


def _own_network(name: str, cleanup: contextlib.ExitStack) -> str:
    answer = docker.call("network", "create", name)
    if answer.returncode:
        raise UserError(f"Docker could not make a network for the hosts: {answer.stderr.strip()}")
    cleanup.callback(docker.call, "network", "rm", name)
    return name


def _start(
    name: str, arguments: list[str], environment: dict[str, str], cleanup: contextlib.ExitStack
) -> subprocess.Popen[bytes]:
    # If we are killed, Docker's client gets SIGTERM and passes it on, so the job still saves and goes away.
    client = subprocess.Popen(
        ["docker", "run", "--rm", f"--name={name}", *arguments],
        env=environment,
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: signal_when_parent_dies(signal.SIGTERM),
    )
    cleanup.callback(_remove, name, client)
    return client


def _remove(name: str, client: subprocess.Popen[bytes]) -> None:
    while client.poll() is None:  # Again and again, since the container may not have been made yet.
        docker.call("rm", "--force", name)
        with contextlib.suppress(subprocess.TimeoutExpired):
            client.wait(timeout=2)
    docker.call("rm", "--force", name)


def _wait(client: subprocess.Popen[bytes], name: str, received: list[int]) -> int:
    while True:
        # A signal is kept until there is a running container to take it.
        if received and docker.call("kill", f"--signal={received[0]}", name).returncode == 0:
            received.pop(0)
        with contextlib.suppress(subprocess.TimeoutExpired):
            return client.wait(_POLL_S)
