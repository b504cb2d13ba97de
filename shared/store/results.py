"""What a collector asks of Redis: hold jobs under a lease, read results, and acknowledge them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from eyestream.shared.errors import InputError
from eyestream.shared.messages import End, Job, Result, unpack_result
from eyestream.shared.packing import unpack
from eyestream.shared.store.connection import Store, as_lua

Entries = list[tuple[bytes, list[bytes]]]

# Results read from one job at a time, which bounds the delay that it can cause another.
_PAGE = 64
# Lua can unpack about 8,000 arguments.
_ARGUMENTS = 4000


def unclaimed(store: Store) -> list[bytes]:
    """The packed jobs that have no collector."""
    return list(store.call("unclaimed"))


def claim(store: Store, job: Job) -> tuple[bytes, int] | None:
    """Take the job's lease: returns what its last collector left, and the frames expected."""
    reply = store.call("claim", job.id, store.member)
    return (reply[0], reply[1]) if reply else None


def hold(store: Store, job: Job, frame: int, cursor: bytes) -> tuple[str, str]:
    """Renew the lease, and have lost frames published again. Returns the job's state and problem.

    The state is `taken` if another collector has the job, and `missing` if Redis has restarted.
    """
    state, problem = store.call("hold", job.id, store.member, frame, cursor)
    return state.decode(), problem.decode()


def read(store: Store, cursors: Mapping[str, bytes], wait: float) -> Iterator[tuple[str, Entries]]:
    """Each job's entries after its cursor."""
    keys = [store.key("results", job_id) for job_id in cursors]
    block = max(1, round(wait * 1000))
    request = ("XREAD", "COUNT", _PAGE, "BLOCK", block, "STREAMS", *keys, *cursors.values())
    for key, entries in store.command(*request) or ():
        yield key.decode().rpartition(":")[2], entries


def message(fields: Sequence[bytes]) -> Result | End | None:
    """None withdraws the results before it that are not yet due."""
    match fields:
        case [b"run", head, b"outcome", outcome]:
            return unpack_result(head, outcome)
        case [b"end", end]:
            return unpack(End, end)
        case [b"retract", _]:
            return None
    raise InputError("a result message is malformed: it has unknown fields")


def acknowledge(
    store: Store,
    job: Job,
    written: int,
    figures: bytes,
    resume_state: bytes,
    entries: Sequence[bytes],
) -> None:
    """Delete results that are safely on disk, and record how far the job has come."""
    for start in range(0, len(entries) or 1, _ARGUMENTS):
        some = entries[start : start + _ARGUMENTS]
        store.call("acknowledge", job.id, store.member, written, figures, resume_state, *some)


def announce(store: Store, rows: Iterable[tuple[Job, Sequence[str]]]) -> None:
    """Add finished rows to their sources' public streams."""
    packed = [as_lua((job.id, job.name, lines)) for job, lines in rows]
    store.call("announce", store.member, *packed)


def finish(store: Store, job: Job, problem: str) -> None:
    store.call("finish", job.id, store.member, "failed" if problem else "done", problem)


def release(store: Store, job: Job) -> None:
    store.call("release", job.id, "collector", store.member)
