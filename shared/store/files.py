"""What producers of files ask of Redis: jobs, leases on their sections, and room for their runs."""

from collections.abc import Iterable, Sequence
from secrets import token_hex
from typing import Any, NamedTuple

from eyestream.shared.messages import End, Job, Run
from eyestream.shared.packing import pack
from eyestream.shared.store.shards import Shard, Store, text


class Submission(NamedTuple):
    """A file in the queue, as it is also kept on a collector's disk."""

    id: str
    spec: bytes  # The packed Job.
    location: bytes  # The packed Location.
    size: int
    submitted: int | None = None  # Unix milliseconds; by default now.
    number: int = 0  # Its place among those submitted with it.


class Section(NamedTuple):
    next: int  # The first frame that is not yet published.
    stop: int | None
    free: bool


class FileState(NamedTuple):
    """A file's job as a producer sees it."""

    id: str
    state: str  # Empty if Redis does not know the job.
    spec: bytes
    location: bytes
    generation: bytes  # Changes when the job is restarted, and its sections with it.
    sections: list[Section]
    run_length: int  # 0 unless it may be split.
    place: int  # In the queue.


class Offers(NamedTuple):
    offered: list[FileState]  # Running, with a section that nobody has.
    waiting: list[FileState]
    splittable: list[FileState]


class Lease(NamedTuple):
    """A producer's hold on one section."""

    shard: Shard
    job_id: str
    token: str
    first: int
    plain: bool  # The file must be decoded from its start, without seeking.


class Published(NamedTuple):
    ticket: str  # Names the run while it is queued; empty if it was not taken.
    more: bool  # The section goes on.
    wait: bool  # The collector is too far behind; try again.


def submit(store: Store, jobs: Iterable[Submission], only_missing: bool = False) -> list[str]:
    """Queue the jobs, and return the ids of those that were not waiting or running already."""
    return [
        text(job_id)
        for shard, some in store.by_shard(jobs, lambda job: job.id)
        for job_id in shard.call(
            "files.submit", jobs=[job._asdict() for job in some], only_missing=only_missing
        )
    ]


def start(shard: Shard, job: Job, size: int) -> None:
    """Make a job run without passing through the queue, for the caller to decode."""
    shard.call("files.start", id=job.id, spec=pack(job), private=job.private, size=size)


def describe(shard: Shard, ids: Sequence[str]) -> list[FileState]:
    return [*map(_state, shard.call("files.describe", ids=ids))]


def look(shard: Shard, after: int) -> Offers:
    """What there is to do, but for waiting jobs up to the place `after`."""
    reply = shard.call("files.look", after=after, declining=after > 0)
    return Offers(*([*map(_state, reply[name.encode()])] for name in Offers._fields))


def lease(shard: Shard, job_id: str) -> Lease | None:
    """Take a free section. This starts a job that was waiting."""
    return _take(shard, "files.lease", job_id)


def split(shard: Shard, job: FileState, at: int) -> Lease | None:
    """Take the frames from `at` to the end of the section that has them."""
    return _take(shard, "files.split", job.id, generation=job.generation, at=at)


def stop_splitting(shard: Shard, job_id: str) -> None:
    shard.call("files.stop_splitting", id=job_id)


def saved_keyframes(shard: Shard, job_id: str) -> bytes | None:
    keyframes: bytes | None = shard.command("HGET", f"{shard.prefix}job:{job_id}", "keyframes")
    return keyframes


def save_keyframes(shard: Shard, job_id: str, keyframes: bytes) -> None:
    shard.call("files.save_keyframes", id=job_id, keyframes=keyframes)


def decline(shard: Shard, job_id: str, cause: str) -> None:
    shard.call("files.decline", id=job_id, cause=cause.encode(errors="backslashreplace"))


def holds(held: Lease) -> bool:
    return bool(_call(held, "holds"))


def has_room(shard: Shard, size: int, budget: int) -> bool:
    return bool(shard.call("files.has_room", bytes=size, budget=budget))


def publish(
    held: Lease, run: Run, *, stream: str, pixels: bytes, keys: Sequence[str], size: int, **job: Any
) -> Published:
    """Queue a run whose packed `pixels` say where they are: `size` bytes of them in `keys`."""
    place = {"stream": stream, "pixels": pixels, "keys": keys, "bytes": size}
    reply = _call(
        held, "publish", first=run.first, frames=len(run.times), run=pack(run), **place, **job
    )
    reply = reply or {}
    return Published(text(reply.get(b"ticket")), bool(reply.get(b"more")), b"wait" in reply)


def publish_end(held: Lease, end: End, *, doubtful: bool, given: bool) -> None:
    """A `doubtful` end counts only in a plain decode, and otherwise leads to one."""
    _call(held, "publish_end", message=pack(end), doubtful=doubtful, given=given)


def release(held: Lease) -> None:
    _call(held, "release")


def still_queued(shard: Shard, tickets: Sequence[str]) -> list[bool]:
    return [run is not None for run in shard.command("HMGET", f"{shard.prefix}queued", *tickets)]


def withdraw(shard: Shard, tickets: Sequence[str]) -> None:
    """Take runs off the queue. The collector will have them published again."""
    shard.call("files.withdraw", tickets=tickets)


def cancel(store: Store, job_id: str) -> bool:
    return bool(store.shard(job_id).call("files.cancel", id=job_id))


def forget(store: Store, job_id: str) -> None:
    """Delete the outcome of a job that has ended."""
    store.shard(job_id).call("files.forget", id=job_id)


def _call(held: Lease, operation: str, **arguments: object) -> Any:
    return held.shard.call(f"files.{operation}", id=held.job_id, lease=held.token, **arguments)


def _take(shard: Shard, operation: str, job_id: str, **arguments: object) -> Lease | None:
    token = token_hex(4)
    reply = shard.call(operation, id=job_id, lease=token, **arguments)
    return Lease(shard, job_id, token, reply[b"first"], b"plain" in reply) if reply else None


def _state(job: dict[bytes, Any]) -> FileState:
    return FileState(
        id=text(job[b"id"]),
        state=text(job.get(b"state")),
        spec=job.get(b"spec", b""),
        location=job.get(b"location", b""),
        generation=job.get(b"generation", b""),
        sections=[
            Section(section[b"next"], section.get(b"stop"), free=b"holder" not in section)
            for section in job[b"sections"]
        ],
        run_length=int(job.get(b"run_length", 0)) if b"splittable" in job else 0,
        place=job.get(b"place", 0),
    )
