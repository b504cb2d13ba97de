"""Decode one indexed file in sections, each from a keyframe and in a thread of its own.

That takes a fifth less CPU time than a decoder's own threads, and keeps every core busy. A section
guesses its frame numbers from the index, so the run before it is held back until both have decoded
their common frame and agree on its number, time and pixels. Until then the collector cannot reach
the section's results. Any surprise abandons the attempt for a plain decode.
"""

from bisect import bisect_left
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import dropwhile, pairwise
from pathlib import Path
from threading import Condition
from zlib import crc32

from eyestream.producers.decode.recording import Decoded, Keyframe, Recording
from eyestream.producers.files.runs import Reserve, cut_runs, run_length
from eyestream.shared.messages import Job, Run
from eyestream.shared.transport import Place

# A section's frames. Its results wait in the collector, and each one decodes about a run twice.
LONGEST, SHORTEST = 2000, 100
# Frames that may be shown before a keyframe though they are stored after it.
LEADING = 8


class SeamMismatch(Exception):
    """The sections may not give the frames of a plain decode."""


@dataclass(slots=True, eq=False)
class _Section:
    keyframe: Keyframe | None = None
    first: int = 0
    reached: int = 0
    following: "_Section | None" = None
    seam: tuple[object, ...] = ()  # The frame before `first`, as this one saw it.


def worth_splitting(keyframes: list[Keyframe], frames: int) -> bool:
    """Whether the keyframes lie close enough together to share the work evenly."""
    numbers = [0, *(keyframe.number for keyframe in keyframes), frames]
    widest = max(after - before for before, after in pairwise(numbers))
    return frames >= 3 * SHORTEST and widest <= min(frames / 2, LONGEST)


class Sections:
    def __init__(
        self,
        job: Job,
        path: Path,
        keyframes: list[Keyframe],
        frames: int,
        threads: int,
        reserve: Reserve,
        send: Callable[[Run, Place], None],
    ) -> None:
        self._job, self._path, self._reserve, self._send = job, path, reserve, send
        self._keyframes, self._frames, self._threads = keyframes, frames, threads
        self._open = [_Section()]
        self._changed = Condition()
        self._failed = False
        self._shape: tuple[int, int] | None = None  # With the origin, known after the first run.
        self._origin: int | None = None
        self._count = 0

    def publish(self) -> int:
        """Publish every run, and return the number of frames. Raises SeamMismatch or InputError."""
        with ThreadPoolExecutor(self._threads) as pool:
            starts = [self._open[0], *[None] * (self._threads - 1)]
            list(pool.map(self._work, starts))
        return self._count

    def _work(self, section: _Section | None) -> None:
        try:
            while section := section or self._split():
                self._decode(section)
                with self._changed:
                    self._open.remove(section)
                section = None
        except BaseException:
            with self._changed:
                self._failed = True
                self._changed.notify_all()
            raise

    def _split(self) -> _Section | None:
        """Take over the far part of the section that has most left to do."""
        with self._changed:
            self._changed.wait_for(lambda: self._shape or self._failed)
            if not (self._shape and self._open) or self._failed:
                return None
            busy = max(self._open, key=lambda section: self._end(section) - section.reached)
            left = self._end(busy) - busy.reached
            share = min(left // max(2, self._threads + 1 - len(self._open)), LONGEST)
            aim, length = busy.reached + share, run_length(self._shape)
            at = bisect_left(self._keyframes, aim, key=lambda keyframe: keyframe.number)
            near = self._keyframes[max(0, at - 1) : at + 1]
            for keyframe in sorted(near, key=lambda keyframe: abs(keyframe.number - aim)):
                first = ((keyframe.number + LEADING) // length + 1) * length
                if busy.reached + SHORTEST <= first <= self._end(busy) - SHORTEST:
                    busy.following = _Section(keyframe, first, first, busy.following)
                    self._open.append(busy.following)
                    return busy.following
            return None

    def _end(self, section: _Section) -> int:
        return section.following.first if section.following else self._frames

    def _decode(self, section: _Section) -> None:
        with closing(Recording(self._path, self._job.options)) as recording:
            frames = recording.frames(section.keyframe, self._origin)
            before: Decoded | None = None
            if section.keyframe:
                frames = dropwhile(lambda frame: frame.number < section.first - 1, frames)
                before = next(frames, None)
                if not before or before.number != section.first - 1:
                    raise SeamMismatch
            aspect = recording.pixel_aspect
            with closing(cut_runs(frames, self._job, aspect, True, self._reserve, before)) as runs:
                for run, place in runs:
                    last = self._check(section, run, place, recording, before)
                    self._send(run, place)
                    if last:
                        return
                    before = None
            if section.following or recording.problem or not section.reached:
                raise SeamMismatch
            self._count = section.reached

    def _check(
        self,
        section: _Section,
        run: Run,
        place: Place,
        recording: Recording,
        before: Decoded | None,
    ) -> bool:
        """Whether this is the section's last run. Returns only if the run may be published."""
        assert place.pixels is not None
        with self._changed:
            if not self._shape:
                self._shape, self._origin = run.shape, recording.origin
                self._changed.notify_all()
            if before:
                section.seam = (before.time, run.size, crc32(place.pixels[0].data))
                self._changed.notify_all()
            section.reached = run.first + len(run.times)
            regular = run.first % run_length(self._shape) == 0 and run.lead == (run.first > 0)
            if self._failed or recording.problem or not regular:
                raise SeamMismatch
            following = section.following
            if not following or section.reached < following.first:
                return False
            self._changed.wait_for(lambda: following.seam or self._failed)
        seam = (run.times[-1], run.size, crc32(place.pixels[-1].data))
        if section.reached != following.first or seam != following.seam:
            raise SeamMismatch
        return True
