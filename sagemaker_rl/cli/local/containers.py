"""Runs a training script in containers, with the image's own `train` command, as SageMaker does."""

from __future__ import annotations

import contextlib
import os
import re
import secrets
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from sagemaker_rl.cli.local import docker, job_folder
from sagemaker_rl.cli.local.job_folder import LocalJob
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import files, host_limits
from sagemaker_rl.job.context import CALLER_DIR_VARIABLE, CHECK_VARIABLE
from sagemaker_rl.job.exit_codes import exit_code, signal_when_parent_dies, stop_signals_to_hear
from sagemaker_rl.job.secrecy import redaction, references

LABEL = "sagemaker-rl.output"
_CODE_DIR = "/opt/ml/code"
_SHM_SHARE_OF_MEMORY = 0.3
"""A little more than Ray's object store takes. Docker's default is 64 MB."""
_SCRIPT_NAME = re.compile(r"[A-Za-z0-9._+][A-Za-z0-9._+-]*")
_ASSIGNMENT = re.compile(r"(?P<flag>--env=|-e=?|)(?P<name>[A-Za-z_]\w*)=(?P<value>.*)", re.DOTALL)
_POLL_S = 0.1
_DOCKER_FAILED = (125, 126, 127)
_STOP_TIMEOUT_S = 120


def train(job: LocalJob, image: str, run_options: Sequence[str], only_check: bool) -> int:
    """Returns the head's exit code."""
    if not _SCRIPT_NAME.fullmatch(job.script.name):
        raise UserError(
            f"SageMaker cannot run '{job.script.name}'. Name it with letters, digits and ._+- only."
        )
    engine = docker.find_engine()
    variables = docker.image_variables(image)
    if "SAGEMAKER_TRAINING_MODULE" not in variables:
        raise UserError(
            f"'{image}' is not a training image. Use sagemaker-rl:cpu, or an image that is built "
            "from it."
        )
    success = job.output / "output/success"
    if files.has_content(success):
        raise UserError(
            f"The image's `train` would empty {success}, which we did not write. Move it away."
        )
    program = {"sagemaker_program": job.script.name, "sagemaker_submit_directory": _CODE_DIR}
    job = replace(job, hyperparameters=job.hyperparameters | program)
    for host in job.hosts:
        job_folder.write_inputs(
            job.folder_of(host), job.hyperparameters, job.channels, _resources(job, host)
        )
    name = f"sagemaker-rl-{secrets.token_hex(4)}"
    user_options, secret_variables = _with_secrets_moved(run_options)
    options = _shared_options(job, engine, only_check) + _gpu_options(variables) + user_options
    if only_check:
        options += [f"--env={CHECK_VARIABLE}=1", "--env=PYTHONDONTWRITEBYTECODE=1"]
    else:
        print(f"Output goes to {job.output}, which is /opt/ml in the container.", flush=True)
    # Docker's client dies if its output is closed, before the container has saved. The relay stays.
    redaction.protect_output()
    received = _collect_signals()
    # Secrets go by the environment, since anyone may read a command line.
    environment = os.environ | {"RAY_AUTH_TOKEN": secrets.token_hex(32)} | secret_variables
    with contextlib.ExitStack() as cleanup:
        if len(job.hosts) > 1:
            options.append(f"--network={_own_network(name, cleanup)}")
        clients = []
        for host in job.hosts:
            arguments = [*options, *_host_options(job, host, only_check, cleanup), image, "train"]
            clients.append(_start(f"{name}-{host}", arguments, environment, cleanup))
        code = _wait(clients[0], f"{name}-{job.hosts[0]}", received)
    if code in _DOCKER_FAILED:
        raise UserError(f"Docker could not run `train` in '{image}'. Its reason is above.")
    if code == exit_code(signal.SIGKILL):
        raise UserError(
            "The container was killed, most often for lack of memory. The same command again "
            "resumes."
        )
    return code


def _resources(job: LocalJob, host: str) -> dict[str, object]:
    return job_folder.resource_config(host, job.hosts, "eth0")


def _collect_signals() -> list[int]:
    """Gives a list that collects the signals to pass on."""
    received: list[int] = []

    def collect(number: int, _frame: object) -> None:
        # An image of an earlier release does not listen for SIGHUP.
        received.append(signal.SIGTERM.value if number == signal.SIGHUP else number)

    for number in stop_signals_to_hear():
        signal.signal(number, collect)
    return received


