"""Decode a recorded video from any frame, as far as it can be read, and say what was wrong."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from fractions import Fraction
from itertools import chain, islice, takewhile
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import av
from av.video.frame import PictureType

from eyestream.producers.decode.clocks import DEFAULT_RATE, SHORTEST_STEP, FileClock, microseconds
from eyestream.producers.decode.index import Entry, Index, Keyframe
from eyestream.producers.decode.order import REORDERING, DisplayOrder
from eyestream.producers.decode.sequences import is_pattern
from eyestream.producers.decode.video_file import VideoFile
from eyestream.shared.messages import MICROSECONDS
from eyestream.shared.options import Options
from eyestream.shared.urls import Url

__all__ = ["Decoded", "Keyframe", "Recording"]

# Keyframes to try, from the nearest back, before decoding from the start.
SEEK_TRIES = 4
# Packets counted between calls to `waiting`.
PACKETS_PER_CALL = 1000


class Decoded(NamedTuple):
    number: int
    time: int  # Microseconds.
    frame: av.VideoFrame
    lost: bool = False  # The frame could not be decoded, and `frame` is the one before it.


class _Head(NamedTuple):
    """What a seek must know of the start of the file."""

    pts: int  # Of frame 0.
    unnumbered: int  # Packets that would be shown before frame 0, but cannot be decoded.


class Recording:
    """An open video, or numbered images.

    With more than one thread, it must be the only one in its process.

    >>> with closing(Recording(Path("talk.mp4"), Options())) as recording:
    ...     first = next(recording.read(time=3_000_000_000))  # 50 minutes in.
    """

    def __init__(self, location: Path | Url, options: Options, threads: int = 1) -> None:
        if isinstance(location, Path) and is_pattern(location):
            from eyestream.producers.decode.image_sequence import ImageSequence  # Needs Pillow.

            self._source: VideoFile | ImageSequence = ImageSequence(location)
        else:
            self._source = VideoFile(location, options, threads)
        source, self._options = self._source, options
        self.pixel_aspect = source.pixel_aspect
        given = options.rate and Fraction(options.rate).limit_denominator(1_000_000)
        self._fallback_rate = given or source.rate or DEFAULT_RATE
        # Frames a second: nominal where there are timestamps, and otherwise the one in use.
        self.rate = source.rate if source.has_timestamps else self._fallback_rate
        own_timing = source.has_timestamps or (source.rate and not given)
        self._time_base = source.time_base if own_timing else 1 / self._fallback_rate
        # Without timing, a tick is one frame of a raw stream, or one step in images' numbers.
        self._by_number = not own_timing and isinstance(source, VideoFile)
        self._clock = FileClock(self._time_base, self._fallback_rate)
        self._frames: Generator[Decoded, None, None] | None = None
        self._head: _Head | None = None
        self._keyframes: list[Keyframe] = []  # Those found so far, from the first on.
        self._all_found = False
        self._next_number = 0
        self._damaged_at: int | None = None

    def close(self) -> None:
        if self._frames:
            self._frames.close()
        self._source.close()

    def expected_frames(self) -> int:
        """Between the options' start and end. By the header, so only for progress; 0 if unknown."""
        options, source = self._options, self._source
        frames = source.listed_frames or source.seconds * (self.rate or 0)
        seconds = source.seconds if source.has_timestamps else frames / self._fallback_rate
        wanted = min(options.end or seconds, seconds) - options.start
        return max(0, round(frames * wanted / seconds)) if seconds > 0 else round(frames)

    @property
    def problem(self) -> str:
        """What the last `read` has found wrong so far, in the part that it decoded."""
        if self._source.cut_short:
            return f"{self._source.cut_short} after {self._next_number} frames"
        return "" if self._damaged_at is None else f"damaged near frame {self._damaged_at}"

    @property
    def notes(self) -> list[str]:
        """What the user should know of how it was read, though nothing failed."""
        source, given, notes = self._source, self._options.rate, list(self._source.notes)
        at_rate = f"{float(self._fallback_rate):g} frames a second"
        if self._clock.stuck:
            notes.append(f"its timestamps stand still, so times go on at {at_rate}")
        elif source.has_timestamps and given:
            notes.append("it has timestamps of its own, so --rate was not used")
        elif not (source.has_timestamps or source.rate or given):
            notes.append(f"it has no timing, so {at_rate} were assumed: give --rate to change that")
        return notes

    def read(
        self,
        number: int = 0,
        time: int = 0,
        keyframe: Keyframe | None = None,
        waiting: Callable[[], object] | None = None,
    ) -> Iterator[Decoded]:
        """The frames in display order, with the numbers, times and pixels of a whole run.

        It seeks where that is exact, and otherwise decodes from the start. A second call ends the
        iterator of the first.

        Args:
            number: No frame with a lower number is given.
            time: Nor one before this many microseconds.
            keyframe: One from `keyframes` that lies before them, which saves looking for it.
            waiting: Called often while frames and packets are passed over. It may raise.
        """
        if self._frames:
            self._frames.close()
        self._frames = self._read(number, time, keyframe, waiting or _nothing)
        return self._frames

    def keyframes(self, waiting: Callable[[], object] | None = None) -> tuple[list[Keyframe], int]:
        """The places after frame 0 from which `read` can start, and the file's frames.

        MP4 and MOV list them, and other files are read once without decoding. The list is empty
        if the file cannot be sought. Call this before `read`, whose iterator it ends.
        """
        if self._frames:
            self._frames.close()
        if not (head := self._find_head()):
            return [], 0
        with closing(self._entries(waiting or _nothing)) as entries:
            index = self._index(head, entries)
            self._keyframes, self._all_found = list(index.keyframes(count_all=True)), True
        return self._keyframes, index.frames

    def _read(
        self, number: int, time: int, keyframe: Keyframe | None, waiting: Callable[[], object]
    ) -> Generator[Decoded, None, None]:
        def is_early(decoded: Decoded) -> bool:
            return decoded.number < number or decoded.time < time

        frames = None
        if (number or time) and (head := self._find_head()):
            for start in self._starts(head, number, time, keyframe, waiting):
                frames = self._from_keyframe(head, start)
                first = next(frames, None)
                # Frames before the first are unknown, so none of them may have been wanted.
                if first and (first.number <= number or first.time <= time):
                    break
                frames.close()
                frames = None
        with closing(frames or self._from_start()) as rest:
            for decoded in chain([first] if frames and first else [], rest):
                if is_early(decoded):
                    waiting()
                else:
                    yield decoded

    def _starts(
        self,
        head: _Head,
        number: int,
        time: int,
        given: Keyframe | None,
        waiting: Callable[[], object],
    ) -> Iterator[Keyframe]:
        """Keyframes before the wanted frame, the nearest first."""
        time_base = self._time_base.as_integer_ratio()

        def is_before(keyframe: Keyframe) -> bool:
            ticks = keyframe.number if self._by_number else keyframe.timestamp - head.pts
            return keyframe.number <= number or microseconds(ticks, time_base) <= time

        if given and is_before(given):
            yield given
        if not self._all_found and all(map(is_before, self._keyframes[-1:])):
            self._keyframes = []
            with closing(self._entries(waiting)) as entries:
                for keyframe in self._index(head, entries).keyframes(count_all=False):
                    self._keyframes.append(keyframe)
                    if not is_before(keyframe):
                        break
                else:
                    self._all_found = True
        nearest = deque(takewhile(is_before, self._keyframes), maxlen=SEEK_TRIES)
        yield from (keyframe for keyframe in reversed(nearest) if keyframe != given)

    def _entries(self, waiting: Callable[[], object]) -> Generator[Entry, None, None]:
        with closing(self._source.entries()) as entries:
            for count, entry in enumerate(entries):
                if not count % PACKETS_PER_CALL:
                    waiting()
                yield entry

    def _index(self, head: _Head, entries: Iterator[Entry]) -> Index:
        shortest_step = float(SHORTEST_STEP / self._source.time_base / MICROSECONDS)
        return Index(entries, unnumbered=head.unnumbered, shortest_step=shortest_step)

    def _find_head(self) -> _Head | None:
        """Decode the first frame. None if the file cannot be sought."""
        source = self._source
        if self._head or not source.can_seek:
            return self._head
        stamps: list[int | None] = []

        def noted(packets: Iterator[Any]) -> Iterator[Any]:
            for packet in packets:
                if not packet.is_discard:
                    stamps.append(packet.pts)
                yield packet

        with closing(source.packets()) as demuxed:
            packets = noted(demuxed)
            first = next((pts for pts, frame in self._in_order(packets) if frame), None)
            # Frames that are shown before a keyframe may be stored after it.
            list(islice(packets, REORDERING))
        if first is not None and None not in stamps and source.can_seek:
            self._head = _Head(first, unnumbered=sum((stamp or 0) < first for stamp in stamps))
        return self._head

    def _from_start(self) -> Generator[Decoded, None, None]:
        self._restart(number=0, origin=None)
        previous, first_pts = None, inf
        with closing(self._source.packets()) as packets:
            for pts, frame in self._in_order(packets):
                if frame and not previous:
                    first_pts = pts or 0
                # A stream may start between keyframes. What cannot be shown there is not damage.
                if frame or (pts or 0) >= first_pts:
                    previous = frame or previous
                    yield self._numbered(pts, previous, lost=not frame)

    def _from_keyframe(self, head: _Head, start: Keyframe) -> Generator[Decoded, None, None]:
        """The frames from the first that is sure to be right; none if `start` is no true keyframe.

        In an open GOP, frames that are stored after the keyframe are shown before it. They need
        earlier frames, so they are only counted.
        """
        origin = (
            0 if self._by_number else microseconds(head.pts, self._time_base.as_integer_ratio())
        )
        with closing(self._source.packets(start)) as packets:
            ahead = list(islice(packets, REORDERING + 1))
            stamps = [packet.pts for packet in ahead]
            if not ahead or None in stamps:
                return
            # Timestamps in decoding order do not show how many frames are shown first.
            unsure = REORDERING if self._source.has_b_frames and stamps == sorted(stamps) else 0
            self._restart(start.number, origin)
            previous, sure = None, False
            for pts, frame in self._in_order(chain(ahead, packets)):
                passed = self._next_number - start.number
                if frame and not previous and frame.pts == stamps[0]:
                    if not (_stands_alone(frame) and self._source.can_seek):
                        return
                    previous = frame
                if not previous and passed > REORDERING:
                    return
                previous = previous and (frame or previous)
                if not sure and previous and passed >= unsure:
                    sure, self._damaged_at = True, None
                if sure:
                    yield self._numbered(pts, previous, lost=not frame)
                else:
                    self._next_number += 1

    def _restart(self, number: int, origin: int | None) -> None:
        self._clock = FileClock(self._time_base, self._fallback_rate, origin)
        self._next_number, self._damaged_at = number, None

    def _in_order(
        self, packets: Iterator[Any]
    ) -> Iterator[tuple[int | None, av.VideoFrame | None]]:
        source, damaged = self._source, False
        order = DisplayOrder(source.has_b_frames, decoding_order=source.in_decoding_order)
        for packet in chain(packets, [None]):
            if packet is not None and not packet.is_discard:
                order.expect(packet.pts, packet.is_keyframe, source.holds_frame(packet))
            frames = source.decode(packet)
            if source.damaged:
                damaged = True
                self._note_damage()
            for frame in frames:
                order.add(frame, after_damage=damaged)
            if frames or packet is None:
                yield from order.ready(ended=packet is None)

    def _numbered(self, pts: int | None, frame: Any, lost: bool) -> Decoded:
        if lost or frame.is_corrupt:
            self._note_damage()
        number = self._next_number
        self._next_number += 1
        time = (
            self._clock.time(number) if self._by_number else self._clock.time(pts, frame.duration)
        )
        return Decoded(number, time, frame, lost)

    def _note_damage(self) -> None:
        self._source.damaged = False
        if self._damaged_at is None:
            self._damaged_at = self._next_number


def _stands_alone(frame: av.VideoFrame) -> bool:
    return frame.key_frame and frame.pict_type == PictureType.I and not frame.is_corrupt


def _nothing() -> None:
    pass
