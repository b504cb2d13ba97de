"""One job in a collector's hands: from its results to its rows, and what Redis is told of it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, Future
from itertools import islice
from typing import Any

from eyestream.collector.figures import Meter
from eyestream.collector.order import CameraOrder, FileOrder, SeamMismatch
from eyestream.collector.outputs import Output
from eyestream.collector.row_file import Occupied
from eyestream.collector.source import Source
from eyestream.shared import health
from eyestream.shared.errors import InputError
from eyestream.shared.messages import End, unpack_capture, unpack_job, unpack_run
from eyestream.shared.packing import pack, unpack
from eyestream.shared.store import Shard, results
from eyestream.tracks.events import Event
from eyestream.tracks.schema import Frame

# Frames written at once, which bounds memory when a long gap is filled.
BATCH = 2048
# Runs of one file written in a turn, which bounds the delay that it can cause a camera.
RUNS_IN_TURN = 2
# Seconds between reports, and between a file's checkpoints. A camera's rows after its checkpoint
# are kept, so it needs fewer.
REPORT, CAMERA_CHECKPOINT = 1.0, 5.0
CHANGED = "the file has changed since its first frames were tracked"

OnWritten = Callable[[Source, Sequence[Frame], Sequence[Event]], None]


class HeldJob:
    def __init__(
        self, shard: Shard, output: Output, source: Source, on_written: OnWritten, folder_id: str
    ) -> None:
        self.source, self.id = source, source.job.id
        self.before = source.record()  # As it was found.
        self.expected = 0  # A file's frames, by its header.
        self.finishing: Future[None] | None = None
        self._shard, self._output, self._on_written = shard, output, on_written
        self._folder_id = folder_id
        self._meter, self._figures = Meter(), b""
        self._safe_frames = source.order.next
        self._commit: tuple[Future[None], dict[str, Any]] | None = None
        self._report_at, self._checkpoint_at = 0.0, time.monotonic() + REPORT
        self.read_again()

    def read_again(self) -> None:
        """Redis may have other results than those read so far."""
        self.cursor = self._checkpointed = b"0-0"
        self._end_entry, self._figures, self._commit = b"", b"", None
        if isinstance(self.source.order, FileOrder):
            self.source.order.begin(b"")

    @property
    def has_due(self) -> bool:
        """Whether there are frames to write without reading any more."""
        return isinstance(self.source.order, FileOrder) and self.source.order.has_due

    def take(self, entries: results.Entries) -> None:
        """Write a camera's results, and put a file's in order."""
        for entry, fields in entries:
            try:
                if self.source.job.live:
                    self._take_capture(entry, fields)
                else:
                    self._take_run(entry, fields)
            except InputError as error:
                if isinstance(error, Occupied):
                    raise
                self._shard.store.report(f"{self.source.name}: {error}")
            self.cursor = entry

    def write_due(self) -> None:
        """Write some of a file's runs that are due, and notice its end."""
        source, order = self.source, self.source.order
        assert isinstance(order, FileOrder)
        try:
            for _ in range(RUNS_IN_TURN):
                if order.has_due:
                    self.write(source.next_run())
            if order.is_complete():
                source.end = order.end
        except SeamMismatch:
            if not results.decode_plainly(self._shard, self.id, order.generation, order.next):
                source.end = End(problem=CHANGED)

    def write(self, frames: Sequence[Frame]) -> None:
        events = self.source.take_events()
        self._output.write(self.source, frames, events)
        if self.source.job.live:
            self._meter.note_written(frames)
        self._on_written(self.source, frames, events)

    def checkpoint_now(self) -> None:
        self._output.checkpoint(self.source)()
        self._commit = None
        results.report(self._shard, [{"id": self.id} | self._acknowledgement()])

    def report(self, disk: Executor) -> dict[str, Any] | None:
        """What Redis should hear now. Checkpoints begin here, and are acknowledged once safe."""
        source, now, report = self.source, time.monotonic(), {}
        if self._commit and self._commit[0].done():
            self._commit[0].result()
            report, self._commit = self._commit[1], None
            self._safe_frames = report["written"]
        if now >= self._report_at:
            self._report_at = now + 0.9 * REPORT
            if source.job.live:
                self._output.rotate_if_due(source)
            elif not self.has_due:
                report |= {"needs": source.order.next, "cursor": self.cursor}
            frames = source.order.next if source.job.live else self._safe_frames
            if (figures := pack(self._meter.figures(source, frames))) != self._figures:
                report["figures"] = self._figures = figures
        news = self.cursor != self._checkpointed or source.order.next != self._safe_frames
        if now >= self._checkpoint_at and news and not self._commit:
            self._checkpoint_at = now + 0.9 * (CAMERA_CHECKPOINT if source.job.live else REPORT)
            self._commit = disk.submit(self._output.checkpoint(source)), self._acknowledgement()
        return {"id": self.id} | report if report else None

    def _acknowledgement(self) -> dict[str, Any]:
        source, self._checkpointed = self.source, self.cursor
        needed = source.order.unwritten() if isinstance(source.order, FileOrder) else []
        needed += [self._end_entry] if source.end and self._end_entry else []
        return {
            "written": source.order.next,
            "keep_from": results.earliest([results.following(self.cursor), *needed]),
            "resume_state": pack(source.state() | {"folder": self._folder_id})
            if source.job.live
            else b"",
        }

    def _take_run(self, entry: bytes, fields: Mapping[bytes, bytes]) -> None:
        order = self.source.order
        assert isinstance(order, FileOrder)
        if b"end" in fields:
            end = unpack(End, fields[b"end"])
            order.begin(fields.get(b"generation", b""))
            order.add_end(entry, end)
        else:
            run = unpack_run(fields.get(b"run", b""))
            order.begin(fields.get(b"generation", b""))
            order.add(entry, run, fields.get(b"outcome", b""))

    def _take_capture(self, entry: bytes, fields: Mapping[bytes, bytes]) -> None:
        source, order = self.source, self.source.order
        assert isinstance(order, CameraOrder)
        if b"end" in fields:
            source.end, self._end_entry = unpack(End, fields[b"end"]), entry
            return
        capture = unpack_capture(fields.get(b"capture", b""))
        if order.is_new(capture):
            self._output.use_settings(source, job := unpack_job(capture.job))
            source.reconnect(job)
            if outage := order.join(capture):
                self._output.note_outage(source, outage)
            # So the rows after any checkpoint are of the connection that it knows.
            self.checkpoint_now()
        frames: Iterator[Frame] = source.captured(capture, fields.get(b"outcome", b""))
        while batch := list(islice(frames, BATCH)):
            health.beat()
            self.write(batch)
