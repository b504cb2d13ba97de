"""The collector's loop for one shard: keep leases, read results, write them, and end jobs."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import NamedTuple

from eyestream.collector.held import HeldJob
from eyestream.collector.outputs import Output
from eyestream.collector.source import Source
from eyestream.shared import health
from eyestream.shared.errors import InputError, UsageError
from eyestream.shared.messages import End, Job
from eyestream.shared.packing import pack
from eyestream.shared.store import Shard, Unreachable, files, members, results
from eyestream.tracks.events import Event
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.schema import Frame

# Nothing is written this many seconds after the last renewal, since a lease may then have ended.
LEASE_TRUSTED = 2.0
CANCELLED = "the job was cancelled"


class Ended(NamedTuple):
    job: Job
    record: SourceRecord
    before: SourceRecord  # What an earlier run had written of it.


class Collector:
    """What `track`'s collector and the service's have in common. They differ in how jobs come."""

    private, folder_id = False, ""

    def __init__(self, shard: Shard, output: Output) -> None:
        self.held: dict[str, HeldJob] = {}
        self._shard, self._output = shard, output
        self._fail_fast = shard.store.with_stop(None).shards[shard.store.shards.index(shard)]
        self._renewed = -LEASE_TRUSTED
        self._unread: set[str] = set()  # Jobs that may have results.
        self._busy: set[str] = set()  # Files with frames to write, and jobs that are ending.
        self._ended: deque[Ended] = deque()
        self._look_for_jobs = True
        self._outages = 0
        self._checkpoints, self._finishes = ThreadPoolExecutor(2), ThreadPoolExecutor(2)

    def poll(self) -> Iterator[Ended]:
        """Do what there is to do, waiting briefly if nothing. Yields the jobs that end."""
        health.beat()
        if time.monotonic() >= self._renewed + members.HEARTBEAT:
            self._renew()
        if self._look_for_jobs:
            self._look_for_jobs = self._claim_jobs()
        idle = not (
            self._unread
            or self._ended
            or self._look_for_jobs
            or any(not self.held[each].finishing for each in self._busy)
        )
        wait = self._renewed + members.HEARTBEAT - time.monotonic() if idle else 0
        self._unread.update(results.ready(self._shard, wait))
        if "" in self._unread:
            self._look_for_jobs = True
        self._read()
        for held in [self.held[job_id] for job_id in self._busy]:
            with self._guarding(held):
                self._advance(held)
        self._after_writing()
        while self._ended:
            yield self._ended.popleft()

    def close(self, save: bool = False) -> None:
        """Leave unfinished jobs to the next collector, with a last checkpoint if `save`."""
        self._checkpoints.shutdown(cancel_futures=True)
        self._finishes.shutdown()
        for held in list(self.held.values()):
            with suppress(Unreachable):
                if held.finishing:
                    self._advance(held)
                else:
                    self._release(held, save)

    def _claim_jobs(self) -> bool:
        """Returns whether there may be more to claim at once."""
        raise NotImplementedError

    def _lost(self, held: HeldJob) -> None:
        """Redis has restarted, or has given the job to another collector."""
        raise NotImplementedError

    def _on_written(self, source: Source, frames: Sequence[Frame], events: Sequence[Event]) -> None:
        raise NotImplementedError

    def _after_writing(self) -> None:
        pass

    @contextmanager
    def _guarding(self, held: HeldJob) -> Iterator[None]:
        """Around whatever touches a job's files."""
        yield

    def _hold(self, job: Job, opened: Source | SourceRecord) -> HeldJob | None:
        if isinstance(opened, SourceRecord):
            self._close_job(job, opened, None)
            self._ended.append(Ended(job, opened, before=opened))
            return None
        self.held[job.id] = held = HeldJob(
            self._shard, self._output, opened, self._on_written, self.folder_id
        )
        self._tell_opened(held)
        return held

    def _open(self, job: Job) -> Source | SourceRecord:
        try:
            return self._output.open(job)
        except (InputError, UsageError) as error:
            return SourceRecord(job.name, str(error), input=job.origin)

    def _tell_opened(self, held: HeldJob) -> None:
        results.opened(self._shard, held.id, self._track(held.source.name), held.source.order.next)
        self._unread.add(held.id)

    def _renew(self) -> members.Leases:
        began = time.monotonic()
        leases = members.renew(self._shard, private=self.private)
        # If the call waited out an outage, the next poll renews again.
        self._renewed, self._look_for_jobs = began, True
        lost = [
            held for held in self.held.values() if held.id not in leases.held and not held.finishing
        ]
        for held, state in zip(
            lost, results.states(self._shard, [each.id for each in lost]), strict=True
        ):
            with self._guarding(held):
                if state in ("cancelled", "failed"):
                    self._abandon(held, results.problem_of(self._shard, held.id) or CANCELLED)
                else:
                    self._lost(held)
        reports = []
        for held in [held for held in self.held.values() if not held.finishing]:
            with self._guarding(held):
                if report := held.report(self._checkpoints):
                    reports.append(report)
        for job_id, frames in results.report(self._shard, reports).items():
            self.held[job_id].expected = frames
        # A notice of results is lost with the reply that holds it.
        if self._shard.store.client.outages != self._outages:
            self._outages = self._shard.store.client.outages
            self._unread |= self.held.keys()
        return leases

    def _read(self) -> None:
        wanted = [self.held[each] for each in self._unread if each in self.held]
        cursors = {held.id: held.cursor for held in wanted if not held.finishing}
        self._unread = set()
        found = results.read(self._shard, cursors) if cursors else []
        for job_id, entries in found:
            if time.monotonic() > self._renewed + LEASE_TRUSTED:  # It may have been frozen.
                self._renew()
            if not (held := self.held.get(job_id)) or held.cursor != cursors[job_id]:
                continue
            with self._guarding(held):
                held.take(entries)
                if len(entries) == results.RESULTS_PAGE:
                    self._unread.add(job_id)
                if held.source.end or not held.source.job.live:
                    self._busy.add(job_id)

    def _advance(self, held: HeldJob) -> None:
        """Write a file's frames, and finish a job that has had its last."""
        source = held.source
        if held.finishing:
            if held.finishing.done():
                held.finishing.result()
                self._forget(held)
                if self._close_job(source.job, source.record(), results.following(held.cursor)):
                    self._ended.append(Ended(source.job, source.record(), held.before))
            return
        if not source.job.live:
            held.write_due()
        if source.end and not (source.job.live and held.id in self._unread):
            source.finish(may_go_on=source.job.live)
            held.write([])
            held.finishing = self._finishes.submit(self._output.finish(source))
            held.finishing.add_done_callback(lambda _: results.wake(self._fail_fast))
        elif not (held.has_due or source.end):
            self._busy.discard(held.id)

    def _close_job(self, job: Job, record: SourceRecord, keep_from: bytes | None) -> bool:
        return results.finish(
            self._shard,
            job.id,
            problem=record.problem,
            record=pack(asdict(record)),
            track=self._track(record.name) if record.frames else "",
            keep_from=keep_from,
        )

    def _abandon(self, held: HeldJob, problem: str) -> None:
        source = held.source
        source.end = End(problem=problem)
        source.finish(may_go_on=False)
        self._output.abandon(source, problem)
        self._forget(held)
        self._ended.append(Ended(source.job, source.record(), held.before))

    def _release(self, held: HeldJob, save: bool) -> None:
        self._forget(held)
        self._output.release(held.source, save)

    def _forget(self, held: HeldJob) -> None:
        self.held.pop(held.id, None)
        self._busy.discard(held.id)
        self._look_for_jobs = True

    def _track(self, name: str) -> str:
        path = self._output.path(name)
        return str(path.absolute()) if path else ""


