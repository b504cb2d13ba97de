"""A connection to Redis that outlasts restarts and cut links."""

import logging
import os
import socket
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from hashlib import sha1
from importlib.resources import files
from secrets import token_hex
from threading import Event
from typing import Any, TypeVar

import msgpack
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from eyestream.shared.errors import EyestreamError, UsageError
from eyestream.shared.urls import Url

log = logging.getLogger(__name__)
T = TypeVar("T")

CONNECT_SECONDS = 3
# Longer than any blocking read, and enough to send a run over a 10 Mbit/s link.
SOCKET_SECONDS = 15
RETRY_SECONDS = 0.25

# Pixels travel by plain SET, which a full Redis refuses. Everything that frees memory must run.
_PARTS = ("common", "jobs", "cameras", "workers", "collectors", "members")
_SCRIPT = b"#!lua flags=allow-oom\n%breturn op[ARGV[1]](unpack(ARGV, 3))" % b"".join(
    files(__package__).joinpath(f"lua/{part}.lua").read_bytes() for part in _PARTS
)
_SCRIPT_SHA = sha1(_SCRIPT, usedforsecurity=False).hexdigest()


class Unreachable(EyestreamError):
    """Redis does not answer."""


class Refused(EyestreamError):
    """Redis answered with an error."""


@dataclass(frozen=True, slots=True)
class Address:
    """One deployment: a server, and the prefix of its keys there."""

    url: str = field(repr=False)
    prefix: str = "eyestream"


class Store:
    """The client of one process or thread.

    Given `stop`, a command waits out an outage until that event is set. Otherwise it fails at once.
    """

    def __init__(self, address: Address, stop: Event | None = None) -> None:
        url = Url.parse(address.url)
        if url is None or url.scheme not in ("redis", "rediss", "unix"):
            raise UsageError("the Redis URL must start with redis://, rediss:// or unix://")
        self.address, self.stop, self.server = address, stop, str(url)
        self.member = f"{socket.gethostname()}-{os.getpid()}-{token_hex(3)}"
        self._prefix = f"{address.prefix}:"
        try:
            self._pool = redis.ConnectionPool.from_url(
                url.reveal(),
                protocol=2,
                retry=Retry(NoBackoff(), 0),
                socket_connect_timeout=CONNECT_SECONDS,
                socket_timeout=SOCKET_SECONDS,
                socket_read_size=1 << 18,
            )
        except ValueError:
            raise UsageError(f"the Redis URL {self.server} has a bad port or option") from None
        self._idle: list[Any] = []

    def check(self) -> "Store":
        """Fail now, with the cause, if the server cannot do the work."""
        self._wait_out(lambda: self._send([("PING",)]), None)
        try:
            info = self.command("INFO").decode()
        except Refused:  # An ACL user may be denied INFO.
            return self
        facts = dict(line.split(":", 1) for line in info.splitlines() if ":" in line)
        if int(facts["redis_version"].split(".")[0]) < 7:
            raise EyestreamError(
                f"Redis at {self.server} is version {facts['redis_version']}: 7 or later is needed"
            )
        if facts.get("maxmemory", "0") != "0" and facts["maxmemory_policy"].startswith("allkeys"):
            raise EyestreamError(
                f"Redis at {self.server} evicts keys, which would lose frames: "
                "set its maxmemory-policy to noeviction"
            )
        return self

    def key(self, *parts: str) -> str:
        return self._prefix + ":".join(parts)

    def command(self, *arguments: object) -> Any:
        return self._wait_out(lambda: self._send([arguments]), self.stop)

    def call(self, operation: str, *arguments: object) -> Any:
        """Run one operation of the Lua script."""
        return self.command(*self._evalsha(operation, arguments))

    def call_with_pixels(
        self, key: str, pixels: memoryview, operation: str, *arguments: object
    ) -> Any:
        """Store `pixels` and run an operation in one step. Raises MemoryError if Redis is full.

        Lua would copy and hash each byte that it is given, so the pixels go round it.
        """
        evalsha = self._evalsha(operation, arguments)
        commands = [("MULTI",), ("SET", key, pixels), evalsha, ("EXEC",)]
        return self._wait_out(lambda: self._send(commands, undo=("DEL", key)), self.stop)

    def heartbeat(self, role: str, **facts: object) -> None:
        """Tell `status` that this process is alive."""
        self.call("heartbeat", self.member, as_lua({"name": self.member, "role": role, **facts}))

    def leave(self) -> None:
        with suppress(Unreachable):
            self._wait_out(lambda: self._send([self._evalsha("leave", (self.member,))]), None)

    def report(self, problem: str) -> None:
        """Log a problem that belongs to no job, and show it in `status`."""
        log.error("%s", problem)
        self.call("report", problem)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().disconnect()

    def _evalsha(self, operation: str, arguments: tuple[object, ...]) -> tuple[object, ...]:
        return ("EVALSHA", _SCRIPT_SHA, 0, operation, self._prefix, *arguments)

    def _send(self, commands: list[tuple[object, ...]], undo: tuple[object, ...] = ()) -> Any:
        """The reply to the last command, or within a transaction to the last before EXEC."""
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._pool.make_connection()
        try:
            connection.send_packed_command(connection.pack_commands(commands), check_health=False)
            for _ in commands:
                reply = connection.read_response()
            if undo and isinstance(reply := reply[-1], Exception):
                connection.send_command(*undo)
                connection.read_response()
                raise reply
        except redis.exceptions.NoScriptError:
            connection.send_command("SCRIPT", "LOAD", _SCRIPT)
            connection.read_response()
        except BaseException:
            connection.disconnect()  # Replies may be left unread.
            raise
        else:
            return reply
        finally:
            self._idle.append(connection)
        return self._send(commands, undo)

    def _wait_out(self, send: Callable[[], T], stop: Event | None) -> T:
        down = False
        while True:
            try:
                reply = send()
            except redis.AuthenticationError:
                raise EyestreamError(
                    f"Redis at {self.server} refused the login: the user or password is wrong"
                ) from None
            except (
                redis.ConnectionError,
                redis.TimeoutError,
                redis.exceptions.ReadOnlyError,
            ) as error:
                problem = f"cannot reach Redis at {self.server}: {error}"
                self.close()
                if stop is None or stop.wait(RETRY_SECONDS):
                    raise Unreachable(problem) from None
                if not down:
                    log.warning("%s Trying again.", problem)
                down = True
            except redis.OutOfMemoryError:
                raise MemoryError(f"Redis at {self.server} is full") from None
            except redis.RedisError as error:
                raise Refused(f"Redis at {self.server} refused a command: {error}") from None
            else:
                if down:
                    log.info("Redis at %s is back", self.server)
                return reply


def as_lua(value: object) -> bytes:
    """Pack for Lua's msgpack, which knows bytes only as strings."""
    return bytes(msgpack.packb(value, use_bin_type=False))
