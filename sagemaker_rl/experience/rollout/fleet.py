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
ARGUMENTS_VARIABLE = "SAGEMAKER_RL_SCRIPT_ARGUMENTS"
_POLL_S = 0.2
_STABLE_AFTER_S = 60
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
class _Child:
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
        self._redis: list[_Child] = []
        self._workers: list[_Child] = []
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
        self._add(self._redis, _Child("Redis", [redis_program(), str(file)], {}))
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
            variables[ARGUMENTS_VARIABLE] = json.dumps(options[first:])
            options = [*options[:first], arguments_in(ARGUMENTS_VARIABLE)]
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
            self._add(self._workers, _Child(f"Rollout worker {index}", command, variables))

    @property
    def has_failed(self) -> bool:
        """Whether Redis, or every worker, has died too often."""
        for group in (self._redis, self._workers):
            if group and all(map(self._is_given_up, group)):
                return True
        return False

    @property
    def is_playing(self) -> bool:
        return any(
            child.process.poll() != 0 and not self._is_given_up(child) for child in self._workers
        )

    def stop_restarting(self) -> None:
        self._is_ending.set()
        self._thread.join()

    def close(self) -> None:
        """Workers first get the time to see the end for themselves, and to close their envs."""
        self.stop_restarting()
        self._wait_for_workers()
        for end in (subprocess.Popen.terminate, subprocess.Popen.kill):
            for child in self._workers:
                end(child.process)
            self._wait_for_workers()
        for child in self._redis:
            child.process.kill()
            child.process.wait()

    def _wait_for_workers(self) -> None:
        deadline = time.monotonic() + _EXIT_WAIT_S
        for child in self._workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.process.wait(max(0, deadline - time.monotonic()))

    def _add(self, group: list[_Child], child: _Child) -> None:
        child.start()
        group.append(child)

    def _is_given_up(self, child: _Child) -> bool:
        return child.deaths > self._max_restarts

    def _supervise(self) -> None:
        while not self._is_ending.wait(_POLL_S):
            for child in (*self._redis, *self._workers):
                code = child.process.poll()
                is_finished_worker = code == 0 and child not in self._redis
                if code is not None and not is_finished_worker and not self._is_given_up(child):
                    self._restart(child, code)

    def _restart(self, child: _Child, code: int) -> None:
        was_stable = time.monotonic() - child.started_at > _STABLE_AFTER_S
        child.deaths = 1 if was_stable else child.deaths + 1
        how = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
        if self._is_given_up(child):
            print(f"{child.name} {how}, and has used up `rl.launcher.max_restarts`.", flush=True)
        else:
            print(f"{child.name} {how}, and starts again.", flush=True)
            child.start()
