"""The collector loop: claim jobs, write their results, and keep their leases."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, islice
from typing import Any

from eyestream.collector.figures import Meter
from eyestream.collector.order import Outage
from eyestream.collector.outputs import Output
from eyestream.collector.source import Source
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.messages import Job
from eyestream.shared.packing import pack, unpack, unpacking
from eyestream.shared.store import Store, Unreachable, results
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.rows import rows_of
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import TextTable

# Frames written at once, which bounds memory when a long gap is filled.
BATCH = 2048
# Seconds between a job's checkpoints, each of which renews its lease.
CHECKPOINT = 1.0
# Seconds between looks for new jobs, and the same when one is about to come and nothing else is.
LOOK, EAGER_LOOK = 0.05, 0.005
SERVICE_LOOK = 0.2


@dataclass(slots=True)
class Held:
    """A job in this collector's hands."""

    source: Source
    expected: int
    written: set[bytes]  # Results that are on disk, though Redis may still have them.
    cursor: bytes = b"0-0"
    meter: Meter = field(default_factory=Meter)
    commit: "Future[None] | None" = None


class Collector:
    """Collects the given jobs, in their order; without any, every job of the service."""

    def __init__(
        self,
        store: Store,
        output: Output,
        jobs: Sequence[Job] | None = None,
        on_events: Callable[[Source], None] | None = None,
    ) -> None:
        self.held: dict[str, Held] = {}
        self._store, self._output, self._on_events = store, output, on_events
        self._service = jobs is None
        self._files = deque(job for job in jobs or () if not job.live)
        self._cameras = [job for job in jobs or () if job.live]
        self._due: dict[str, float] = {}
        self._next_look = 0.0
        self._unreadable: set[bytes] = set()
        self._disk = ThreadPoolExecutor(1)
        self._json = TextTable("jsonl")

    def poll(self) -> Iterator[tuple[Job, SourceRecord]]:
        """Do what there is to do, waiting briefly if nothing. Yields the jobs that end."""
        if time.monotonic() >= self._next_look:
            yield from self._look()
            pause = SERVICE_LOOK if self._service else LOOK if self.held else EAGER_LOOK
            if not (self._service or self._files or self._cameras):
                pause = SERVICE_LOOK
            self._next_look = time.monotonic() + pause
        wait = max(0.0, self._next_look - time.monotonic())
        if not self.held:
            time.sleep(wait)
            return
        while (job_id := next(iter(self._due), None)) and self._due[job_id] <= time.monotonic():
            yield from self._keep(self.held[job_id])
        if self.held:
            yield from self._read(wait)

    def close(self, save: bool = False) -> None:
        """Leave unfinished jobs to the next collector, with a last checkpoint if `save`."""
        self._disk.shutdown()
        for held in list(self.held.values()):
            state = "missing"
            if save:
                with suppress(Unreachable):
                    state = self._hold(held)[0]
            self._release(held, save and state != "taken")
            if state == "running":
                with suppress(Unreachable):
                    results.release(self._store, held.source.job)

    def _look(self) -> Iterator[tuple[Job, SourceRecord]]:
        if self._service:
            for packed in results.unclaimed(self._store):
                if (job := self._readable(packed)) and not job.private:
                    yield from self._claim(job) or ()
        for job in list(self._cameras):
            if (ended := self._claim(job)) is not None:
                self._cameras.remove(job)
                yield from ended
        while self._files and not (self._output.in_order and self._has_file()):
            if (ended := self._claim(self._files[0])) is None:
                break
            self._files.popleft()
            yield from ended

    def _has_file(self) -> bool:
        return any(not held.source.job.live for held in self.held.values())

    def _readable(self, packed: bytes) -> Job | None:
        try:
            return unpack(Job, packed)
        except InputError as error:
            if packed not in self._unreadable:
                self._unreadable.add(packed)
                self._store.report(str(error))
            return None

    def _claim(self, job: Job) -> list[tuple[Job, SourceRecord]] | None:
        """None if the job cannot be had. It is in the list if it ended at once."""
        if job.id in self.held or not (claimed := results.claim(self._store, job)):
            return None
        resume_state, expected = claimed
        try:
            opened = self._output.open(job)
        except (InputError, UsageError) as error:
            opened = SourceRecord(job.name, str(error))
        if isinstance(opened, SourceRecord):
            results.finish(self._store, job, opened.problem)
            return [(job, opened)]
        name, state = opened
        source = Source(job, name, state, bool(self._on_events))
        if resume_state:  # A camera keeps its count when another folder has had it since.
            with unpacking("collector's state", resume_state) as elsewhere:
                moved = Source(job, name, elsewhere)
            source = max(source, moved, key=lambda one: one.order.next)
        self.held[job.id] = held = Held(source, expected, set(source.used))
        self._hold(held)
        self._due[job.id] = time.monotonic() + CHECKPOINT
        return []

    def _read(self, wait: float) -> Iterator[tuple[Job, SourceRecord]]:
        cursors = {job_id: held.cursor for job_id, held in self.held.items()}
        announced = []
        for job_id, entries in results.read(self._store, cursors, wait):
            held = self.held[job_id]
            for frames in self._write(held, entries):
                if self._service and held.source.job.live:
                    lines = [self._json.line(row) for frame in frames for row in rows_of(frame)]
                    announced.append((held.source.job, lines))
                if len(announced) > len(cursors):  # A long gap is being filled.
                    results.announce(self._store, announced)
                    announced = []
        if announced:
            results.announce(self._store, announced)
        for held in [held for held in self.held.values() if held.source.complete]:
            yield from self._keep(held)

    def _write(self, held: Held, entries: results.Entries) -> Iterator[list[Frame]]:
        """Write what these results make due, and yield each batch once it is written."""
        source = held.source
        for kind, items in groupby(self._due_from(held, entries), type):
            while batch := list(islice(items, BATCH)):
                if kind is Outage:
                    self._output.note_outages(source, batch)
                    continue
                self._output.write(source, batch)
                self._hand_on_events(source)
                held.meter.note_written(batch)
                yield batch

    def _due_from(self, held: Held, entries: results.Entries) -> Iterator[Any]:
        for held.cursor, fields in entries:
            try:
                if held.cursor not in held.written:
                    yield from held.source.add(held.cursor, results.message(fields))
            except InputError as error:
                self._store.report(f"{held.source.name}: {error}")
                held.source.used.append(held.cursor)

    def _hand_on_events(self, source: Source) -> None:
        if self._on_events and source.chain.events:
            self._on_events(source)
            source.chain.events = []

    def _keep(self, held: Held) -> Iterator[tuple[Job, SourceRecord]]:
        """Renew the job's lease, and then checkpoint it, finish it or let it go."""
        source, job = held.source, held.source.job
        state, problem = self._hold(held)
        if state == "missing" and job.private:
            # Redis has restarted, and nobody else could go on where these rows stop.
            results.claim(self._store, job)
            state = "running"
        if state == "running" and source.complete:
            self._drop(held)
            source.ended = True
            source.chain.interrupt()
            self._hand_on_events(source)
            self._output.finish(source)
            results.finish(self._store, job, source.record().problem)
            yield job, source.record()
        elif state == "running":
            if not held.commit or held.commit.done():
                self._checkpoint(held)
            del self._due[job.id]
            self._due[job.id] = time.monotonic() + CHECKPOINT
        else:
            self._release(held, save=state == "missing")
            if state in ("cancelled", "failed"):
                yield job, SourceRecord(job.name, problem or "the job was cancelled")

    def _checkpoint(self, held: Held) -> None:
        """Make the rows safe and then acknowledge them, without holding up other rows."""
        if held.commit:
            held.commit.result()
        source, commit = held.source, self._output.checkpoint(held.source)
        used, source.used = source.used, []
        resume_state = pack(source.state()) if source.job.live else b""
        written, figures = source.order.next, pack(held.meter.figures(source.counts))

        def commit_and_acknowledge() -> None:
            if used:
                commit()
            results.acknowledge(self._store, source.job, written, figures, resume_state, used)

        held.commit = self._disk.submit(commit_and_acknowledge)

    def _hold(self, held: Held) -> tuple[str, str]:
        return results.hold(self._store, held.source.job, held.source.order.next, held.cursor)

    def _release(self, held: Held, save: bool) -> None:
        """Let the job go. Only its rightful holder may `save` a last checkpoint."""
        try:
            self._drop(held)
            if save:
                self._output.checkpoint(held.source)()
        finally:
            self._output.release(held.source)

    def _drop(self, held: Held) -> None:
        self._next_look = 0.0
        del self._due[held.source.job.id], self.held[held.source.job.id]
        if held.commit:
            with suppress(Unreachable):
                held.commit.result()
