"""Publish one recorded video as runs, and see it through to the collector's disk."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import dataclass
from math import inf
from pathlib import Path
from threading import Event
from time import monotonic

from eyestream.producers.decode.recording import Decoded, Recording
from eyestream.producers.files.runs import cut_runs
from eyestream.producers.files.sections import SeamMismatch, Sections, worth_splitting
from eyestream.shared.errors import InputError
from eyestream.shared.messages import MICROSECONDS, End, Job, Run
from eyestream.shared.store import Store, jobs
from eyestream.shared.transport import Place, Slots, place_at
from eyestream.shared.urls import Url

log = logging.getLogger(__name__)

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
        self._registered, self._may_split = False, True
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
            recording = Recording(self._location, self._job.options, self._with.threads)
        except InputError as error:
            self._progress()
            return jobs.publish_end(self._store, self._job, End(self._wanted, str(error)))
        with closing(recording):
            self._expected = recording.expected_frames()
            try:
                end = self._publish_runs(recording)
            except _Rewind:
                return None
            except InputError as error:
                end = End(self._wanted, str(error))
        return jobs.publish_end(self._store, self._job, end)

    def _publish_runs(self, recording: Recording) -> End:
        options, count = self._job.options, 0
        self._progress()
        windowed = options.start or options.end
        if not (windowed or self._wanted) and (count := self._publish_sections(recording)):
            return End(count)
        frames, shared = self._window(recording), self._with.slots is not None
        aspect = recording.pixel_aspect
        with closing(cut_runs(frames, self._job, aspect, shared, self._reserve_wanted)) as runs:
            for run, place in runs:
                count = run.first + len(run.times)
                if place.pixels is not None:
                    self._send(run, place)
                elif count > self._wanted:
                    raise InputError("the file has changed since its first frames were tracked")
        empty = "no frame lies between the start and the end" if windowed else "it has no frames"
        return End(count, recording.problem or ("" if count else empty))

    def _publish_sections(self, recording: Recording) -> int:
        """Publish a whole file from several points at once. Returns its frames, or 0 if it cannot.

        Only for a private Redis, which cannot lose runs and ask for them again meanwhile.
        """
        path, threads = self._location, self._with.threads
        if not (self._with.slots and threads > 1 and isinstance(path, Path) and self._may_split):
            return 0
        self._may_split, index = False, recording.index()
        if not worth_splitting(*index):
            return 0
        try:
            sections = Sections(self._job, path, *index, threads, self._reserve, self._send_ahead)
            count = sections.publish()
        except (SeamMismatch, InputError):
            jobs.retract(self._store, self._job)
            self._progress()
            return 0
        jobs.confirm(self._store, self._job, count)
        return count

    def _window(self, recording: Recording) -> Iterator[Decoded]:
        """The frames between the start and the end."""
        start, end = self._job.options.start, self._job.options.end
        for decoded in recording.frames():
            if end is not None and decoded.time >= round(end * MICROSECONDS):
                return
            # Passing over hours of frames, a producer must still answer to `status` and `cancel`.
            due = decoded.number % SIGN_OF_LIFE == 0
            if self._with.stop.is_set() or (due and not self._running()):
                raise _Rewind
            if decoded.time >= round(start * MICROSECONDS):
                yield decoded

    def _running(self) -> bool:
        return jobs.progress(self._store, self._job).state == "running"

    def _reserve_wanted(
        self, first: int, shape: tuple[int, int, int]
    ) -> AbstractContextManager[Place]:
        return self._reserve(first, shape) if first >= self._wanted else nullcontext(Place(None))

    @contextmanager
    def _reserve(self, first: int, shape: tuple[int, int, int]) -> Iterator[Place]:
        slots = self._with.slots
        if slots is None:
            yield place_at(None, None, shape)
            return
        tries = (slots.take(self._store) for _ in self._pauses())
        if (slot := next((slot for slot in tries if slot is not None), None)) is None:
            raise _Rewind
        place = place_at(slots.memory, slot, shape)
        try:
            yield place
        finally:
            slots.give_back(slot, place.entry)

    def _send(self, run: Run, place: Place) -> None:
        """Publish the run when the budget has room for it, if it is still wanted then."""
        assert place.pixels is not None
        pixels, full = place.pixels.data.cast("B"), False
        for tries, _ in enumerate(self._pauses()):
            # Asking first saves sending pixels that would be refused. A slot has none to send.
            if tries or run.slot is None:
                progress = self._progress(run.pixel_bytes)
                if progress.state != "running" or progress.wanted < run.first:
                    break
                if progress.wanted > run.first:
                    return
                if not progress.room:
                    continue
            try:
                place.entry = jobs.publish(self._store, self._job, run, pixels, self._with.budget)
            except MemoryError as error:
                if not full:
                    log.warning("%s; waiting for workers to make room", error)
                full = True
            if place.entry:
                self._wanted = run.first + len(run.times)
                return
        raise _Rewind

    def _send_ahead(self, run: Run, place: Place) -> None:
        for _ in self._pauses():
            place.entry = jobs.publish_ahead(self._store, self._job, run)
            if place.entry:
                return
            if not self._running():
                break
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
