"""Takes messages off the stream: each once, checked, counted, and with its episodes told apart."""

from __future__ import annotations

import secrets
import time
from collections import Counter
from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from sagemaker_rl.experience.rollout.messages import Codec, Header, Message, Refused
from sagemaker_rl.experience.rollout.stream import RedisDown, Stream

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
    is_mid_episode: bool = False
    """Whether its latest message was used, and its episode goes on."""
    offset: int = field(default_factory=lambda: secrets.randbits(61))
    """Added to the worker's own numbers for its episodes."""


class Inbox:
    def __init__(self, stream: Stream, codec: Codec, counts: Mapping[str, int]) -> None:
        self._stream = stream
        self._codec = codec
        self._counts = Counter({name: counts.get(name, 0) for name in COUNTS})
        self._senders: dict[str, _Sender] = {}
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

    def receive(self, usable_versions: Container[int]) -> Message | None:
        """Waits a moment for a new message. A stale one keeps only its episodes' scores."""
        received = None
        numbers = {}
        try:
            if entry := self._stream.oldest(_WAIT_S):
                entry_id, fields = entry
                if decoded := self._decoded(fields):
                    header, message = decoded
                    received = self._counted(header, message, usable_versions)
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
            sender.is_mid_episode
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

    def _decoded(self, fields: Mapping[bytes, bytes]) -> tuple[Header, Message] | None:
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

    def _counted(self, header: Header, message: Message, usable: Container[int]) -> Message | None:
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
            self._counts["stale_steps"] += message.env_steps
            return replace(message, by_policy={}, env_steps=0)
        self._counts.update(batches=1, steps=message.env_steps)
        # After a gap an episode goes on under a new id, so that no step is taken to follow the
        # wrong one.
        if header.continues and header.number == earlier.number + 1 and earlier.is_mid_episode:
            sender.offset = earlier.offset
        return _with_episode_ids(message, sender)

    def _note_outage(self, outage: str | None) -> None:
        if bool(outage) != bool(self._outage):
            print(f"{outage} Training waits for it." if outage else "Redis is back.", flush=True)
        self._outage = outage


def _with_episode_ids(message: Message, sender: _Sender) -> Message:
    """Also notes in `sender` where the message leaves off."""
    sender.is_mid_episode = not message.ends_with_an_episode
    by_policy = {}
    for name, steps in message.by_policy.items():
        if steps.episode_ids is None:
            ids = sender.offset + np.arange(len(steps.lengths))
            sender.offset = int(ids[-1])
        else:
            ids = sender.offset + steps.episode_ids
        by_policy[name] = replace(steps, episode_ids=ids)
    return replace(message, by_policy=by_policy)
