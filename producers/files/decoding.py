"""Decode one section of a recorded video, and publish its runs."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import chain, takewhile
from pathlib import Path
from threading import Event

from eyestream.producers.decode.recording import Decoded, Keyframe, Recording
from eyestream.producers.files.runs import Cutter, run_length
from eyestream.producers.files.sections import SHORTEST, Keyframes, choose_split
from eyestream.shared import health
from eyestream.shared.errors import InputError, Interrupted
from eyestream.shared.messages import MICROSECONDS, End, Job, Run
from eyestream.shared.store import Store, Unreachable, files
from eyestream.shared.transport.memory import Block
from eyestream.shared.transport.sender import Sender
from eyestream.shared.urls import Url

# Seconds between looks at Redis while waiting for room: soon at first, and seldom in a long wait.
FIRST_PAUSE, LAST_PAUSE = 0.002, 0.05
# A download may pause, so a decoder counts as stuck only after this many seconds without a run.
STUCK_SECONDS = 180
CHANGED = "the file has changed since its first frames were tracked"


@dataclass(frozen=True, slots=True)
class Task:
    """A section to decode. Without a lease, one is first split off from the job's others."""

    job: Job
    location: Path | Url
    lease: files.Lease | None


@dataclass(frozen=True, slots=True)
class Context:
    """What the decoders of one process share."""

    store: Store
    stop: Event
    sender: Sender
    given: bool  # The files are those of a command line, not the queue's.
    threads: int  # For a decoder whose file cannot be split.
    on_run: Callable[[], None]


class _LeaseLost(Exception):
    """The job has ended or been restarted, or the section has gone to another producer."""


class Decoding:
    def __init__(self, task: Task, context: Context) -> None:
        self._job, self._location, self._lease = task.job, task.location, task.lease
        self._context, self._shard = context, context.store.shard(task.job.id)
        self._start = round(task.job.options.start * MICROSECONDS)
        self._next = task.lease.first if task.lease else 0
        self._lease_checked = time.monotonic()
        self._skipped: int | None = None

    def run(self) -> None:
        health.beat(STUCK_SECONDS)
        try:
            with ExitStack() as self._opened, suppress(_LeaseLost):
                self._decode()
        finally:
            if self._lease:
                with suppress(Unreachable):
                    files.release(self._lease)

    def _decode(self) -> None:
        try:
            keyframe = None
            if self._lease:
                recording, splittable = self._open_leased(self._lease)
            else:
                recording, splittable = self._open(1), True
                keyframe = self._split(recording)
            end = self._publish(recording, keyframe, splittable) if self._lease else None
        except InputError as error:
            end = End(frames=self._next, problem=str(error))
            if not self._lease:
                files.stop_splitting(self._shard, self._job.id)
        if end and self._lease:
            doubtful = bool(self._lease.first and not end.seam)
            files.publish_end(self._lease, end, doubtful=doubtful, given=self._context.given)

    def _open(self, threads: int) -> Recording:
        self._opened.close()
        recording = Recording(self._location, self._job.options, threads)
        return self._opened.enter_context(closing(recording))

    def _open_leased(self, lease: files.Lease) -> tuple[Recording, bool]:
        """The recording, and whether other decoders may take parts of it."""
        threads = self._context.threads
        if lease.plain or not isinstance(self._location, Path):
            return self._open(threads), False
        recording = self._open(1)
        splittable = not 0 < recording.expected_frames() < 3 * SHORTEST
        if threads == 1 or (splittable and self._keyframes(recording).share_evenly()):
            return recording, splittable
        return self._open(threads), False

    def _keyframes(self, recording: Recording) -> Keyframes:
        """Finding them may take a pass over the file, so the first to do it shares them."""
        if saved := files.saved_keyframes(self._shard, self._job.id):
            return Keyframes.unpack(saved)
        keyframes = Keyframes.thinned(*recording.keyframes(self._check_in))
        files.save_keyframes(self._shard, self._job.id, keyframes.pack())
        return keyframes

    def _split(self, recording: Recording) -> Keyframe | None:
        """Lease a new section if one is worth it, and return its keyframe."""
        keyframes, skipped = self._keyframes(recording), self._frames_skipped(recording)
        frames = keyframes.frames - skipped
        if self._job.options.end:
            frames = min(frames, recording.expected_frames())
        [state] = files.describe(self._shard, [self._job.id])
        if not state.run_length:
            return None
        choice = choose_split(state.sections, state.run_length, keyframes.entries, skipped, frames)
        if not choice:
            files.stop_splitting(self._shard, self._job.id)
            return None
        self._next, keyframe = choice
        self._lease = files.split(self._shard, state, self._next)
        return keyframe

    def _frames_skipped(self, recording: Recording) -> int:
        if self._skipped is None and self._start:
            first = next(recording.read(time=self._start, waiting=self._check_in), None)
            self._skipped = first.number if first else 0
        return self._skipped or 0

    def _publish(
        self, recording: Recording, keyframe: Keyframe | None, splittable: bool
    ) -> End | None:
        """Returns the end of the file if this section meets it."""
        options, expected = self._job.options, recording.expected_frames()
        frames = self._frames(recording, keyframe)
        if options.end is not None:
            end = round(options.end * MICROSECONDS)
            frames = takewhile(lambda decoded: decoded.time < end, frames)
        if not (head := next(frames, None)):
            windowed = options.start or options.end
            empty = (
                "no frame lies between the start and the end" if windowed else "it has no frames"
            )
            raise InputError(CHANGED if self._next else recording.problem or empty)
        before, skipped = (head, self._skipped or 0) if self._next else (None, head.number)
        cutter = Cutter(self._job, recording, self._context.sender.memory, before, skipped)
        for run, block in cutter.runs(frames if before else chain([head], frames)):
            if not self._send(run, block, expected, splittable):
                return None
            self._next = run.first + len(run.times)
        return End(self._next, seam=cutter.seam, problem=recording.problem, notes=recording.notes)

    def _frames(self, recording: Recording, keyframe: Keyframe | None) -> Iterator[Decoded]:
        """From the job's first frame, or else from the one before the section's first."""
        assert self._lease
        before = self._frames_skipped(recording) + self._next - 1 if self._next else -1
        if self._next and not self._lease.plain:
            return recording.read(number=before, keyframe=keyframe, waiting=self._check_in)
        frames = recording.read(time=self._start, waiting=self._check_in)
        for decoded in frames:
            if decoded.number >= before:
                return chain([decoded], frames)
            self._check_in()
        return frames

    def _send(self, run: Run, block: Block, expected: int, splittable: bool) -> bool:
        """Publish the run once there is room. Returns whether the section goes on."""
        assert self._lease
        context, pause, more = self._context, FIRST_PAUSE, None
        job = {"expected": expected, "splittable": splittable, "given": context.given}
        job["run_length"] = run_length(block.frames.shape)
        try:
            self._check_in()
            while (more := context.sender.send_run(self._lease, run, block, **job)) is None:
                context.stop.wait(pause)
                pause = min(1.5 * pause, LAST_PAUSE)
                self._check_in()
        finally:
            if more is None:
                context.sender.memory.give_back(block)
        self._lease_checked = time.monotonic()
        context.on_run()
        return more

    def _check_in(self) -> None:
        """Called often. Raises if the producer is stopping, or the section is no longer its own."""
        health.beat(STUCK_SECONDS)
        if self._context.stop.is_set():
            raise Interrupted("the producer was stopped")
        if self._lease and time.monotonic() > self._lease_checked + 0.5:
            self._lease_checked = time.monotonic()
            if not files.holds(self._lease):
                raise _LeaseLost
