"""What a worker asks of Redis: take runs and cameras' turns, and hand in their results."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from eyestream.shared.store.client import Refused
from eyestream.shared.store.shards import Shard, text

_GROUP = "workers"
# Files' runs go in streams named `frames`, and cameras' turns in those named `live`.
Lane = Literal["frames", "live"]


class Delivery(NamedTuple):
    """A message in a worker's hands."""

    stream: str
    entry: bytes
    fields: Mapping[bytes, bytes]
    tries: int = 1  # How many workers have been given it.


def stream_of(shard: Shard, lane: Lane, host: str = "") -> str:
    """The stream for one host's workers, or without a host for all of them."""
    return f"{shard.prefix}{lane}:{host}" if host else shard.prefix + lane


def take(shard: Shard, streams: Sequence[str], wait: float) -> list[Delivery]:
    """At most one new message from each stream."""
    request = ("GROUP", _GROUP, shard.store.member, "COUNT", 1, "BLOCK", round(wait * 1000))
    try:
        reply = shard.command("XREADGROUP", *request, "STREAMS", *streams, *">" * len(streams))
    except Refused as error:
        if "NOGROUP" not in str(error):  # The group goes when Redis restarts empty.
            raise
        shard.call("workers.create_groups", streams=streams)
        return []
    return [
        Delivery(text(stream), entry, fields)
        for stream, entries in reply or ()
        for entry, fields in entries
    ]


def reclaim(shard: Shard, streams: Sequence[str]) -> Delivery | None:
    """A run whose worker has fallen silent."""
    if not (run := shard.call("workers.reclaim", streams=streams)):
        return None
    fields = dict(zip(run[b"fields"][::2], run[b"fields"][1::2], strict=True))
    return Delivery(text(run[b"stream"]), run[b"entry"], fields, run[b"tries"])


def tidy(shard: Shard, streams: Sequence[str]) -> None:
    shard.call("workers.tidy", streams=streams)


def keep(shard: Shard, run: Delivery) -> None:
    """Show that this worker is still at the run."""
    shard.call("workers.keep", stream=run.stream, entry=run.entry)


def settle(
    shard: Shard, run: Delivery, *, outcome: bytes | None = None, problem: str | None = None
) -> None:
    """Delete a run, and in the same step publish its `outcome` or fail its job with a `problem`.

    With neither, the run is published again if it is still needed.
    """
    shard.call(
        "workers.settle",
        stream=run.stream,
        entry=run.entry,
        ticket=run.fields.get(b"ticket", b""),
        run=run.fields.get(b"run", b""),
        outcome=outcome,
        problem=problem,
    )


def finish_turns(shard: Shard, turns: Delivery, **answer: Any) -> None:
    """Delete a message of turns, and hand in its `results`, and a `reply` to its `producer`."""
    shard.call("workers.finish_turns", stream=turns.stream, entry=turns.entry, **answer)
