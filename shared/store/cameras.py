"""What producers of cameras ask of Redis: the list of cameras, their leases, and their turns."""

from collections.abc import Mapping, Sequence
from secrets import token_hex
from typing import Any, NamedTuple

from eyestream.shared.cameras import Camera, camera_job_id
from eyestream.shared.messages import End, Job
from eyestream.shared.packing import pack, unpacking
from eyestream.shared.store.shards import Shard, Store, text

# A removal is remembered this long, against a producer that comes back with an older list.
REMOVALS_KEPT_MS = 400 * 86400 * 1000
CONFIGURED_SECONDS = 30


class Listing(NamedTuple):
    """The last change to one name."""

    time: int  # Unix milliseconds.
    camera: bytes | None  # Packed; None if it was removed.


class Link(NamedTuple):
    """How a camera's connection is, for `status`."""

    id: str
    state: str
    problem: str
    problem_age: int  # Milliseconds.


class Exchanged(NamedTuple):
    lost: list[str]  # Cameras that the caller does not hold. If there are any, nothing was done.
    replies: list[bytes]
    withdrawn: list[int]  # The numbers of the overdue messages that no worker will answer.
    entries: list[bytes]  # Of the new messages.


def add(store: Store, camera: Camera, replace: bool) -> bool:
    """False if the name is taken and may not be replaced."""
    return _change(store, name=camera.name, camera=camera.pack(), replace=replace)


def remove(store: Store, name: str) -> bool:
    if removed := _change(store, name=name):
        finish(store, camera_job_id(name), End())
    return removed


def finish(store: Store, job_id: str, end: End) -> None:
    """End a camera's job once no producer has it."""
    store.shard(job_id).call("cameras.finish", id=job_id, ending=pack(end))


def edition(store: Store) -> bytes | None:
    """Changes with the list, and when Redis loses it."""
    found: bytes | None = store.hub.command("GET", f"{store.hub.prefix}cameras-edition")
    return found


def merge(store: Store, remembered: Mapping[str, Listing]) -> tuple[bytes, dict[str, Listing]]:
    """The list and its edition, after putting back whatever is newer in `remembered`."""
    reply = store.hub.call(
        "members.merge_cameras",
        remembered={name: listing._asdict() for name, listing in remembered.items()},
        edition=token_hex(8),
        removals_kept=REMOVALS_KEPT_MS,
    )
    return reply[b"edition"], {
        text(entry[b"name"]): Listing(entry[b"time"], entry.get(b"camera"))
        for entry in reply[b"cameras"]
    }


def show_configured(store: Store, digest: str, urls: Mapping[str, str]) -> None:
    """Keep a producer's configured cameras where `status` finds them by its heartbeat's digest."""
    key = f"{store.hub.prefix}configured:{digest}"
    if not store.hub.command("EXPIRE", key, CONFIGURED_SECONDS):
        store.hub.command("SET", key, pack(urls), "EX", CONFIGURED_SECONDS)


def configured(store: Store, digest: str) -> Mapping[str, str]:
    packed = store.hub.command("GET", f"{store.hub.prefix}configured:{digest}")
    with unpacking("configured cameras", packed or pack({})) as urls:
        return urls


def served(shard: Shard) -> set[str]:
    """The ids of the cameras that have a producer."""
    return {*map(text, shard.command("SMEMBERS", f"{shard.prefix}served"))}


def take(shard: Shard, jobs: Sequence[Job]) -> set[str]:
    """Lease those of the cameras that no other producer has."""
    cameras = [{"id": job.id, "spec": pack(job), "private": job.private} for job in jobs]
    return {*map(text, shard.call("cameras.take", cameras=cameras))}


def release(shard: Shard, job_id: str, end: End | None) -> None:
    """Leave a camera to another producer, or `end` its job."""
    shard.call("cameras.release", id=job_id, ending=None if end is None else pack(end))


def show_links(shard: Shard, links: Sequence[Link]) -> None:
    shard.call("cameras.show_links", links=[link._asdict() for link in links])


def exchange(shard: Shard, **request: Any) -> Exchanged:
    """One round of a producer; lua/cameras.lua names what it takes."""
    reply = shard.call("cameras.exchange", **request)
    return Exchanged(
        lost=[*map(text, reply[b"lost"])],
        replies=reply.get(b"replies", []),
        withdrawn=reply[b"withdrawn"],
        entries=reply[b"entries"],
    )


def _change(store: Store, **change: object) -> bool:
    return bool(store.hub.call("members.change_camera", edition=token_hex(8), **change))
