"""What a collector asks of Redis: hold jobs under a lease, read results, and acknowledge them."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

from eyestream.shared.messages import Job
from eyestream.shared.packing import pack
from eyestream.shared.store.client import Unreachable
from eyestream.shared.store.shards import PAGE, Shard, Store, text

# Results read from one job at a time, which bounds the delay that it can cause another.
RESULTS_PAGE = 16
# About this many of a camera's rows, and of its events, stay in its public streams.
KEPT_ENTRIES = 2000
# Seconds for which a camera's last events can still be read after its end.
EVENTS_LINGER = 60

Entries = Sequence[tuple[bytes, Mapping[bytes, bytes]]]
Topic = Literal["rows", "events"]
_FIELD = {"rows": "row", "events": "event"}


class Claim(NamedTuple):
    id: str
    spec: bytes  # Empty if the job is not running.
    resume_state: bytes  # What a camera's last collector left.
    state: str
    problem: str


class Share(NamedTuple):
    claims: list[Claim]
    active: int  # The service's running jobs in this shard.
    spare: int  # How many more this collector should have; negative if it has too many.
    intake: int


class Arrival(NamedTuple):
    """A job that was submitted, or has ended."""

    id: str
    state: str
    spec: bytes
    location: bytes
    size: int
    submitted: int
    number: int
    problem: str
    recorded: bool  # A collector closed it, and so has seen to its files.


def choose_folder(store: Store, folder_id: str, place: str, patience: float) -> tuple[bool, str]:
    """Whether tracks go to this folder, and where they go.

    Another folder gives way once its collectors have been gone for `patience` seconds.
    """
    reply = store.hub.call(
        "members.choose_folder", id=folder_id, place=place, patience=round(1000 * patience)
    )
    return reply[b"chosen"], text(reply[b"place"])


def claim_share(shard: Shard, most: int, active_elsewhere: int, held_elsewhere: int) -> Share:
    reply = shard.call(
        "collectors.claim_share",
        most=most,
        active_elsewhere=active_elsewhere,
        held_elsewhere=held_elsewhere,
    )
    claims = [_claim(text(job[b"id"]), job) for job in reply[b"jobs"]]
    return Share(claims, active=reply[b"active"], spare=reply[b"spare"], intake=reply[b"intake"])


def claim(shard: Shard, job: Job) -> Claim:
    return _claim(job.id, shard.call("collectors.claim", id=job.id, spec=pack(job), kind=job.kind))


def opened(shard: Shard, job_id: str, track: str, frame: int) -> None:
    """Say where the track is, and from which frame a file is needed."""
    shard.call("collectors.opened", id=job_id, track=_safe(track), frame=frame)


def ready(shard: Shard, wait: float) -> list[str]:
    """The jobs with new results, and "" if there are new jobs. Waits for one."""
    request = (1, f"{shard.prefix}ready:{shard.store.member}", "MIN", "COUNT", PAGE)
    reply = shard.command(*(("BZMPOP", max(wait, 0.001)) if wait > 0 else ("ZMPOP",)), *request)
    return [text(job_id) for job_id, _ in reply[1]] if reply else []


def wake(shard: Shard) -> None:
    """End this collector's wait in `ready`."""
    with suppress(Unreachable):
        shard.call("collectors.wake")


def read(shard: Shard, cursors: Mapping[str, bytes]) -> list[tuple[str, Entries]]:
    """Each job's entries after its cursor."""
    keys = [f"{shard.prefix}results:{job_id}" for job_id in cursors]
    reply = shard.command("XREAD", "COUNT", RESULTS_PAGE, "STREAMS", *keys, *cursors.values())
    return [(text(key).rpartition(":")[2], entries) for key, entries in reply or ()]


def following(entry: bytes) -> bytes:
    """The first entry id after this one."""
    time, _, sequence = entry.partition(b"-")
    return b"%b-%d" % (time, int(sequence) + 1)


def earliest(entries: Iterable[bytes]) -> bytes:
    return min(entries, key=lambda entry: [*map(int, entry.split(b"-"))])


