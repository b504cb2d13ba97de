"""A deployment's keys in Redis. Each job lives in one shard, whose keys one script can reach."""

import logging
import os
import socket
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from functools import cache
from hashlib import sha1
from importlib.resources import files
from itertools import count
from secrets import token_hex
from threading import Event
from typing import Any, TypeVar
from zlib import crc32

import msgpack
from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import NoScriptError

from eyestream.shared.errors import EyestreamError
from eyestream.shared.packing import VERSION
from eyestream.shared.store.client import Address, Client, Refused

log = logging.getLogger(__name__)
T = TypeVar("T")

# Shards in a cluster. One, two, three, four, six or twelve masters get the same number each.
CLUSTER_SHARDS = 12
# Jobs that have ended and are still listed.
KEPT_JOBS = 12_000
# Items in one call of a script, which keeps Redis from others for a few milliseconds.
PAGE = 500


class Store:
    """One member's view of a deployment.

    Given `stop`, a command waits out an outage until that event is set. Otherwise it fails at once.
    """

    def __init__(self, address: Address, stop: Event | None = None) -> None:
        self.address, self.stop, self.client = address, stop, Client(address)
        self.server = self.client.server
        self.member = f"{socket.gethostname()}-{os.getpid()}-{token_hex(3)}"
        self._make_shards()

    def with_stop(self, stop: Event | None) -> "Store":
        """The same member and connections, with another `stop`."""
        other = copy(self)
        other.stop = stop
        other._make_shards()
        return other

    def shard(self, job_id: str) -> "Shard":
        """The first digits of an id decide, so `track` can keep its jobs together."""
        return self.shards[crc32(job_id[:6].encode()) % len(self.shards)]

    def by_shard(self, items: Iterable[T], job_id: Any = str) -> list[tuple["Shard", list[T]]]:
        """The items in pages, each for one shard."""
        groups: dict[Shard, list[T]] = {}
        for item in items:
            groups.setdefault(self.shard(job_id(item)), []).append(item)
        return [
            (shard, group[start : start + PAGE])
            for shard, group in groups.items()
            for start in range(0, len(group), PAGE)
        ]

    def key(self, *parts: str) -> str:
        """A key outside the shards."""
        return ":".join((self.address.prefix, *parts))

    def command(self, *arguments: object) -> Any:
        return self.client.run(lambda redis: redis.execute_command(*arguments), self.stop)

    def commands(self, commands: Sequence[Sequence[object]]) -> Any:
        """Several at once, though not as one step."""

        def send(redis: Any) -> Any:
            pipeline = redis.pipeline(transaction=False)
            for command in commands:
                pipeline.execute_command(*command)
            return pipeline.execute()

        return self.client.run(send, self.stop)

    def check_ready(self) -> None:
        """Raise Unreachable unless every shard can be written to."""
        for shard in self.shards:
            shard.call("status.now")

    def report(self, problem: str) -> None:
        """Log a problem that belongs to no job, and show it in `status`."""
        log.error("%s", problem)
        self.hub.call("members.report", message=problem.encode(errors="backslashreplace"))

    def close(self) -> None:
        self.client.close()

    def _make_shards(self) -> None:
        tags = [f"{{{tag}}}:" for tag in _hash_tags()] if self.address.nodes else [""]
        # With the version in each key, two releases never read each other's state.
        self.shards = [Shard(self, self.key(f"v{VERSION}", tag)) for tag in tags]
        self.hub = self.shards[0]  # It also has what belongs to no job.


