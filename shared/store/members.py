"""Who is alive: heartbeats, the leases that they renew, and the models that members share."""

import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from eyestream.shared.errors import InputError
from eyestream.shared.packing import VERSION, pack, unpacking
from eyestream.shared.store.client import Unreachable
from eyestream.shared.store.shards import Shard, Store, from_lua, text

# Seconds between heartbeats. A lease outlasts eight.
HEARTBEAT = 0.5
# A model stays in Redis this long after a job last used it.
MODEL_SECONDS = 7 * 86400


class Leases(NamedTuple):
    """A member's standing in one shard."""

    new: bool  # Redis did not know it: it has just come, or lost all that it held.
    held: set[str]
    releases: int  # Rises whenever a camera becomes free.
    previews: set[str]  # Cameras that someone is looking at.


class Workers(NamedTuple):
    """The workers alive on a producer's host and elsewhere, and how many have time to spare."""

    local: int = 0
    remote: int = 0
    local_spare: int = 0
    remote_spare: int = 0


class HeartbeatReply(NamedTuple):
    """What a heartbeat learns of the other members."""

    workers: Workers
    models: list[str]  # For a worker, those to load. For a producer, those that all have loaded.
    peers: list[str]  # The producers that serve the same cameras.
    cameras: bool  # Some are decoded on this host.


class Members(NamedTuple):
    now: int  # Unix milliseconds by Redis's clock.
    facts: list[Mapping[str, Any]]  # From the heartbeat of each one that is alive.
    problems: list[tuple[int, str]]  # Each with its time, the newest first.


class Member:
    """This process, as `status` shows it."""

    def __init__(self, store: Store, role: str) -> None:
        self._store, self._role = store, role
        self._last: dict[str, Any] = {"host": "", "models": (), "peers": None}
        self._times = time.monotonic(), time.process_time()
        self._load = 0.0

    def heartbeat(
        self,
        *,
        host: str = "",
        models: Sequence[str] = (),
        peers: str | None = None,
        spare: bool = False,
        **facts: Any,
    ) -> HeartbeatReply:
        """`models` are those that a worker has loaded, or that a producer's cameras need."""
        times = time.monotonic(), time.process_time()
        if (seconds := times[0] - self._times[0]) >= 2 * HEARTBEAT:
            self._load, self._times = (times[1] - self._times[1]) / seconds, times
        facts |= {"name": self._store.member, "role": self._role, "host": socket.gethostname()}
        self._last |= {"host": host, "models": models, "peers": peers}
        reply = self._store.hub.call(
            "members.heartbeat",
            role=self._role,
            facts=pack(facts | {"load": self._load}),
            spare=spare,
            **self._last,
        )
        local, local_spare = reply.get(b"workers_here", 0), reply.get(b"spare_here", 0)
        workers = Workers(
            local=local,
            remote=reply.get(b"workers", 0) - local,
            local_spare=local_spare,
            remote_spare=reply.get(b"spare", 0) - local_spare,
        )
        found = sorted(map(text, reply.get(b"peers", ())))
        return HeartbeatReply(
            workers, [*map(text, reply[b"models"])], found, cameras=reply.get(b"cameras", False)
        )

    def leave(self) -> None:
        """Give up every lease at once, so that nobody waits for it to end."""
        with suppress(Unreachable):
            for shard in self._store.with_stop(None).shards:
                shard.call("members.leave", **self._last)


def read_members(store: Store) -> Members:
    reply = store.hub.call("status.members")
    facts = []
    for member in map(from_lua, reply[b"members"]):
        if reply[b"now"] - member[b"time"] <= reply[b"lease"]:
            with suppress(InputError), unpacking("member", member[b"facts"]) as fields:
                facts.append(fields)
    problems = [
        (each[b"time"], text(each[b"message"])) for each in map(from_lua, reply[b"problems"])
    ]
    return Members(reply[b"now"], sorted(facts, key=lambda member: member["name"]), problems)


def renew(
    shard: Shard, *, private: bool = False, takes_files: bool = False, streams: Sequence[str] = ()
) -> Leases:
    """Renew all of this member's leases in the shard, and keep its `streams` from expiring."""
    reply = shard.call("members.renew", private=private, takes_files=takes_files, streams=streams)
    return Leases(
        new=reply[b"new"],
        held={*map(text, reply[b"held"])},
        releases=reply[b"releases"],
        previews={*map(text, reply[b"previews"])},
    )


def wanted_models(store: Store) -> list[str]:
    """Those that cameras use, or lately did."""
    return [*map(text, store.hub.command("ZRANGE", f"{store.hub.prefix}wanted-models", 0, -1))]


def share_model(store: Store, digest: str, model: bytes | None) -> bool:
    """Keep a model in Redis for the workers. False if it is neither there nor given."""
    if store.command("EXPIRE", _model_key(store, digest), MODEL_SECONDS):
        return True
    return bool(
        model and store.command("SET", _model_key(store, digest), model, "EX", MODEL_SECONDS)
    )


def fetch_model(store: Store, digest: str) -> bytes | None:
    model: bytes | None = store.command("GET", _model_key(store, digest))
    return model


def _model_key(store: Store, digest: str) -> str:
    return store.key(f"v{VERSION}", "model", digest)