def _with_secrets_moved(run_options: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Turns `--env=NAME=SECRET` into `--env=NAME`. Also returns the variables to set for that."""
    options: list[str] = []
    variables = {}
    for option in run_options:
        found = _ASSIGNMENT.fullmatch(option)
        if found and (found["flag"] or options[-1:] in (["-e"], ["--env"])):
            if redaction.scrub_data(found["value"], (found["name"],)) != found["value"]:
                variables[found["name"]] = found["value"]
                option = found["flag"] + found["name"]
        options.append(option)
    return options, variables


def _shared_options(job: LocalJob, engine: docker.Engine, only_check: bool) -> list[str]:
    code = job.script.parent
    if only_check and (code / "setup.py").exists():  # pip builds such a project in its own folder.
        code = shutil.copytree(
            code, job.output / "code", symlinks=True, ignore=shutil.ignore_patterns(".*", "runs")
        )
    referenced = sorted(references.names_in(job.hyperparameters) & set(os.environ))
    channels = []
    for name, path in job.channels.items():
        target = f"/opt/ml/input/data/{name}"
        if not path.is_dir():
            target += f"/{path.name}"
        channels.append(docker.mount(path, target, read_only=True))
    return [
        f"--label={LABEL}={job.output}",
        f"--user={engine.user}",
        # The image has no account for that user, and libraries ask for its name and home.
        "--env=USER=sagemaker",
        "--env=HOME=/tmp",
        "--env=RAY_AUTH_TOKEN",
        f"--env={CALLER_DIR_VARIABLE}={_CODE_DIR}",
        *(f"--env={name}" for name in referenced),
        f"--shm-size={int(engine.memory_bytes * _SHM_SHARE_OF_MEMORY)}",
        f"--stop-timeout={_STOP_TIMEOUT_S}",
        docker.mount(code, _CODE_DIR),
        *channels,
    ]


def _gpu_options(image_variables: dict[str, str]) -> list[str]:
    can_use_gpus = image_variables.get("NVIDIA_VISIBLE_DEVICES", "void") not in ("", "void", "none")
    return ["--gpus=all"] if can_use_gpus and host_limits.gpu_count() else []


def _host_options(
    job: LocalJob, host: str, only_check: bool, cleanup: contextlib.ExitStack
) -> list[str]:
    base: Path = job.folder_of(host)
    (base / "checkpoints").mkdir(exist_ok=True)
    # One by one, since mount points inside a mounted folder would be left in it, owned by root.
    mounts = [
        docker.mount(base / "checkpoints", "/opt/ml/checkpoints", read_only=only_check),
        docker.mount(base / "model", "/opt/ml/model", read_only=only_check),
        docker.mount(_config_folder(job, host, cleanup), "/opt/ml/input/config"),
        docker.mount(base / "output", "/opt/ml/output"),
    ]
    naming = f"--network-alias={host}" if len(job.hosts) > 1 else f"--add-host={host}:127.0.0.1"
    return [f"--hostname={host}", naming, *mounts]


def _config_folder(job: LocalJob, host: str, cleanup: contextlib.ExitStack) -> Path:
    """The toolkit reads hyperparameters only from a file.

    One that holds secrets is private and temporary.
    """
    permanent = job.folder_of(host) / "input/config"
    if job_folder.without_secrets(job.hyperparameters) == job.hyperparameters:
        return permanent
    base = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="sagemaker-rl-config-")))
    private = shutil.copytree(permanent, base / "input/config", symlinks=True)
    contents = job_folder.config_files(job.hyperparameters, job.channels, _resources(job, host))
    for name, content in contents.items():
        (base / name).write_bytes(content)
    return private


def _own_network(name: str, cleanup: contextlib.ExitStack) -> str:
    answer = docker.call("network", "create", name)
    if answer.returncode:
        raise UserError(f"Docker could not make a network for the hosts: {answer.stderr.strip()}")
    cleanup.callback(docker.call, "network", "rm", name)
    return name


def _start(
    name: str,
    arguments: list[str],
    environment: dict[str, str],
    cleanup: contextlib.ExitStack,
) -> subprocess.Popen[bytes]:
    # If we are killed, Docker's client gets SIGTERM and passes it on, so the job still saves and
    # goes away.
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
