"""A run's keys in Redis: the stream of experience, and what the trainer tells its workers."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.job.secrecy import redaction, references

URL_VARIABLE = "SAGEMAKER_RL_REDIS_URL"
PASSWORD_VARIABLE = "SAGEMAKER_RL_REDIS_PASSWORD"
ALIVE_FOR_S = 8
_KEPT_FOR_S = 86_400
"""So that Redis forgets a job that was killed."""
_TIMEOUT_S = 10
_URL_FORM = "redis://HOST:PORT, or rediss://HOST:PORT for TLS"
# One atomic script, so that no other worker can come between the check of the length and the add.
_SEND = """
if redis.call('EXISTS', KEYS[1]) == 0 or redis.call('XLEN', KEYS[2]) >= tonumber(ARGV[3]) then
    return 0
end
redis.call('XADD', KEYS[2], '*', unpack(ARGV, 5))
redis.call('HSET', KEYS[3], ARGV[1], ARGV[2])
redis.call('EXPIRE', KEYS[2], ARGV[4])
redis.call('EXPIRE', KEYS[3], ARGV[4])
return 1
"""


class RedisDown(SageMakerRLError):
    """Redis cannot be used at the moment."""


@dataclass(frozen=True)
class Server:
    url: str = field(repr=False)
    """As the user wrote it, so it may name environment variables."""
    password: str | None = field(default=None, repr=False)
    """One in the URL wins."""

    def connect(self) -> Any:
        url = self._resolved_url()
        redaction.remember(self.password or "")
        try:
            if url.startswith("unix://") or urlsplit(url).hostname:
                client = redis.Redis.from_url(
                    url,
                    password=self.password or None,
                    protocol=2,
                    socket_timeout=_TIMEOUT_S,
                    socket_connect_timeout=_TIMEOUT_S / 2,
                    retry=Retry(NoBackoff(), 0),
                )
                pool = client.connection_pool
                # This refuses an unknown option now, and opens nothing.
                pool.connection_class(**pool.connection_kwargs)
                return client
        except (ValueError, TypeError, redis.RedisError):
            pass  # The library's message may quote the password.
        raise UserError(
            f"The Redis URL is not valid. Write it as {_URL_FORM}, and put the password in "
            f"{PASSWORD_VARIABLE}."
        )

    @property
    def name(self) -> str:
        """Safe to print."""
        parts = urlsplit(self._resolved_url())
        return f"Redis at {parts.netloc.rpartition('@')[2] or parts.path}"

    def _resolved_url(self) -> str:
        redaction.learn(self.url)
        credentials, at, address = self.url.rpartition("@")
        # A password from a variable may hold any character.
        escaped = references.resolved(credentials, "redis_url", functools.partial(quote, safe=":"))
        return f"{escaped}{at}{references.resolved(address, 'redis_url')}"


@dataclass(frozen=True)
class Status:
    """What one worker needs to know. After a restart of Redis the numbers are 0 for a moment."""

    has_trainer: bool
    version: int
    steps: int
    enough_of: int
    """The version of which the trainer needs no more steps."""
    sent: int
    acknowledged: int


class Stream:
    """Acknowledged entries are deleted, so the stream's length is the trainer's backlog."""

    def __init__(self, server: Server, run: str) -> None:
        self._server = server
        self._client = server.connect()
        self._keys = [
            f"sagemaker_rl:{{{run}}}:{key}"
            for key in ("alive", "experience", "sent", "state", "failure")
        ]
        self._alive, self._entries, self._sent, self._state, self._failure = self._keys
        self._send = self._client.register_script(_SEND)

    def close(self) -> None:
        self._client.close()

    # The job's side.

    def beat(self) -> None:
        with self._translating_errors():
            self._client.set(self._alive, 1, ex=ALIVE_FOR_S)

    def has_trainer(self) -> bool:
        with self._translating_errors():
            return bool(self._client.exists(self._alive))

    def announce(self, version: int, steps: int, has_enough: bool) -> None:
        state = {"version": version, "steps": steps, "enough_of": version if has_enough else 0}
        with self._translating_errors():
            commands = self._client.pipeline().hset(self._state, mapping=state)
            commands.expire(self._state, _KEPT_FOR_S)
            commands.execute()

    def oldest(self, wait_s: float) -> tuple[bytes, dict[bytes, bytes]] | None:
        with self._translating_errors():
            answer = self._client.xread({self._entries: 0}, count=1, block=int(wait_s * 1000))
        return answer[0][1][0] if answer else None

    def acknowledge(self, entry: bytes, numbers: Mapping[str, int]) -> None:
        """`numbers` tells workers up to which message they need keep no copy."""
        with self._translating_errors():
            commands = self._client.pipeline().xdel(self._entries, entry)
            for worker, number in numbers.items():
                commands.hset(self._state, f"acknowledged/{worker}", number)
            commands.execute()

    def latest_failure(self) -> str | None:
        with contextlib.suppress(RedisDown), self._translating_errors():
            if text := self._client.getrange(self._failure, 0, 10_000):
                return str(text.decode(errors="replace"))
        return None

    def forget(self) -> None:
        with self._translating_errors():
            self._client.delete(*self._keys)

    # A worker's side.

    def status(self, worker: str) -> Status:
        with self._translating_errors():
            commands = self._client.pipeline().exists(self._alive).hget(self._sent, worker)
            commands.hmget(self._state, "version", "steps", "enough_of", f"acknowledged/{worker}")
            has_trainer, sent, state = commands.execute()
        version, steps, enough_of, acknowledged = (int(number or 0) for number in state)
        return Status(bool(has_trainer), version, steps, enough_of, int(sent or 0), acknowledged)

    def send(
        self, worker: str, number: int, fields: Mapping[bytes, bytes], max_length: int
    ) -> bool:
        """False if the stream is full."""
        arguments = [worker, number, max_length, _KEPT_FOR_S, *itertools.chain(*fields.items())]
        with self._translating_errors():
            return bool(self._send([self._alive, self._entries, self._sent], arguments))

    def report_failure(self, text: str) -> None:
        with contextlib.suppress(SageMakerRLError), self._translating_errors():
            content = redaction.scrub(text).encode(errors="replace")
            self._client.set(self._failure, content, ex=_KEPT_FOR_S)

    @contextlib.contextmanager
    def _translating_errors(self) -> Iterator[None]:
        name = self._server.name
        try:
            yield
        except redis.AuthenticationError:
            raise UserError(
                f"{name} refused the password, or wants one. Put the right one in "
                f"{PASSWORD_VARIABLE}."
            ) from None
        except (redis.RedisError, OSError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise UserError(
                    f"The certificate of {name} is not trusted, or is for another host. If your "
                    "own authority signed it, add ?ssl_ca_certs=FILE to the URL."
                ) from None
            raise RedisDown(
                f"{name} cannot be used: {redaction.scrub(str(error)).rstrip('.'):.300}."
            ) from None
