"""A connection to one Redis or to a cluster, which outlasts restarts, cut links and failovers."""

import logging
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Event, Lock
from typing import Any, TypeVar

import redis
from redis import exceptions
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.retry import Retry

from eyestream.shared import health
from eyestream.shared.errors import EyestreamError, Interrupted, UsageError
from eyestream.shared.urls import Url

log = logging.getLogger(__name__)
T = TypeVar("T")

CONNECT_SECONDS = 2
# Longer than any blocking read, and enough for a piece of a run on a 2 Mbit/s link.
SOCKET_SECONDS = 3
RETRY_SECONDS = 0.1
# A failover or a moving slot is over sooner than this, and is not worth a line in the log.
QUIET_SECONDS = 0.5

_OUTAGES = (
    *(redis.ConnectionError, redis.TimeoutError, exceptions.ReadOnlyError),
    *(exceptions.ClusterError, exceptions.TryAgainError, exceptions.AskError),
    exceptions.RedisClusterException,
)
# What a server answers while it fails over, loads, runs a long script or cannot save.
_PASSING = re.compile(
    r"\b(UNBLOCKED|NOREPLICAS|MASTERDOWN|BUSY|MISCONF|LOADING|READONLY|CLUSTERDOWN|TRYAGAIN)\b"
    r"|read.?only replica"
)


class Unreachable(Interrupted):
    """Redis does not answer, or cannot serve just now."""


class Refused(EyestreamError):
    """Redis answered with an error."""


@dataclass(frozen=True, slots=True)
class Address:
    """One deployment: a server, and the prefix of its keys there."""

    url: str = field(repr=False)
    prefix: str = "eyestream"
    nodes: tuple[tuple[str, int], ...] = ()  # A cluster's, once `connect` has found them.


class Client:
    """Any number of threads may use one. redis-py owns the connections."""

    def __init__(self, address: Address) -> None:
        url = Url.parse(address.url)
        if url is None or url.scheme not in ("redis", "rediss", "unix"):
            raise UsageError("the Redis URL must start with redis://, rediss:// or unix://")
        self.server, self._url, self._nodes = str(url), url, address.nodes
        self.outages = 0  # Rises with each, for those who must then look at Redis afresh.
        self._down_since: float | None = None
        self._reported = False
        self._lock = Lock()
        try:
            self._named = redis.Redis.from_url(url.reveal(), **_settings())
        except ValueError:
            raise UsageError(f"the Redis URL {self.server} has a bad port or option") from None
        self._redis: Any = None if self._nodes else self._named

    def run(self, request: Callable[[Any], T], stop: Event | None) -> T:
        """Call `request` with redis-py's client. Given `stop`, wait out an outage until it is set.

        Raises Unreachable, Refused, or MemoryError if Redis is full.
        """
        while True:
            try:
                reply = request(self._redis or self._join_cluster())
            except redis.AuthenticationError:
                raise EyestreamError(
                    f"Redis at {self.server} refused the login: the user or password is wrong"
                ) from None
            except redis.OutOfMemoryError:
                raise MemoryError(f"Redis at {self.server} is full") from None
            except (redis.RedisError, exceptions.RedisClusterException) as error:
                if not (isinstance(error, _OUTAGES) or _PASSING.search(str(error))):
                    raise Refused(f"Redis at {self.server} refused a command: {error}") from None
                problem = f"cannot reach Redis at {self.server}: {error}"
                self._note_outage(problem)
                if self._follow_failover(error):
                    continue
                health.beat()
                if stop is None or stop.wait(RETRY_SECONDS):
                    raise Unreachable(problem) from None
            else:
                if self._down_since:
                    self._note_return()
                return reply

    def close(self) -> None:
        for client in (self._named, self._redis):
            if client:
                client.close()

    def _join_cluster(self) -> Any:
        with self._lock:
            self._redis = self._redis or redis.RedisCluster.from_url(
                self._url.reveal(),
                startup_nodes=[ClusterNode(*node) for node in self._nodes],  # type: ignore[no-untyped-call]
                dynamic_startup_nodes=False,
                require_full_coverage=False,
                topology_refresh_min_interval=2 * RETRY_SECONDS,
                **_settings(),
            )
        return self._redis

    def _follow_failover(self, error: Exception) -> bool:
        """If the named server has become a replica, go to its master. True if that is new."""
        if self._nodes:
            return False
        followed, self._redis = self._redis, self._named
        if followed is not self._named:
            followed.connection_pool.disconnect(inuse_connections=False)
        if isinstance(error, redis.ConnectionError | redis.TimeoutError):
            return False
        # A proxy or a name may lead to the new master already.
        self._named.connection_pool.disconnect(inuse_connections=False)
        with suppress(redis.RedisError):
            facts: Any = self._named.info("replication")
            if followed is self._named and facts.get("master_link_status") == "up":
                host, port = facts["master_host"], facts["master_port"]
                place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
                url = self._url._replace(rest=re.sub(r"^[^/?]+", place, self._url.rest))
                self._redis = redis.Redis.from_url(url.reveal(), **_settings())
                return True
        return False

    def _note_outage(self, problem: str) -> None:
        if not self._down_since:
            self._down_since, self.outages = time.monotonic(), self.outages + 1
        elif not self._reported and time.monotonic() - self._down_since > QUIET_SECONDS:
            self._reported = True
            log.warning("%s Trying again.", problem)

    def _note_return(self) -> None:
        if self._reported:
            log.info("Redis at %s is back", self.server)
        self._down_since, self._reported = None, False


def _settings() -> dict[str, Any]:
    return {
        "protocol": 2,
        "retry": Retry(NoBackoff(), 0),
        "socket_connect_timeout": CONNECT_SECONDS,
        "socket_timeout": SOCKET_SECONDS,
        "socket_read_size": 1 << 18,
        "max_connections": 10_000,  # A thread needs one, and the default is 100.
    }
