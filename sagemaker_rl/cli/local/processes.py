"""Runs a training script as processes on this machine."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import NoReturn

from sagemaker_rl.cli.local import job_folder
from sagemaker_rl.compat import activation
from sagemaker_rl.errors import UserError
from sagemaker_rl.job import script_inputs
from sagemaker_rl.job.context import ADDRESSES_VARIABLE, CHECK_VARIABLE, RAY_PORT_VARIABLE
from sagemaker_rl.job.exit_codes import signal_when_parent_dies


def train(job: job_folder.LocalJob) -> NoReturn:
    """Becomes the head's script, so that signals and the exit code need no passing on."""
    with _hosts_ready(job) as (command, (head, *others)):
        print(f"Output goes to {job.output}.", flush=True)
        for variables in others:
            # The head may fail before it has a way to tell them, so they end with its process.
            subprocess.Popen(
                command, env=variables, start_new_session=True, preexec_fn=_die_with_parent
            )
        os.execve(sys.executable, command, head)


def check(job: job_folder.LocalJob) -> int:
    """Returns the exit code."""
    with _hosts_ready(job) as (command, (head, *_)):
        variables = head | {CHECK_VARIABLE: "1", "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.call(command, env=variables, preexec_fn=_die_with_parent)


def _die_with_parent() -> None:
    signal_when_parent_dies(signal.SIGKILL)


def prepare_hosts(job: job_folder.LocalJob) -> list[dict[str, str]]:
    """Writes each host's inputs, and returns each host's variables."""
    script = job.script
    hyperparameters = job.hyperparameters
    shared = {name: value for name, value in os.environ.items() if not name.startswith("SM_")}
    if len(job.hosts) > 1:
        shared |= _cluster_variables(job.hosts)
    shared = activation.with_startup_hook(shared)
    variables = []
    for host in job.hosts:
        base = job.folder_of(host)
        resources = job_folder.resource_config(host, job.hosts, "lo")
        job_folder.write_inputs(base, hyperparameters, job.channels, resources)
        of_host = script_inputs.variables(
            base, script, hyperparameters, list(job.channels), resources
        )
        variables.append(shared | of_host)
    return variables


@contextlib.contextmanager
def _hosts_ready(job: job_folder.LocalJob) -> Iterator[tuple[list[str], list[dict[str, str]]]]:
    """The command, and each host's variables."""
    variables = prepare_hosts(job)
    os.chdir(job.script.parent)
    try:
        arguments = script_inputs.script_arguments(job.hyperparameters)
        yield activation.script_command(job.script, arguments), variables
    except ValueError:
        raise UserError(
            "A hyperparameter holds a NUL character, or its name an '='. Remove it."
        ) from None
    except OSError as error:
        if error.errno != errno.E2BIG:
            raise
        raise UserError(
            "The hyperparameters are over the limit of about 100 kB. Pass data in a channel."
        ) from None


def _cluster_variables(hosts: list[str]) -> dict[str, str]:
    # Ray takes 127.0.0.1 to mean 'find my outside address', but leaves the rest of loopback alone.
    addresses = {host: f"127.0.0.{number + 2}" for number, host in enumerate(hosts)}
    with socket.create_server((addresses[hosts[0]], 0)) as probe:
        port = str(probe.getsockname()[1])
    return {
        ADDRESSES_VARIABLE: json.dumps(addresses),
        RAY_PORT_VARIABLE: port,
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
