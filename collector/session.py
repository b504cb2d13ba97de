"""One job in a collector's hands."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, Future

import msgpack

from eyestream.collector.destinations import Sink
from eyestream.collector.order import Outage
from eyestream.collector.transcript import Transcript
from eyestream.shared.errors import InputError
from eyestream.shared.messages import Job, pack, unpacking
from eyestream.shared.store import Store, results
from eyestream.shared.store.status import Figures
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.schema import Frame

# Frames written at once, which bounds memory when a long gap is filled.
BATCH = 2048
# Rate and latency cover about this many checkpoints and frames.
RATE_SAMPLES, LATENCY_SAMPLES = 5, 300


class Session:
    def __init__(self, store: Store, job: Job, sink: Sink, stitch: bytes, expected: int) -> None:
        self.job, self.expected = job, expected
        self.cursor = b"0-0"
        self._store, self._sink = store, sink
        state, used = sink.state or (None, ())
        self.transcript = Transcript(job, sink.name, state)
        if stitch:  # A camera keeps its count when another folder has had it since.
            with unpacking("collector's state", stitch) as (elsewhere,):
                moved = Transcript(job, sink.name, elsewhere)
            self.transcript = max(self.transcript, moved, key=lambda one: one.order.next)
        self._written = set(used)  # On disk, but perhaps never acknowledged.
        self._used: list[bytes] = list(used)
        self._commit: Future[None] | None = None
        self._latencies: deque[float] = deque(maxlen=LATENCY_SAMPLES)
        self._samples: deque[tuple[float, int]] = deque(maxlen=RATE_SAMPLES)

    def take(self, entries: Sequence[tuple[bytes, list[bytes]]]) -> Iterator[list[Frame]]:
        """Write what these results make due, and yield each batch once it is written."""
        frames: list[Frame] = []
        for entry, fields in entries:
            self.cursor = entry
            if entry in self._written:
                continue
            try:
                message = results.message(fields)
            except InputError as error:
                self._store.report(f"{self.job.name}: {error}")
                self._used.append(entry)
                continue
            for item in self.transcript.add(entry, message, self._used):
                if isinstance(item, Outage):
                    self._sink.note_outage(item)
                    continue
                frames.append(item)
                if len(frames) >= BATCH:
                    yield self._write(frames)
                    frames = []
        if frames:
            yield self._write(frames)

    def checkpoint(self, disk: Executor) -> None:
        """Make the rows safe and then acknowledge them, without holding up other rows."""
        if self._commit and not self._commit.done():
            return
        self._await_commit()
        state, used, self._used = self.transcript.state(), self._used, []
        commit = self._sink.checkpoint((state, used), self.transcript.summary())
        stitch = pack(state) if self.job.live else b""
        report = (self.transcript.order.next, msgpack.packb(self._figures()), stitch, used)

        def commit_and_acknowledge() -> None:
            if used:
                commit()
            results.acknowledge(self._store, self.job, *report)

        self._commit = disk.submit(commit_and_acknowledge)

    def finish(self) -> SourceRecord:
        self._await_commit()
        summary = self.transcript.summary()
        self._sink.finish((self.transcript.state(), self._used), summary)
        return summary

    def close(self, save: bool) -> None:
        """Let the job go. Only its rightful holder may `save` a last checkpoint."""
        try:
            if self._commit:
                self._commit.exception()
            if save:
                state = (self.transcript.state(), self._used)
                self._sink.checkpoint(state, self.transcript.summary())()
        finally:
            self._sink.close()

    def _await_commit(self) -> None:
        if self._commit:
            self._commit.result()

    def _write(self, frames: list[Frame]) -> list[Frame]:
        self._sink.write(frames)
        if self.job.live:
            now = time.time()
            self._latencies.extend(
                now - frame.wall_time
                for frame in frames
                if frame.wall_time and frame.status != "dropped"
            )
        return frames

    def _figures(self) -> Figures:
        counts = self.transcript.counts
        now, analysed = time.monotonic(), counts.total() - counts["dropped"]
        self._samples.append((now, analysed))
        then, before = self._samples[0]
        rate = (analysed - before) / (now - then) if now > then else 0.0
        ranked = sorted(self._latencies) if rate else []
        latencies = [1000 * ranked[int(len(ranked) * share)] for share in (0.5, 0.99) if ranked]
        return Figures(counts["dropped"], counts["error"], rate, *latencies)
