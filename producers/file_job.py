"""Publish one recorded video as runs, and see it through to the collector's disk."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from math import inf
from pathlib import Path
from threading import Event
from time import monotonic

import av
import numpy as np
from numpy.typing import NDArray

from eyestream.producers.luma import Converter
from eyestream.producers.recording import Recording
from eyestream.producers.slots import Slots
from eyestream.shared.errors import InputError
from eyestream.shared.messages import MICROSECONDS, End, Job, Run
from eyestream.shared.store import Store, jobs
from eyestream.shared.urls import Url

log = logging.getLogger(__name__)

# Longer runs save detections; shorter ones save memory, and work lost with a worker.
RUN_FRAMES, RUN_BYTES, MIN_RUN_FRAMES = 32, 32 << 20, 4
# Frames decoded between looks at the job's state.
SIGN_OF_LIFE = 500
# Seconds without a row written after which the user is told.
STALL = 20
# Seconds between looks at Redis while waiting: soon at first, and seldom in a long wait.
FIRST_PAUSE, LAST_PAUSE = 0.002, 0.1


@dataclass(frozen=True, slots=True)
class Publishing:
    """What the file jobs of one process share."""

    store: Store
    stop: Event
    model: bytes
    budget: int
    threads: int  # For each decoder.
    slots: Slots | None


class _Rewind(Exception):
    """Redis wants frames that have been passed, or the job has ended."""


class FileJob:
    def __init__(self, job: Job, location: Path | Url, publishing: Publishing) -> None:
        self._job, self._location, self._with = job, location, publishing
        self._store = publishing.store
        self._expected = self._wanted = 0
        self._registered = False
        self._written, self._stalled_at = -1, inf

    def run(self, decoded: Callable[[], None]) -> str:
        """Returns what went wrong, if anything. Calls `decoded` when the first pass is over."""
        try:
            self._publish()
        finally:
            decoded()
        for _ in self._pauses():
            progress = self._progress()
            if progress.state != "running":
                if not self._job.private:  # `track` does it, once its collector knows too.
                    jobs.forget(self._store, self._job.id)
                return (
                    "the job was cancelled" if progress.state == "cancelled" else progress.problem
                )
            if not progress.ended:
                log.info("%s: publishing again from frame %d", self._job.name, progress.wanted)
                self._publish()
        return "stopped before the end; run the command again to go on"

    def _publish(self) -> None:
        """Decode from the start, since only that gives the same frames, and send what is wanted."""
        try:
            recording = Recording(self._location, self._with.threads)
        except InputError as error:
            self._progress()
            return jobs.publish_end(self._store, self._job, End(self._wanted, str(error)))
        with closing(recording):
            self._expected = recording.expected_frames(self._job.options)
            try:
                end = self._publish_runs(recording)
            except _Rewind:
                return None
            except InputError as error:
                end = End(self._wanted, str(error))
        return jobs.publish_end(self._store, self._job, end)

    def _publish_runs(self, recording: Recording) -> End:
        options = self._job.options
        numbered = self._window(recording)
        self._progress()
        ahead = next(numbered, None)
        skipped, first = ahead[0] if ahead else 0, 0
        converter, lead = None, None
        while ahead:
            if not (converter and converter.fits(ahead[1][1])):
                shared = self._with.slots is not None
                converter = Converter(ahead[1][1], recording.pixel_aspect, options, shared)
                lead = None
            length = RUN_BYTES // (converter.shape[0] * converter.shape[1])
            length = max(MIN_RUN_FRAMES, min(RUN_FRAMES, length))
            leads = int(lead is not None)
            wanted = first >= self._wanted
            slot, pixels = self._reserve((leads + length, *converter.shape))
            entry, times = None, list[int]()
            try:
                if lead and wanted:
                    converter.convert(lead, pixels[0])
                while ahead and len(times) < length and converter.fits(ahead[1][1]):
                    time, lead = ahead[1]
                    if wanted:
                        converter.convert(lead, pixels[leads + len(times)])
                    times.append(time)
                    ahead = next(numbered, None)
                run = Run(
                    *(self._job.model, options, first, times, converter.size, converter.shape),
                    *(slot, leads, skipped),
                )
                if wanted:
                    entry = self._send(run, pixels[: leads + len(times)])
                elif first + len(times) > self._wanted:
                    raise InputError("the file has changed since its first frames were tracked")
            finally:
                if self._with.slots and slot is not None:
                    self._with.slots.give_back(slot, entry)
            first += len(times)
        windowed = options.start or options.end
        empty = "no frame lies between the start and the end" if windowed else "it has no frames"
        return End(first, recording.problem or ("" if first else empty))

    def _window(self, recording: Recording) -> Iterator[tuple[int, tuple[int, av.VideoFrame]]]:
        """The numbered frames between the start and the end."""
        start, end = self._job.options.start, self._job.options.end
        for number, (time, frame) in enumerate(recording.frames()):
            if end is not None and time >= round(end * MICROSECONDS):
                return
            # Passing over hours of frames, a producer must still answer to `status` and `cancel`.
            due = number % SIGN_OF_LIFE == 0
            if self._with.stop.is_set() or (
                due and jobs.progress(self._store, self._job).state != "running"
            ):
                raise _Rewind
            if time >= round(start * MICROSECONDS):
                yield number, (time, frame)

    def _reserve(self, shape: tuple[int, int, int]) -> tuple[int | None, NDArray[np.uint8]]:
        slots = self._with.slots
        for _ in self._pauses():
            if slots is None:
                return None, np.empty(shape, np.uint8)
            if (slot := slots.take(self._store)) is not None:
                return slot, slots.view(slot, shape[0] * shape[1] * shape[2]).reshape(shape)
        raise _Rewind

    def _send(self, run: Run, pixels: NDArray[np.uint8]) -> bytes | None:
        """Publish the run when the budget has room for it. None if it is no longer wanted."""
        # Asking first saves sending pixels that would be refused. A slot has none to send.
        ask, full = run.slot is None, False
        for _ in self._pauses():
            if ask:
                progress = self._progress(run.pixel_bytes)
                if progress.state != "running" or progress.wanted < run.first:
                    break
                if progress.wanted > run.first:
                    return None
                if not progress.room:
                    continue
            ask = True
            try:
                entry = jobs.publish(
                    self._store, self._job, run, pixels.data.cast("B"), self._with.budget
                )
            except MemoryError as error:
                if not full:
                    log.warning("%s; waiting for workers to make room", error)
                full = True
                continue
            if entry:
                self._wanted = run.first + len(run.times)
                return entry
        raise _Rewind

    def _progress(self, size: int = 0) -> jobs.Progress:
        """Where the job stands, after registering it if Redis does not know it."""
        while True:
            if self._registered:
                progress = jobs.progress(self._store, self._job, size, self._with.budget)
                if progress.state != "missing":
                    self._wanted = progress.wanted
                    self._watch(progress.written)
                    return progress
            self._registered = jobs.register(
                self._store, self._job, self._with.model, self._expected
            )

    def _watch(self, written: int) -> None:
        if written != self._written:
            self._written, self._stalled_at = written, monotonic() + STALL
        elif monotonic() > self._stalled_at and not self._job.private:
            log.warning("%s: waiting; are `work` and `collect` running?", self._job.name)
            self._stalled_at = inf

    def _pauses(self) -> Iterator[None]:
        """Yields at once and then after ever longer pauses, until the producer is stopped."""
        pause = 0.0
        while not (self._with.stop.wait(pause) if pause else self._with.stop.is_set()):
            yield
            pause = min(max(pause * 1.5, FIRST_PAUSE), LAST_PAUSE)
