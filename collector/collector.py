"""The collector loop: claim jobs, write their results, and keep their leases."""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from eyestream.collector.destinations import Destination
from eyestream.collector.session import Session
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.messages import Job
from eyestream.shared.store import Store, Unreachable, results
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.rows import rows_of
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import TextTable

log = logging.getLogger(__name__)

# Seconds between a job's checkpoints, each of which renews its lease.
CHECKPOINT = 1.0
# Seconds between looks for new jobs, and the same when one is about to come and nothing else is.
LOOK, EAGER_LOOK = 0.05, 0.005
SERVICE_LOOK = 0.2


class Collector:
    """Collects the given jobs, in their order; without any, every job of the service."""

    def __init__(
        self,
        store: Store,
        destination: Destination,
        jobs: Sequence[Job] | None = None,
        on_frames: Callable[[Sequence[Frame]], None] | None = None,
    ) -> None:
        self.sessions: dict[str, Session] = {}
        self._store, self._destination, self._on_frames = store, destination, on_frames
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
            pause = SERVICE_LOOK if self._service else LOOK if self.sessions else EAGER_LOOK
            if not (self._service or self._files or self._cameras):
                pause = SERVICE_LOOK
            self._next_look = time.monotonic() + pause
        wait = max(0.0, self._next_look - time.monotonic())
        if not self.sessions:
            time.sleep(wait)
            return
        while (job_id := next(iter(self._due), None)) and self._due[job_id] <= time.monotonic():
            yield from self._keep(self.sessions[job_id])
        if self.sessions:
            yield from self._read(wait)

    def close(self, save: bool = False) -> None:
        """Leave unfinished jobs to the next collector, with a last checkpoint if `save`."""
        self._disk.shutdown()
        for session in list(self.sessions.values()):
            state = "missing"
            if save:
                with suppress(Unreachable):
                    state = self._hold(session)[0]
            self._drop(session).close(save and state != "taken")
            if state == "running":
                with suppress(Unreachable):
                    results.release(self._store, session.job)

    def _look(self) -> Iterator[tuple[Job, SourceRecord]]:
        if self._service:
            for packed in results.unclaimed(self._store):
                if (job := self._readable(packed)) and not job.private:
                    yield from self._claim(job) or ()
        for job in list(self._cameras):
            if (ended := self._claim(job)) is not None:
                self._cameras.remove(job)
                yield from ended
        while self._files and not (self._destination.one_at_a_time and self._has_file()):
            if (ended := self._claim(self._files[0])) is None:
                break
            self._files.popleft()
            yield from ended

    def _has_file(self) -> bool:
        return any(not session.job.live for session in self.sessions.values())

    def _readable(self, packed: bytes) -> Job | None:
        try:
            return Job.unpack(packed)
        except InputError as error:
            if packed not in self._unreadable:
                self._unreadable.add(packed)
                self._store.report(str(error))
            return None

    def _claim(self, job: Job) -> list[tuple[Job, SourceRecord]] | None:
        """None if the job cannot be had. It is in the list if it ended at once."""
        if job.id in self.sessions or not (claimed := results.claim(self._store, job)):
            return None
        try:
            opened = self._destination.open(job)
        except (InputError, UsageError) as error:
            opened = SourceRecord(job.name, str(error))
        if isinstance(opened, SourceRecord):
            results.finish(self._store, job, opened.problem)
            return [(job, opened)]
        self.sessions[job.id] = session = Session(self._store, job, opened, *claimed)
        self._hold(session)
        self._due[job.id] = time.monotonic() + CHECKPOINT
        return []

    def _read(self, wait: float) -> Iterator[tuple[Job, SourceRecord]]:
        cursors = {job_id: session.cursor for job_id, session in self.sessions.items()}
        announced, complete = [], []
        for job_id, entries in results.read(self._store, cursors, wait):
            session = self.sessions[job_id]
            for frames in session.take(entries):
                if self._on_frames:
                    self._on_frames(frames)
                if self._service and session.job.live:
                    lines = [self._json.line(row) for frame in frames for row in rows_of(frame)]
                    announced.append((session.job, lines))
                if len(announced) > len(cursors):  # A long gap is being filled.
                    results.announce(self._store, announced)
                    announced = []
            if session.transcript.complete:
                complete.append(session)
        if announced:
            results.announce(self._store, announced)
        for session in complete:
            yield from self._keep(session)

    def _keep(self, session: Session) -> Iterator[tuple[Job, SourceRecord]]:
        """Renew the job's lease, and then checkpoint it, finish it or let it go."""
        job = session.job
        state, problem = self._hold(session)
        if state == "missing" and job.private:
            # Redis has restarted, and nobody else could go on where these rows stop.
            results.claim(self._store, job)
            state = "running"
        if state == "running" and session.transcript.complete:
            summary = self._drop(session).finish()
            results.finish(self._store, job, summary.problem)
            yield job, summary
        elif state == "running":
            session.checkpoint(self._disk)
            del self._due[job.id]
            self._due[job.id] = time.monotonic() + CHECKPOINT
        else:
            self._drop(session).close(save=state == "missing")
            if state in ("cancelled", "failed"):
                yield job, SourceRecord(job.name, problem or "the job was cancelled")

    def _hold(self, session: Session) -> tuple[str, str]:
        return results.hold(self._store, session.job, session.transcript.order.next, session.cursor)

    def _drop(self, session: Session) -> Session:
        self._next_look = 0.0
        self._due.pop(session.job.id, None)
        return self.sessions.pop(session.job.id)
