"""A service collector's share of one shard's jobs."""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from threading import Event as Flag
from threading import Lock

from eyestream.collector.collector import Collector
from eyestream.collector.folder import Folder
from eyestream.collector.held import HeldJob
from eyestream.collector.row_file import Occupied, frames_in
from eyestream.collector.source import Source
from eyestream.collector.track_file import Disturbed, event_row
from eyestream.shared.durable import WriteError
from eyestream.shared.errors import InputError
from eyestream.shared.messages import Job, unpack_job
from eyestream.shared.packing import unpacking
from eyestream.shared.store import Shard, Unreachable, members, results
from eyestream.tracks.events import EVENT, Event
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.rows import rows_of
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import TextTable

log = logging.getLogger(__name__)

# Jobs opened or handed over in one turn, which bounds the delay to those that are running.
JOBS_IN_TURN = 4
# Seconds with too many jobs before some are handed over; files that end may settle it sooner.
UNEVEN_SECONDS = 3
# Seconds between tries of a camera whose file cannot be written. Its results wait meanwhile.
RETRY_SECONDS = 10
# Lines announced at once while a long gap is filled.
ANNOUNCED_AT_ONCE = 2000


@dataclass(slots=True)
class ProcessState:
    """What the shards of one collector process share."""

    folder: str  # Its id.
    in_charge_until: float = 0.0  # Tracks are known to go to its folder until then.
    standing_by: bool = False  # They go to another.
    restarts: int = 0  # How often a shard has not known this collector.
    active: dict[Shard, int] = field(default_factory=dict)
    held: dict[Shard, int] = field(default_factory=dict)
    intake: Flag = field(default_factory=Flag)  # Jobs have been submitted, or have ended.
    handing_over: Lock = field(default_factory=Lock)