class TrackCollector(Collector):
    """Collects the jobs of one `track`, which are all in one shard, and its files in their order.

    It has `files_at_once` open if the output allows, and gives `on_events` each source's events.
    """

    private = True

    def __init__(
        self,
        shard: Shard,
        output: Output,
        jobs: Sequence[Job],
        files_at_once: int,
        on_events: Callable[[Source, Sequence[Event]], None] | None = None,
    ) -> None:
        super().__init__(shard, output)
        self._pending = deque(sorted(jobs, key=lambda job: not job.live))
        self._files_at_once = 1 if output.in_order else files_at_once
        self._on_events = on_events
        self._finished: deque[str] = deque(maxlen=4 * files_at_once)

    def _claim_jobs(self) -> bool:
        while self._pending:
            open_files = sum(not held.source.job.live for held in self.held.values())
            if open_files >= self._files_at_once:
                break
            claim = results.claim(self._shard, job := self._pending.popleft())
            if (held := self._hold(job, self._open(job))) and not claim.spec:
                self._abandon(held, claim.problem or CANCELLED)
            elif held and job.live and held.before.frames:
                held.write([])  # The events of rows that were found after the checkpoint.
                held.checkpoint_now()
        return False

    def _lost(self, held: HeldJob) -> None:
        # Nobody else could go on where these rows stop.
        results.claim(self._shard, held.source.job)
        held.read_again()
        self._tell_opened(held)

    def _renew(self) -> members.Leases:
        leases = super()._renew()
        if self._shard.store.client.outages:  # A producer starts again what Redis has forgotten.
            for job_id, state in zip(
                self._finished, results.states(self._shard, [*self._finished]), strict=True
            ):
                if state == "running":
                    files.cancel(self._shard.store, job_id)
        return leases

    def _close_job(self, job: Job, record: SourceRecord, keep_from: bytes | None) -> bool:
        self._finished.append(job.id)
        super()._close_job(job, record, None)
        return True

    def _on_written(self, source: Source, frames: Sequence[Frame], events: Sequence[Event]) -> None:
        if self._on_events and events:
            self._on_events(source, events)
