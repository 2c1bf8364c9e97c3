"""Takes messages off the stream: each once, checked, counted, and with its episodes told apart."""

from __future__ import annotations

import itertools
import secrets
import time
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass

import numpy as np

from sagemaker_rl.experience.rollout.messages import Codec, Header, Refused, Steps
from sagemaker_rl.experience.rollout.stream import RedisDown, Stream
from sagemaker_rl.model.spaces import Array

COUNTS = ("batches", "steps", "stale_steps", "repeated_batches", "refused_messages")
_WAIT_S = 0.25
_ACTIVE_FOR_S = 30
_MAX_SENDERS = 10_000
_LOGGED_IN_FULL = 10


@dataclass
class _Sender:
    number: int = 0
    version: int = 0
    heard_at: float = 0.0
    open_episode: int | None = None
    """None unless its latest message was used, and ended mid-episode."""


class Inbox:
    def __init__(self, stream: Stream, codec: Codec, counts: Mapping[str, int]) -> None:
        self._stream = stream
        self._codec = codec
        self._counts = Counter({name: counts.get(name, 0) for name in COUNTS})
        self._senders: dict[str, _Sender] = {}
        self._episode_ids = itertools.count(secrets.randbits(62))
        self._outage: str | None = None
        self._refusal: str | None = None

    @property
    def figures(self) -> dict[str, int]:
        now = time.monotonic()
        active = sum(now - sender.heard_at < _ACTIVE_FOR_S for sender in self._senders.values())
        return {"workers": active, **self._counts}

    def announce(self, version: int, steps: int, has_enough: bool) -> None:
        try:
            self._stream.announce(version, steps, has_enough)
        except RedisDown as error:
            self._note_outage(str(error))

    def receive(self, usable_versions: Container[int]) -> tuple[Steps, Array | None] | None:
        """Waits a moment for a new message.

        Its fragments' episode ids come with it, unless it is stale.
        """
        received = None
        numbers = {}
        try:
            if entry := self._stream.oldest(_WAIT_S):
                entry_id, fields = entry
                if decoded := self._decoded(fields):
                    header, steps = decoded
                    received = self._counted(header, steps, usable_versions)
                    numbers = {header.worker: header.number}
                # If this fails, the message comes again, and is known by its number.
                self._stream.acknowledge(entry_id, numbers)
            self._note_outage(None)
        except RedisDown as error:
            self._note_outage(str(error))
            time.sleep(_WAIT_S)
        return received

    def expects_more(self, version: int, patience_s: float) -> bool:
        """Whether a worker is in the middle of an episode with this version."""
        return any(
            sender.open_episode is not None
            and sender.version == version
            and time.monotonic() - sender.heard_at < patience_s
            for sender in self._senders.values()
        )

    def trouble(self) -> str:
        """Whatever may explain why nothing usable arrives."""
        failure = self._stream.latest_failure()
        stale = self._counts["stale_steps"]
        notes = [
            self._outage,
            self._refusal and f"The latest refused message: {self._refusal}.",
            stale and f"{stale:,} steps have come too late for their policy.",
            failure and f"The latest worker to fail was {failure}",
        ]
        return "".join(f"\n{note}" for note in notes if note)

    def _decoded(self, fields: Mapping[bytes, bytes]) -> tuple[Header, Steps] | None:
        try:
            return self._codec.decode(fields)
        except Refused as refusal:
            self._refusal = str(refusal)
        self._counts["refused_messages"] += 1
        count = self._counts["refused_messages"]
        is_power_of_two = count.bit_count() == 1
        if count <= _LOGGED_IN_FULL or is_power_of_two:
            print(f"Refused a message ({count} so far): {self._refusal}.", flush=True)
        return None

    def _counted(
        self, header: Header, steps: Steps, usable: Container[int]
    ) -> tuple[Steps, Array | None] | None:
        earlier = self._senders.get(header.worker, _Sender())
        if header.number <= earlier.number:
            self._counts["repeated_batches"] += 1
            return None
        self._senders.pop(header.worker, None)
        sender = _Sender(header.number, header.policy_version, time.monotonic())
        self._senders[header.worker] = sender
        if len(self._senders) > _MAX_SENDERS:
            del self._senders[next(iter(self._senders))]
        if header.policy_version not in usable:
            self._counts["stale_steps"] += len(steps.rewards)
            return steps, None
        self._counts.update(batches=1, steps=len(steps.rewards))
        ids = np.fromiter(self._episode_ids, np.int64, len(steps.lengths))
        # After a gap the episode goes on under a new id, so that no step is taken to follow the
        # wrong one.
        if (
            header.continues
            and header.number == earlier.number + 1
            and earlier.open_episode is not None
        ):
            ids[0] = earlier.open_episode
        sender.open_episode = None if steps.terminated[-1] or steps.truncated[-1] else int(ids[-1])
        return steps, ids

    def _note_outage(self, outage: str | None) -> None:
        if bool(outage) != bool(self._outage):
            print(f"{outage} Training waits for it." if outage else "Redis is back.", flush=True)
        self._outage = outage
