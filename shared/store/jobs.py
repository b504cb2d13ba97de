"""Jobs as `jobs`, `status` and `submit --wait` show them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from eyestream.shared.errors import InputError
from eyestream.shared.messages import unpack_job
from eyestream.shared.packing import unpack, unpacking
from eyestream.shared.store.members import read_members
from eyestream.shared.store.shards import Store, text
from eyestream.tracks.metadata import SourceRecord

ENDED_STATES = ("finished", "failed", "cancelled")


class Figures(NamedTuple):
    """What a collector reports of a job. The rates and latencies cover the last five seconds."""

    frames: int = 0
    dropped: int = 0
    errors: int = 0
    rate: float = 0.0
    dropped_share: float = 0.0
    latency_ms: float | None = None  # Median, from frame received to row written.
    latency_p99_ms: float | None = None


class JobStatus(NamedTuple):
    """A file's job. Times are Unix seconds."""

    id: str
    name: str
    input: str
    state: str  # waiting, running, finished, failed or cancelled.
    frames: int
    expected: int | None  # By the file's header, which may be wrong.
    progress: float | None  # 0 to 1.
    seconds_left: float | None
    cause: str | None  # Why it failed, or what it waits for.
    track: str | None  # On the collector's host.
    notes: Sequence[str]
    size: int  # Bytes of its input; 0 if unknown.
    submitted: float
    started: float | None
    ended: float | None


class Found(NamedTuple):
    """A job's fields in Redis."""

    id: str
    now: int
    fields: Mapping[bytes, Any]

    def text(self, name: str) -> str:
        return text(self.fields.get(name.encode()))

    @property
    def figures(self) -> Figures | None:
        """None until a collector has reported."""
        with suppress(InputError, KeyError):
            return unpack(Figures, self.fields[b"figures"])
        return None

    @property
    def record(self) -> SourceRecord | None:
        """Of a job that a collector has closed."""
        if self.fields.get(b"record"):
            with suppress(InputError), unpacking("record", self.fields[b"record"]) as fields:
                return SourceRecord.from_fields(fields)
        return None

    def lacks(self, alive: Collection[str]) -> str | None:
        """The role without which a running job stands still."""
        fields = self.fields
        holders = [section.get(b"holder") for section in fields.get(b"sections", ())]
        holders = [fields.get(b"producer")] if fields[b"kind"] == b"camera" else holders
        if holders and not any(text(holder) in alive for holder in holders):
            return "no producer"
        return None if text(fields.get(b"collector")) in alive else "no collector"


def find(store: Store, ids: Iterable[str]) -> Iterator[Found]:
    """Those that Redis knows, in no particular order."""
    for shard, some in store.by_shard(ids):
        reply = shard.call("status.jobs", ids=some)
        for job_id, fields in zip(some, reply[b"jobs"], strict=True):
            if fields and b"spec" in fields:
                yield Found(job_id, reply[b"now"], fields)


def ids_in(store: Store, name: str, last: int = 0) -> list[str]:
    """The jobs in each shard's `queue`, `intake`, `history` or `active`; or only its `last` few."""
    found = []
    for shard in store.shards:
        key = shard.prefix + name
        found += shard.command(
            *(("SMEMBERS", key) if name == "active" else ("ZRANGE", key, -last, -1))
        )
    return [*map(text, found)]


def list_jobs(store: Store) -> list[JobStatus]:
    """Every file's job: running, then waiting, and then those that have ended, the latest first."""
    ids = {
        job_id: None
        for name in ("active", "intake", "queue", "history")
        for job_id in ids_in(store, name)
    }
    members = read_members(store).facts
    found = list(find(store, ids))
    numbers = {each.id: int(each.fields.get(b"number", 0)) for each in found}
    return sorted(
        statuses(found, members),
        key=lambda job: (
            job.state != "running",
            job.state != "waiting",
            -(job.ended or 0),
            job.submitted,
            numbers[job.id],
        ),
    )


def statuses(found: Iterable[Found], members: Sequence[Mapping[str, Any]]) -> Iterator[JobStatus]:
    """Of those that are files. `members` are the facts in their heartbeats."""
    alive = {member["name"] for member in members}
    roles = {
        "collector": any(
            each["role"] == "collector" and not each["standing_by"] for each in members
        ),
        "producer": any(each["role"] == "file producer" and each["shared"] for each in members),
    }
    absent = next((f"no {role}" for role, there in roles.items() if not there), None)
    idle = None if any(member["role"] == "worker" for member in members) else "no worker"
    for each in found:
        if each.fields[b"kind"] == b"file":
            state = text(each.fields[b"state"])
            cause = text(each.fields.get(b"problem")) or None
            if state not in ENDED_STATES:
                cause = cause or (absent if state == "waiting" else each.lacks(alive) or idle)
            with suppress(InputError):  # The collectors report it.
                yield _status(each, state, cause)


def _status(found: Found, state: str, cause: str | None) -> JobStatus:
    fields, record = found.fields, found.record
    job = unpack_job(fields[b"spec"])
    figures = (found.figures if b"figures" in fields and not record else None) or Figures()
    frames, expected = record.frames if record else figures.frames, int(fields.get(b"expected", 0))
    moving = state == "running" and not cause and figures.rate and expected
    started, ended = fields.get(b"started"), fields.get(b"ended")
    return JobStatus(
        id=found.id,
        name=record.name if record else job.name,
        input=job.origin,
        state=state,
        frames=frames,
        expected=expected or None,
        progress=1.0 if state == "finished" else min(1.0, frames / expected) if expected else None,
        seconds_left=max(0, expected - frames) / figures.rate if moving else None,
        cause=cause,
        track=text(fields.get(b"track")) or None,
        notes=record.remarks() if record else (),
        size=int(fields.get(b"size", 0)),
        submitted=int(fields[b"submitted"]) / 1000,
        started=int(started) / 1000 if started else None,
        ended=int(ended) / 1000 if ended else None,
    )