class ServiceCollector(Collector):
    def __init__(self, shard: Shard, folder: Folder, process: ProcessState) -> None:
        super().__init__(shard, folder)
        self._folder, self._process, self.folder_id = folder, process, process.folder
        self._unwritable: dict[str, float] = {}  # Cameras, and when each is tried again.
        self._uneven_since: float | None = None
        self._lines: list[tuple[results.Topic, str, str]] = []
        self._rows, self._events = TextTable("jsonl"), TextTable("jsonl", EVENT.columns)

    def _claim_jobs(self) -> bool:
        process, shard = self._process, self._shard
        if process.standing_by:
            for held in [held for held in self.held.values() if not held.finishing]:
                self._hand_over(held)
        if time.monotonic() > process.in_charge_until:
            return False
        others = [each for each in shard.store.shards if each is not shard]
        share = results.claim_share(
            shard,
            most=JOBS_IN_TURN,
            active_elsewhere=sum(process.active.get(each, 0) for each in others),
            held_elsewhere=sum(process.held.get(each, 0) for each in others),
        )
        process.active[shard], process.held[shard] = (
            share.active,
            len(self.held) + len(share.claims),
        )
        if share.intake:
            process.intake.set()
        for claim in share.claims:
            self._take(claim)
        return self._even_out(share.spare) or len(share.claims) == JOBS_IN_TURN

    def _take(self, claim: results.Claim) -> None:
        if (held := self.held.get(claim.id)) and not held.finishing:  # Redis has restarted.
            self._release(held, save=True)
        elif held:
            return
        try:
            job = unpack_job(claim.spec)._replace(id=claim.id)
        except InputError as error:
            self._shard.store.report(str(error))
            results.finish(
                self._shard, claim.id, problem=str(error), record=b"", track="", keep_from=None
            )
            return
        try:
            opened = self._open(job)
        except WriteError as error:
            self._cannot_write(job, error)
            return
        if (held := self._hold(job, opened)) and job.live:
            with self._guarding(held):
                self._catch_up(held, claim.resume_state)

    def _catch_up(self, held: HeldJob, resume_state: bytes) -> None:
        """A camera goes on after its last row, even if that is in another folder or was moved."""
        source, moved, known = held.source, False, held.source.order.next > 0
        with suppress(InputError), unpacking("collector's state", resume_state) as state:
            ours = state["folder"] == self._process.folder
            if moved := state["order"]["next"] >= source.order.next and not (ours and known):
                self._output.use_settings(source, unpack_job(state["job"]))
                source.restore(state)
        store = self._fail_fast.store
        with suppress(Unreachable):
            results.begin_announcing(store, source.name)
            if moved or (known and not self._folder.is_intact(source)):
                rows = results.announced(store, "rows", source.name, results.KEPT_ENTRIES)
                for frame in frames_in(b"\n".join(rows), "jsonl"):
                    source.replay(frame)
        self._folder.skip_removed_rows(source)
        events = source.take_events()
        self._output.write(source, [], [] if moved else events)
        held.checkpoint_now()

    def _even_out(self, spare: int) -> bool:
        """Hand some jobs over if this collector has had too many for a while."""
        if spare >= 0:
            self._uneven_since = None
            return False
        self._uneven_since = self._uneven_since or time.monotonic()
        surplus = [held for held in self.held.values() if not held.finishing][
            max(spare, -JOBS_IN_TURN) :
        ]
        if time.monotonic() < self._uneven_since + UNEVEN_SECONDS or not surplus:
            return False
        # Every shard sees the same surplus, and only one may act on it.
        if not self._process.handing_over.acquire(blocking=False):
            return False
        try:
            for held in surplus:
                self._hand_over(held)
            self._process.held[self._shard] = len(self.held)
        finally:
            self._process.handing_over.release()
        return True

    def _hand_over(self, held: HeldJob) -> None:
        with self._guarding(held):
            self._after_writing()
            self._release(held, save=True)
            results.release(self._shard, held.id)

    def _renew(self) -> members.Leases:
        leases = super()._renew()
        self._process.restarts += leases.new
        now = time.monotonic()
        self._unwritable = {job_id: at for job_id, at in self._unwritable.items() if at > now}
        # A job is Redis's to give out again once it has been dropped here, for whatever cause.
        for job_id in leases.held - self.held.keys() - self._unwritable.keys():
            results.release(self._shard, job_id)
        return leases

    def _lost(self, held: HeldJob) -> None:
        self._release(held, save=True)

    @contextmanager
    def _guarding(self, held: HeldJob) -> Iterator[None]:
        """One job's trouble with its file stops no other."""
        try:
            yield
        except (Disturbed, Occupied) as error:
            log.warning("%s", error)
            self._release(held, save=False)
        except WriteError as error:
            self._release(held, save=False)
            self._cannot_write(held.source.job, error)

    def _cannot_write(self, job: Job, error: WriteError) -> None:
        if error.whole_disk:
            raise error
        if job.live:
            self._shard.store.report(f"{job.name}: {error}")
            self._unwritable[job.id] = time.monotonic() + RETRY_SECONDS
        else:
            self._hold(job, SourceRecord(job.name, str(error), input=job.origin))

    def _on_written(self, source: Source, frames: Sequence[Frame], events: Sequence[Event]) -> None:
        if not source.job.live:
            return
        lines, name = self._lines, source.name
        lines += [
            ("rows", name, self._rows.line(row)) for frame in frames for row in rows_of(frame)
        ]
        for event in events:
            line = self._events.line(event_row(event))
            lines.append(("events", name, f'{line[:-1]},"ongoing":{json.dumps(event.ongoing)}}}'))
        if len(lines) > ANNOUNCED_AT_ONCE:
            self._after_writing()

    def _after_writing(self) -> None:
        if self._lines:
            results.announce(self._fail_fast.store, self._lines)
            self._lines = []

    def _close_job(self, job: Job, record: SourceRecord, keep_from: bytes | None) -> bool:
        closed = super()._close_job(job, record, keep_from)
        if closed and job.live:
            with suppress(Unreachable):
                results.end_announcing(self._fail_fast.store, record.name)
        return closed
