"""A run's keys in Redis: the stream of experience, and what the trainer tells its workers."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar
from urllib.parse import quote, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.exceptions import MovedError
from redis.retry import Retry

from sagemaker_rl.errors import SageMakerRLError, UserError
from sagemaker_rl.job.secrecy import redaction, references

_T = TypeVar("_T")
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

    def connect(self, node: tuple[str, int] | None = None) -> Any:
        """`node` is another host and port of the same cluster."""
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
                if node:
                    host, port = node
                    # A node that does not know its own address gives only the port.
                    host = host or pool.connection_kwargs.get("host", "")
                    pool.connection_kwargs.update(host=host, port=port)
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
    """Acknowledged entries are deleted, so the stream's length is the trainer's backlog.

    The braces in the keys put them all on one node of a cluster.
    """

    def __init__(self, server: Server, run: str) -> None:
        self._server = server
        self._first_client = self._client = server.connect()
        self._keys = [
            f"sagemaker_rl:{{{run}}}:{key}"
            for key in ("alive", "experience", "sent", "state", "failure")
        ]
        self._alive, self._entries, self._sent, self._state, self._failure = self._keys
        self._send = self._client.register_script(_SEND)

    def close(self) -> None:
        self._client.close()
        self._first_client.close()

    # The job's side.

    def beat(self) -> None:
        self._request(lambda client: client.set(self._alive, 1, ex=ALIVE_FOR_S))

    def has_trainer(self) -> bool:
        return bool(self._request(lambda client: client.exists(self._alive)))

    def announce(self, version: int, steps: int, has_enough: bool) -> None:
        state = {"version": version, "steps": steps, "enough_of": version if has_enough else 0}

        def write(client: Any) -> None:
            commands = client.pipeline().hset(self._state, mapping=state)
            commands.expire(self._state, _KEPT_FOR_S)
            commands.execute()

        self._request(write)

    def oldest(self, wait_s: float) -> tuple[bytes, dict[bytes, bytes]] | None:
        answer = self._request(
            lambda client: client.xread({self._entries: 0}, count=1, block=int(wait_s * 1000))
        )
        return answer[0][1][0] if answer else None

    def acknowledge(self, entry: bytes, numbers: Mapping[str, int]) -> None:
        """`numbers` tells workers up to which message they need keep no copy."""

        def write(client: Any) -> None:
            commands = client.pipeline().xdel(self._entries, entry)
            for worker, number in numbers.items():
                commands.hset(self._state, f"acknowledged/{worker}", number)
            commands.execute()

        self._request(write)

    def latest_failure(self) -> str | None:
        with contextlib.suppress(RedisDown):
            if text := self._request(lambda client: client.getrange(self._failure, 0, 10_000)):
                return str(text.decode(errors="replace"))
        return None

    def forget(self) -> None:
        self._request(lambda client: client.delete(*self._keys))

    # A worker's side.

    def status(self, worker: str) -> Status:
        def read(client: Any) -> Any:
            commands = client.pipeline().exists(self._alive).hget(self._sent, worker)
            commands.hmget(self._state, "version", "steps", "enough_of", f"acknowledged/{worker}")
            return commands.execute()

        has_trainer, sent, state = self._request(read)
        version, steps, enough_of, acknowledged = (int(number or 0) for number in state)
        return Status(bool(has_trainer), version, steps, enough_of, int(sent or 0), acknowledged)

    def send(
        self, worker: str, number: int, fields: Mapping[bytes, bytes], max_length: int
    ) -> bool:
        """False if the stream is full."""
        keys = [self._alive, self._entries, self._sent]
        arguments = [worker, number, max_length, _KEPT_FOR_S, *itertools.chain(*fields.items())]
        return bool(self._request(lambda client: self._send(keys, arguments, client)))

    def report_failure(self, text: str) -> None:
        content = redaction.scrub(text).encode(errors="replace")
        with contextlib.suppress(SageMakerRLError):
            self._request(lambda client: client.set(self._failure, content, ex=_KEPT_FOR_S))

    def _request(self, send: Callable[[Any], _T]) -> _T:
        with self._translating_errors():
            try:
                return send(self._client)
            except MovedError as moved:
                self._client = self._server.connect((moved.host, moved.port))
                return send(self._client)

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
            # After a failover the name leads to another server, while an open connection stays with
            # the one that is now read-only. In a cluster, the first node knows the keys' new one.
            for client in (self._client, self._first_client):
                client.connection_pool.disconnect(inuse_connections=False)
            self._client = self._first_client
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise UserError(
                    f"The certificate of {name} is not trusted, or is for another host. If your "
                    "own authority signed it, add ?ssl_ca_certs=FILE to the URL."
                ) from None
            raise RedisDown(
                f"{name} cannot be used: {redaction.scrub(str(error)).rstrip('.'):.300}."
            ) from None