class Shard:
    def __init__(self, store: Store, prefix: str) -> None:
        self.store, self.prefix = store, prefix
        self._in_cluster = bool(store.address.nodes)
        # While a slot moves, Redis refuses a script that names two keys that do not exist. It
        # would otherwise stop half way, at the first key that had moved.
        self._keys = (2, f"{prefix}-", f"{prefix}--") if self._in_cluster else (0,)

    def command(self, *arguments: object) -> Any:
        """A command on this shard's keys."""
        return self.store.client.run(lambda redis: self._send(redis, arguments), self.store.stop)

    def call(self, operation: str, **arguments: object) -> Any:
        """Run `script.operation` of the folder lua/. Text in the reply, keys too, is bytes."""
        name, _, function = operation.partition(".")
        script, sha = _script(name, len(self.store.shards))
        packed = msgpack.packb({"member": self.store.member, **arguments}, use_bin_type=False)
        rest = (*self._keys, function, self.prefix, packed)

        def send(redis: Any) -> Any:
            try:
                return self._send(redis, ("EVALSHA", sha, *rest))
            except NoScriptError:
                return self._send(redis, ("EVAL", script, *rest))

        return from_lua(self.store.client.run(send, self.store.stop))

    def _send(self, redis: Any, arguments: Sequence[object]) -> Any:
        if not self._in_cluster:
            return redis.execute_command(*arguments)
        return redis.execute_command(*arguments, target_nodes=redis.get_node_from_key(self.prefix))


def connect(address: Address) -> Store:
    """Find out whether it is a cluster. Fails now, with the cause, if it cannot do the work."""
    store = Store(address)
    hello = store.client.run(_hello, None)
    if int(hello[b"version"].split(b".")[0]) < 7:
        raise EyestreamError(
            f"Redis at {store.server} is version {hello[b'version'].decode()}: 7 or later is needed"
        )
    if hello[b"mode"] == b"cluster":
        slots = store.client.run(lambda redis: redis.execute_command("CLUSTER", "SLOTS"), None)
        if not slots:
            raise EyestreamError(f"the cluster at {store.server} has no slots assigned")
        nodes = {(node[0].decode(), node[1]) for _, _, *servers in slots for node in servers}
        store.close()
        store = Store(replace(address, nodes=tuple(sorted(nodes))))
    return store


def check_eviction(store: Store) -> None:
    """Refuse a server that would delete keys when it is full."""
    for shard in store.shards:
        try:
            facts = shard.command("INFO", "memory")
        except Refused:
            log.warning(
                "cannot check that Redis at %s evicts no keys: allow its user +info", store.server
            )
            return
        if facts.get("maxmemory") and facts["maxmemory_policy"].startswith("allkeys"):
            raise EyestreamError(
                f"Redis at {store.server} evicts keys, which would lose frames: "
                "set its maxmemory-policy to noeviction"
            )


def from_lua(packed: bytes) -> Any:
    return msgpack.unpackb(packed, raw=True)


def text(value: bytes | None) -> str:
    return value.decode(errors="replace") if value else ""


def _hello(redis: Any) -> dict[bytes, Any]:
    """Every user may send HELLO, which an ACL does not hide as it does INFO."""
    reply = redis.execute_command("HELLO", "2")
    return reply if isinstance(reply, dict) else dict(zip(reply[::2], reply[1::2], strict=True))


@cache
def _script(name: str, shards: int) -> tuple[bytes, str]:
    common, own = (files(__package__).joinpath(f"lua/{part}.lua") for part in ("common", name))
    # A full Redis refuses pixels, which travel by plain SET. Whatever frees memory must run.
    script = (
        b"#!lua flags=allow-oom\nlocal KEPT_JOBS = %d\n%b%breturn cmsgpack.pack((op[ARGV[1]]()))"
        % (
            KEPT_JOBS // shards,
            common.read_bytes(),
            own.read_bytes(),
        )
    )
    return script, sha1(script, usedforsecurity=False).hexdigest()


@cache
def _hash_tags() -> list[int]:
    """For each shard, the first number whose slot lies near the middle of its part of the slots."""
    width = REDIS_CLUSTER_HASH_SLOTS / CLUSTER_SHARDS
    return [
        next(tag for tag in count() if abs(key_slot(b"%d" % tag) / width - shard - 0.5) < 0.1)
        for shard in range(CLUSTER_SHARDS)
    ]