def report(shard: Shard, reports: Sequence[Mapping[str, Any]]) -> dict[str, int]:
    """Hand in what lua/collectors.lua names for each job. Returns the frames expected of files."""
    return {
        text(job[b"id"]): job[b"frames"]
        for start in range(0, len(reports), PAGE)
        for job in shard.call("collectors.report", reports=reports[start : start + PAGE])
    }


def decode_plainly(shard: Shard, job_id: str, generation: bytes, frame: int) -> bool:
    """Have a file decoded from its start, for frames from `frame`. False if it was already."""
    arguments = {"id": job_id, "generation": generation, "frame": frame}
    return bool(shard.call("collectors.decode_plainly", **arguments))


def finish(
    shard: Shard, job_id: str, *, problem: str, record: bytes, track: str, keep_from: bytes | None
) -> bool:
    """Close a job. False if a camera has more results from `keep_from` on, and so goes on."""
    arguments = {"problem": _safe(problem), "record": record, "track": _safe(track)}
    return bool(shard.call("collectors.finish", id=job_id, keep_from=keep_from, **arguments))


def states(shard: Shard, ids: Sequence[str]) -> list[str]:
    """Each job's state: "" if Redis does not know it, and "new" until a collector has seen it."""
    return [*map(text, shard.call("status.states", ids=ids))] if ids else []


def problem_of(shard: Shard, job_id: str) -> str:
    return text(shard.command("HGET", f"{shard.prefix}job:{job_id}", "problem"))


def release(shard: Shard, job_id: str) -> None:
    shard.call("collectors.release", id=job_id)


def intake(shard: Shard, most: int, everything: bool) -> list[Arrival]:
    return [
        Arrival(
            id=text(job[b"id"]),
            state=text(job.get(b"state")),
            spec=job.get(b"spec", b""),
            location=job.get(b"location", b""),
            size=int(job.get(b"size", 0)),
            submitted=int(job.get(b"submitted", 0)),
            number=int(job.get(b"number", 0)),
            problem=text(job.get(b"problem")),
            recorded=b"record" in job,
        )
        for job in shard.call("collectors.intake", most=most, all=everything)
    ]


def admit(shard: Shard, arrivals: Sequence[Arrival], done: Mapping[str, tuple[bytes, str]]) -> None:
    """Let waiting jobs into the queue, but close those that are `done`, with a record and track."""
    jobs = []
    for arrival in arrivals:
        record, track = done.get(arrival.id, (None, ""))
        state = arrival.state or None
        jobs.append({"id": arrival.id, "state": state, "record": record, "track": _safe(track)})
    shard.call("collectors.admit", jobs=jobs)


def announce(store: Store, lines: Sequence[tuple[Topic, str, str]]) -> None:
    """Add cameras' rows and events, as JSON, to their public streams if Redis can take them."""
    commands = [
        ("XADD", store.key(topic, name), "MAXLEN", "~", KEPT_ENTRIES, "*", _FIELD[topic], line)
        for topic, name, line in lines
    ]
    with suppress(Unreachable, MemoryError):
        store.commands(commands)


def announced(
    store: Store, topic: Topic, name: str, count: int, since: object = "-"
) -> list[bytes]:
    """The last entries of a public stream, oldest first."""
    entries = store.command("XREVRANGE", store.key(topic, name), "+", since, "COUNT", count)
    field = _FIELD[topic].encode()
    return [fields[field] for _, fields in reversed(entries) if field in fields]


def begin_announcing(store: Store, name: str) -> None:
    store.command("PERSIST", store.key("events", name))


def end_announcing(store: Store, name: str) -> None:
    store.command("DEL", store.key("rows", name))
    store.command("EXPIRE", store.key("events", name), EVENTS_LINGER)


def _claim(job_id: str, job: Mapping[bytes, bytes]) -> Claim:
    return Claim(
        id=job_id,
        spec=job.get(b"spec", b""),
        resume_state=job.get(b"resume_state", b""),
        state=text(job.get(b"state")),
        problem=text(job.get(b"problem")),
    )


def _safe(path: str) -> bytes:
    """A path may hold bytes that are not UTF-8."""
    return path.encode(errors="backslashreplace")
