"""What a worker asks of Redis: take runs and cameras' turns, and hand in their outcomes."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from eyestream.shared.store.connection import Refused, Store, as_lua

_GROUP = "workers"
# Bytes read at once. Redis copies a reply, and a whole run's would need fresh pages each time.
_PIECE = 1 << 19


class Delivery(NamedTuple):
    """A run as it is queued."""

    entry: bytes
    head: bytes  # The packed Run.
    pixel_key: bytes
    tries: int = 1  # How many workers have been given it.


class Turn(NamedTuple):
    """A camera's waiting frames, and what the tracker remembers of the frames before them."""

    entry: bytes
    job: bytes
    memory: bytes
    frames: list[Delivery]


def take(store: Store, turns: int, wait: float | None) -> tuple[list[Turn], Delivery | None]:
    """Up to `turns` cameras' turns at once. Given `wait`, one turn or file run as either comes."""
    live = store.key("live")
    if wait is None:
        request: tuple[object, ...] = ("COUNT", turns, "STREAMS", live, ">")
    else:
        block = round(wait * 1000)
        request = ("COUNT", 1, "BLOCK", block, "STREAMS", live, store.key("frames"), ">", ">")
    streams = dict(_in_group(store, "XREADGROUP", "GROUP", _GROUP, store.member, *request) or ())
    offered = streams.pop(live.encode(), ())
    runs = [_delivery(*entry) for entries in streams.values() for entry in entries]
    return _begin(store, offered), runs[0] if runs else None


def reclaim(store: Store) -> Delivery | None:
    """A run whose worker has fallen silent."""
    reply = store.call("reclaim", store.member)
    return _delivery(*reply) if reply else None


def keep(store: Store, delivery: Delivery) -> None:
    """Show that this worker is still at the run."""
    store.call("keep_run", store.member, delivery.entry)


def fetch_pixels(store: Store, deliveries: Iterable[Delivery]) -> dict[bytes, bytes | None]:
    keys = [delivery.pixel_key for delivery in deliveries if delivery.pixel_key]
    return dict(zip(keys, store.command("MGET", *keys), strict=True)) if keys else {}


def fetch_run(store: Store, delivery: Delivery) -> bytes | None:
    """A run's pixels, or None if they are gone."""
    if not delivery.pixel_key:
        return b""
    size = store.command("STRLEN", delivery.pixel_key)
    pixels = b"".join(
        store.command("GETRANGE", delivery.pixel_key, start, start + _PIECE - 1)
        for start in range(0, size, _PIECE)
    )
    return pixels if 0 < size == len(pixels) else None


def fetch_model(store: Store, digest: str) -> bytes | None:
    model: bytes | None = store.command("HGET", store.key("models"), digest)
    return model


def settle(store: Store, delivery: Delivery, outcome: bytes) -> None:
    """Publish the result, and acknowledge and delete the run, in one step."""
    store.call("settle", delivery.entry, delivery.head, outcome)


def discard(store: Store, delivery: Delivery) -> None:
    """Delete a run whose pixels or model are gone. If it is still needed, it is published again."""
    store.call("discard", delivery.entry)


def reject(store: Store, delivery: Delivery, problem: str) -> None:
    """Delete a message that cannot be read, and fail its job if it has one."""
    store.report(problem)
    store.call("reject", delivery.entry, problem)


def end_turns(store: Store, turns: Iterable[tuple[Turn, bytes, Sequence[bytes]]]) -> int:
    """Hand in each turn's new memory and outcomes. Returns how many turns are now queued."""
    packed = [as_lua((turn.entry, turn.job, memory, found)) for turn, memory, found in turns]
    return int(store.call("end_turns", *packed))


def _in_group(store: Store, *command: object) -> Any:
    try:
        return store.command(*command)
    except Refused as error:
        # The group goes when Redis restarts empty, or its stream is deleted under a reader.
        if "NOGROUP" not in str(error) and "UNBLOCKED" not in str(error):
            raise
        return store.call("create_groups")


def _begin(store: Store, offered: Sequence[Any]) -> list[Turn]:
    if not offered:
        return []
    pairs = [part for entry, fields in offered for part in (entry, fields[1])]
    return [
        Turn(entry, job, memory, [_delivery(*frame) for frame in frames])
        for entry, job, memory, frames in store.call("begin_turns", *pairs)
    ]


def _delivery(entry: bytes, fields: Sequence[bytes], tries: int = 1) -> Delivery:
    named = dict(zip(fields[::2], fields[1::2], strict=True))
    return Delivery(entry, named.get(b"run", b""), named.get(b"pixels", b""), tries)
