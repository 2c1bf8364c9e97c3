"""A worker's link to its trainer: it sends batches, fetches policies, and knows when to wait."""

from __future__ import annotations

import collections
import time
from collections.abc import Callable
from typing import NamedTuple

from sagemaker_rl.errors import SageMakerRLError
from sagemaker_rl.experience.rollout.store import (
    COMPLETED,
    FAILED,
    TRAINING,
    Pointer,
    PolicyStore,
    StoreError,
)
from sagemaker_rl.experience.rollout.stream import RedisDown, Server, Stream
from sagemaker_rl.job import clock

_SHORT_PAUSE_S = 0.015
_LONG_PAUSE_S = 0.25
_LOG_AFTER_S = 2.0
_LOG_EVERY_S = 30.0
_WAIT_FOR_RESUME_S = 60.0
"""A job that has already ended when the worker starts may be about to be resumed."""


class TrainingEnded(Exception):
    """Its text says how."""


class Patience(NamedTuple):
    timeout_s: float
    waits_for_resume: bool = False
    """Whether only a completed job has ended."""


class _Wait(NamedTuple):
    what: str
    is_for_live_trainer: bool = False
    """Then no deadline applies, since the trainer's own watchdog does."""


class Link:
    def __init__(
        self,
        name: str,
        store: PolicyStore,
        server: Server,
        patience: Patience,
        log: Callable[[str], None],
    ) -> None:
        self.name = name
        self._store = store
        self._server = server
        self._log = log
        self._timeout_s, self._waits_for_resume = patience
        self.pointer: Pointer | None = None
        """The version that `graph` holds."""
        self.graph = b""
        self.steps = 0
        """How many steps the trainer has taken in."""
        self._run: str | None = None
        self._stream: Stream | None = None
        self._unacknowledged: collections.deque[tuple[int, dict[bytes, bytes]]] = (
            collections.deque()
        )
        """Kept, to be sent again if Redis loses them."""
        self._started_at = clock.awake_s()
        self._check_server()

    def queue(self, number: int, fields: dict[bytes, bytes]) -> None:
        self._unacknowledged.append((number, fields))

    def wait_for_turn(self, is_mid_episode: bool, stop_requested: Callable[[], bool]) -> None:
        """Returns once all is sent and the policy is current.

        Mid-episode, the policy in hand will do.
        """
        since = clock.awake_s()
        log_at = since + (_LOG_AFTER_S if self.pointer else 0)
        logged = None
        while (wait := self._obstacle(is_mid_episode)) and not stop_requested():
            now = clock.awake_s()
            if wait.is_for_live_trainer:
                since = now
                log_at = now + _LOG_AFTER_S
            elif now - since > self._timeout_s:
                raise SageMakerRLError(
                    f"Gave up after {self._timeout_s:g} s of waiting for {wait.what} Check that "
                    "the trainer runs with the same Redis and policy store, or raise --timeout."
                )
            elif now >= log_at or logged not in (None, wait.what):
                self._log(f"Waiting for {wait.what}")
                log_at = now + _LOG_EVERY_S
                logged = wait.what
            time.sleep(_SHORT_PAUSE_S if wait.is_for_live_trainer else _LONG_PAUSE_S)

    def report_failure(self, text: str) -> None:
        if self._stream:
            self._stream.report_failure(f"{self.name}: {text}")

    def _check_server(self) -> None:
        """A wrong password or certificate is found now, and not when the first policy has come."""
        stream = Stream(self._server, "0")
        try:
            stream.has_trainer()
        except RedisDown as error:
            self._log(f"{error} It will be tried again.")
        finally:
            stream.close()

    def _obstacle(self, is_mid_episode: bool) -> _Wait | None:
        try:
            try:
                return self._exchange(is_mid_episode)
            except RedisDown as error:
                self._read_pointer()
                return _Wait(f"Redis. {error}")
        except StoreError as error:
            what = "the policy store" if self.pointer else "a first policy"
            return _Wait(f"{what}. {error}")

    def _exchange(self, is_mid_episode: bool) -> _Wait | None:
        if self.pointer is None or self.pointer.run != self._run:
            self._fetch_policy()
        if self.pointer is None or self.pointer.run != self._run or self._stream is None:
            return _Wait(f"a first policy in {self._store.location}.")
        status = self._stream.status(self.name)
        if not status.has_trainer:
            self._read_pointer()
            return _Wait(f"the trainer, which gives no sign of life in {self._server.name}.")
        self.steps = max(status.steps, self.pointer.steps)
        backlog = self._unacknowledged
        max_length = (self.pointer.task or {})["stream_length"]
        while backlog:
            oldest_number, _ = backlog[0]
            if oldest_number > status.acknowledged and len(backlog) <= max_length + 1:
                break
            backlog.popleft()
        for number, fields in backlog:
            if number > status.sent and not self._stream.send(
                self.name, number, fields, max_length
            ):
                return _Wait("room in the stream.", is_for_live_trainer=True)
        if is_mid_episode:
            return None
        if status.version > self.pointer.version:
            self._fetch_policy()
        if self.pointer.run != self._run or status.enough_of == self.pointer.version:
            return _Wait("the next policy.", is_for_live_trainer=True)
        return None

    def _fetch_policy(self) -> None:
        pointer = self._read_pointer()
        if pointer and pointer.version and pointer != self.pointer:
            self.graph = self._store.graph(pointer)
            self.pointer = pointer

    def _read_pointer(self) -> Pointer | None:
        """None unless a job is training."""
        pointer = self._store.pointer()
        if pointer is None:
            return None
        if pointer.status != TRAINING:
            patience_s = min(_WAIT_FOR_RESUME_S, self._timeout_s / 2)
            may_be_old = self._run is None and clock.awake_s() - self._started_at < patience_s
            if may_be_old or (self._waits_for_resume and pointer.status != COMPLETED):
                return None
            if pointer.status == FAILED:
                raise SageMakerRLError("The training job failed. Its log says why.")
            raise TrainingEnded(pointer.status)
        if pointer.run != self._run:
            if self._stream:
                self._log("The trainer has started again.")
                self._stream.close()
            self._run = pointer.run
            self._stream = Stream(self._server, pointer.run)
            self._unacknowledged.clear()
        return pointer
