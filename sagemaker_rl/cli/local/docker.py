"""The few things that local mode asks of the `docker` command."""

from __future__ import annotations

import csv
import io
import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from sagemaker_rl.errors import UserError

_ANSWER_TIMEOUT_S = 30


@dataclass(frozen=True)
class Engine:
    memory_bytes: int
    user: str
    """Who to be in a container, so that its files belong to the caller."""


def call(*arguments: str) -> subprocess.CompletedProcess[str]:
    try:
        # In a session of its own, so that another Ctrl-C cannot break off the cleaning up.
        return subprocess.run(
            ["docker", *arguments],
            capture_output=True,
            text=True,
            timeout=_ANSWER_TIMEOUT_S,
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise UserError(
            f"Docker did not answer within {_ANSWER_TIMEOUT_S} s. Restart its engine."
        ) from None


def find_engine() -> Engine:
    if not shutil.which("docker"):
        raise UserError(
            "--image needs Docker, and there is no `docker` command. Install Docker, or leave "
            "--image out."
        )
    answer = call("info", "--format", "{{json .}}")
    info = json.loads(answer.stdout) if answer.stdout.startswith("{") else {}
    if not info.get("MemTotal"):
        reason = " ".join(info.get("ServerErrors") or []) or answer.stderr.strip()
        raise UserError(
            f"No Docker engine answers. Start one, or set DOCKER_HOST. Docker says: {reason}"
        )
    is_rootless = any("rootless" in option for option in info.get("SecurityOptions") or [])
    return Engine(info["MemTotal"], "0:0" if is_rootless else f"{os.getuid()}:{os.getgid()}")


def image_variables(image: str) -> dict[str, str]:
    answer = call("image", "inspect", "--format", "{{json .Config.Env}}", "--", image)
    if answer.returncode:
        raise UserError(
            f"Docker has no image '{image}'. Pull it, or build sagemaker-rl:cpu with `make image` "
            "in the source folder."
        )
    variables = {}
    for entry in json.loads(answer.stdout) or []:
        name, _, value = entry.partition("=")
        variables[name] = value
    return variables


def mount(source: Path, target: str, read_only: bool = False) -> str:
    """The option is a line of CSV, so a comma or a quote in a path must be quoted."""
    line = io.StringIO()
    fields = ["type=bind", f"source={source.resolve()}", f"target={target}"]
    if read_only:
        fields.append("readonly")
    csv.writer(line).writerow(fields)
    return "--mount=" + line.getvalue().removesuffix("\r\n")
