"""Runs Redis and workers beside a job, and starts them again when they die."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.rollout.stream import PASSWORD_VARIABLE, URL_VARIABLE, Server
from sagemaker_rl.job.user_script import arguments_in

_ENV_CONFIG_VARIABLE = "SAGEMAKER_RL_ENV_CONFIG"
_ARGUMENTS_VARIABLE = "SAGEMAKER_RL_SCRIPT_ARGUMENTS"
_POLL_S = 0.2
_SOUND_AFTER_S = 60
"""A process that has lived this long has its earlier deaths forgiven."""
_EXIT_WAIT_S = 5


def redis_settings(password: str) -> str:
    """Nothing is saved: workers send again what a restart loses."""
    escaped = "".join(f"\\x{byte:02x}" for byte in password.encode())
    return f'requirepass "{escaped}"\nsave ""\nappendonly no\n'


def redis_program() -> str:
    if (program := shutil.which("redis-server")) is None:
        raise UserError(
            "Rollout workers need redis-server, which is not installed. Run `apt-get install "
            "redis-server`, or name a server in `rl.launcher.redis_url`."
        )
    return program


@dataclass
class _Member:
    name: str
    command: Sequence[str]
    variables: Mapping[str, str]
    deaths: int = 0

    def start(self) -> None:
        # In a session of its own, so that Ctrl-C reaches only the job, which saves first.
        self.process = subprocess.Popen(
            self.command,
            env={**os.environ, **self.variables},
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.started_at = time.monotonic()


class Fleet:
    def __init__(self, max_restarts: int) -> None:
        self._max_restarts = max_restarts
        self._redis: list[_Member] = []
        self._workers: list[_Member] = []
        self._is_ending = threading.Event()
        self._thread = threading.Thread(target=self._supervise, name="fleet", daemon=True)
        self._thread.start()

    def start_redis(self, ip: str, port: int | None, password: str, scratch_dir: Path) -> Server:
        try:
            with socket.create_server((ip, port or 0)) as probe:
                port = probe.getsockname()[1]
        except OSError as error:
            raise UserError(f"Redis cannot listen on {ip}:{port}: {error.strerror}.") from None
        # A file, since anyone may read a command line. A title of its own would hide it from the
        # janitor.
        file = scratch_dir / "redis.conf"
        file.write_text(
            f"{redis_settings(password)}bind {ip}\n"
            f"port {port}\n"
            "logfile /dev/null\n"
            "set-proc-title no\n"
        )
        self._add(self._redis, _Member("Redis", [redis_program(), str(file)], {}))
        return Server(f"redis://{ip}:{port}", password)

    def start_workers(
        self, indices: range, server: Server, options: Sequence[str], env_config: Mapping[str, Any]
    ) -> None:
        variables = {
            URL_VARIABLE: server.url,
            PASSWORD_VARIABLE: server.password or "",
            "OMP_NUM_THREADS": "1",
        }
        variables[_ENV_CONFIG_VARIABLE] = json.dumps(env_config)
        if "--" in options:  # The script's arguments follow, and may hold secrets.
            first = options.index("--") + 1
            variables[_ARGUMENTS_VARIABLE] = json.dumps(options[first:])
            options = [*options[:first], arguments_in(_ARGUMENTS_VARIABLE)]
        for index in indices:
            command = [
                sys.executable,
                "-P",
                "-m",
                "sagemaker_rl",
                "worker",
                f"--index={index}",
                *options,
            ]
            self._add(self._workers, _Member(f"Rollout worker {index}", command, variables))

    @property
    def has_failed(self) -> bool:
        """Whether Redis, or every worker, has died too often."""
        return any(
            all(map(self._is_given_up, kind)) for kind in (self._redis, self._workers) if kind
        )

    @property
    def is_playing(self) -> bool:
        return any(
            member.process.poll() != 0 and not self._is_given_up(member) for member in self._workers
        )

    def stop_restarting(self) -> None:
        self._is_ending.set()
        self._thread.join()

    def close(self) -> None:
        """Workers first get the time to see the end for themselves, and to close their envs."""
        self.stop_restarting()
        for end in (None, subprocess.Popen.terminate, subprocess.Popen.kill):
            deadline = time.monotonic() + _EXIT_WAIT_S
            for member in self._workers if end else ():
                end(member.process)  # type: ignore[misc]
            for member in self._workers:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    member.process.wait(max(0, deadline - time.monotonic()))
        for member in self._redis:
            member.process.kill()
            member.process.wait()

    def _add(self, kind: list[_Member], member: _Member) -> None:
        member.start()
        kind.append(member)

    def _is_given_up(self, member: _Member) -> bool:
        return member.deaths > self._max_restarts

    def _supervise(self) -> None:
        while not self._is_ending.wait(_POLL_S):
            for member in (*self._redis, *self._workers):
                code = member.process.poll()
                if (
                    code is None
                    or self._is_given_up(member)
                    or (code == 0 and member not in self._redis)
                ):
                    continue
                member.deaths = (
                    1
                    if time.monotonic() - member.started_at > _SOUND_AFTER_S
                    else member.deaths + 1
                )
                how = (
                    f"{member.name} "
                    f"{f'was killed by signal {-code}' if code < 0 else f'exited with {code}'}"
                )
                if self._is_given_up(member):
                    print(f"{how}, and has used up `rl.launcher.max_restarts`.", flush=True)
                else:
                    print(f"{how}, and starts again.", flush=True)
                    member.start()
