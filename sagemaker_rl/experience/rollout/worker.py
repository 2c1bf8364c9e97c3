"""A rollout worker's life, from waiting for a first policy to the end of training."""

from __future__ import annotations

import itertools
import re
import secrets
import socket
import time
from collections.abc import Callable
from pathlib import Path

from sagemaker_rl.envs import luck
from sagemaker_rl.envs.adapter import EnvAdapter
from sagemaker_rl.errors import UserError
from sagemaker_rl.experience.rollout.agents_player import AgentsPlayer
from sagemaker_rl.experience.rollout.link import Link, Patience, TrainingEnded
from sagemaker_rl.experience.rollout.messages import Codec, Header
from sagemaker_rl.experience.rollout.player import Player
from sagemaker_rl.experience.rollout.stall_guard import StallGuard
from sagemaker_rl.experience.rollout.store import Pointer, PolicyStore
from sagemaker_rl.experience.rollout.stream import Server
from sagemaker_rl.experience.rollout.task import Task
from sagemaker_rl.job import diagnosis
from sagemaker_rl.job.exit_codes import exit_code
from sagemaker_rl.job.stop_signal import StopSignal

_REPORT_EVERY_S = 60
_S3_PATIENCE_S = 2


class Worker:
    def __init__(
        self,
        server: Server,
        store: str,
        patience: Patience,
        make_env: Callable[[Task], EnvAdapter],
        record_dir: Path | None = None,
    ) -> None:
        # New for each process, since the trainer tells a repeated message by its sender and number.
        host = re.sub(r"[^A-Za-z0-9.-]", "-", socket.gethostname())[:63]
        self._name = f"{host}-{secrets.token_hex(4)}"
        self._link = Link(
            self._name, PolicyStore(store, _S3_PATIENCE_S), server, patience, self._log
        )
        self._make_env = make_env
        self._record_dir = record_dir
        self._guard = StallGuard(self._link.report_failure)
        self._timeout_s = patience.timeout_s
        self._player: Player | AgentsPlayer | None = None
        self._loaded: Pointer | None = None
        self._steps = 0
        self._policies = 0
        self._reported_at = time.monotonic()

    def run(self) -> int:
        """Returns the exit code."""
        signal = StopSignal()
        signal.listen()
        try:
            self._play_until(signal.is_received)
        except TrainingEnded as how:
            self._log(f"Training has ended ({how}). {self._progress()}")
        except Exception as error:
            self._link.report_failure(diagnosis.report(error))
            raise
        finally:
            if self._player:
                self._player.close()
        return exit_code(signal.number) if signal.number else 0

    def _play_until(self, stop_requested: Callable[[], bool]) -> None:
        link = self._link
        for number in itertools.count(1):
            must_finish_episode = bool(
                self._player and self._player.task.whole_episodes and self._player.is_mid_episode
            )
            link.wait_for_turn(must_finish_episode, stop_requested)
            if stop_requested() or link.pointer is None:
                return
            player = self._player_for(link.pointer)
            header = Header(self._name, number, link.pointer.version, player.is_mid_episode)
            with self._guard.at_most(player.task.stall_timeout_s, "`rl.launcher.stall_timeout_s`"):
                message = player.play(link.steps)
            link.queue(number, self._codec.encode(header, message))
            self._steps += message.env_steps
            if time.monotonic() - self._reported_at > _REPORT_EVERY_S:
                self._reported_at = time.monotonic()
                self._log(self._progress())

    def _player_for(self, pointer: Pointer) -> Player | AgentsPlayer:
        if self._player is None or self._loaded is None or pointer.task != self._loaded.task:
            if self._player:
                self._player.close()
            task = Task.from_json(pointer.task or {})
            self._player = None
            if task.is_multi_agent and self._record_dir:
                raise UserError(
                    "Only an env with a single agent can be recorded. Leave --record out."
                )
            with self._guard.at_most(self._timeout_s, "--timeout"), luck.seeded(None):
                adapter = self._make_env(task)
            if task.is_multi_agent:
                self._player = AgentsPlayer(task, adapter)
            else:
                self._player = Player(task, adapter, self._record_dir)
            self._codec = Codec(task)
            recording = f", and recording to {self._record_dir}" if self._record_dir else ""
            self._log(f"Playing {task.env} from policy version {pointer.version}{recording}.")
        if pointer is not self._loaded:
            self._player.load(self._link.graph)
            self._loaded = pointer
            self._policies += 1
        return self._player

    def _progress(self) -> str:
        return f"Played {self._steps:,} steps with {self._policies:,} policies."

    def _log(self, text: str) -> None:
        print(f"Worker {self._name}: {text}", flush=True)
