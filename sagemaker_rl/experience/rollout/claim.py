"""A job's claim on its policy store and its heartbeat in Redis. Both outlast trainer restarts."""

from __future__ import annotations

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.experience.rollout.store import TRAINING, Pointer, PolicyStore, StoreError
from sagemaker_rl.experience.rollout.stream import ALIVE_FOR_S, RedisDown, Server, Stream
from sagemaker_rl.job import clock
from sagemaker_rl.job.log import warn

_T = TypeVar("_T")
_HEARTBEAT_S = 0.5
_LOOK_AT_STORE_S = 5.0
_S3_PATIENCE_S = 20
_OWN_STORE = "Give each job its own `rl.launcher.policy_store`."


@dataclass(frozen=True)
class Rendezvous:
    """Where a trainer and its workers find each other."""

    server: Server
    store: str
    run: str
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)
    """The job's, with the secrets hidden."""


class Claim:
    def __init__(
        self, server: Server, store: str, timeout_s: float, stop_requested: Callable[[], bool]
    ) -> None:
        self.rendezvous = Rendezvous(server, store, secrets.token_hex(8))
        self.fault: str | None = None
        self._store = PolicyStore(store, _S3_PATIENCE_S)
        self._stream = Stream(server, self.rendezvous.run)
        self._timeout_s = timeout_s
        self._stop_requested = stop_requested
        self._with_retries(self._stream.has_trainer)
        if earlier := self._store.pointer():
            self._take_over(earlier)
        self._with_retries(self._stream.beat)
        self._store.move(Pointer(self.rendezvous.run))
        self._has_ended = threading.Event()
        self._heartbeat = threading.Thread(
            target=self._send_heartbeats, name="heartbeat", daemon=True
        )
        self._heartbeat.start()
        threading.Thread(target=self._watch_store, name="store", daemon=True).start()

    def latest_failure(self) -> str | None:
        return self._stream.latest_failure()

    def end(self, status: str) -> None:
        """Tells the workers. Only the first call counts."""
        if self._has_ended.is_set():
            return
        self._has_ended.set()
        self._heartbeat.join()
        try:
            pointer = self._store.pointer()
            if pointer and pointer.run == self.rendezvous.run:
                self._store.move(replace(pointer, status=status))
                self._store.prune(pointer)
        except SageMakerRLError as error:
            warn(f"the workers may not learn of the end before their deadline. {error}")
        with contextlib.suppress(SageMakerRLError):
            self._stream.forget()
        self._stream.close()

    def _take_over(self, earlier: Pointer) -> None:
        with contextlib.closing(Stream(self.rendezvous.server, earlier.run)) as stream:
            # A job that was killed looks alive for a few seconds more.
            deadline = clock.awake_s() + ALIVE_FOR_S + 1
            while earlier.status == TRAINING and self._with_retries(stream.has_trainer):
                if clock.awake_s() > deadline:
                    raise UserError(
                        f"Another job is training with the policy store {self.rendezvous.store}. "
                        f"{_OWN_STORE}"
                    )
                time.sleep(_HEARTBEAT_S)
            self._with_retries(stream.forget)

    def _with_retries(self, request: Callable[[], _T]) -> _T:
        """Redis may be starting at the same time as the job."""
        started = clock.awake_s()
        is_announced = False
        while True:
            try:
                return request()
            except RedisDown as error:
                waited_s = clock.awake_s() - started
                if waited_s > self._timeout_s or self._stop_requested():
                    raise UserError(
                        f"{error} Start it, or correct `rl.launcher.redis_url`."
                    ) from None
                if waited_s > 2 and not is_announced:
                    is_announced = True
                    print(f"{error} Waiting for it for up to {self._timeout_s:g} s.", flush=True)
            time.sleep(_HEARTBEAT_S / 10)

    def _send_heartbeats(self) -> None:
        while not self._has_ended.wait(_HEARTBEAT_S):
            with contextlib.suppress(SageMakerRLError):  # The trainer reports it.
                self._stream.beat()

    def _watch_store(self) -> None:
        """A job with another Redis cannot see that this one is alive."""
        store = PolicyStore(self.rendezvous.store, 0)
        while not self._has_ended.wait(_LOOK_AT_STORE_S):
            with contextlib.suppress(StoreError, UserError):
                pointer = store.pointer()
                if pointer and pointer.run != self.rendezvous.run:
                    self.fault = (
                        f"Another job has taken over the policy store {self.rendezvous.store}. "
                        f"{_OWN_STORE}"
                    )
