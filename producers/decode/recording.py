"""Decode a recorded video as far as it can be read, and say what was wrong with it."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack
from heapq import heappop, heappush
from itertools import chain, dropwhile
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import av
import av.logging

from eyestream.producers.decode.clocks import FileClock
from eyestream.producers.decode.containers import cause_of, fraction, open_video
from eyestream.producers.decode.layouts import ends_early
from eyestream.shared.errors import InputError
from eyestream.shared.messages import MICROSECONDS
from eyestream.shared.options import Options
from eyestream.shared.urls import Url

# FFmpeg reports these only in its log, and then carries on or ends as if all were well.
_CUT_SHORT = re.compile("ended prematurely|partial file|ends prematurely|Truncating packet")
_DAMAGED = re.compile(
    "undecodable NALU|cu_qp_delta|CABAC_MAX_BIN|Could not find ref|Error parsing NAL"
    "|Invalid NAL unit size|error while decoding"
)
# Packets by which the demuxer's complaint may come before the seam that caused it.
SEAM = 2
# The most B-frames in a row that encoders' presets use.
REORDERING = 8


class Decoded(NamedTuple):
    number: int
    time: int  # Microseconds.
    frame: av.VideoFrame


class Keyframe(NamedTuple):
    number: int  # Frames stored before it.
    packet: int  # The same, with those that an edit list hides.
    timestamp: int
    position: int


class Recording:
    """An open video. With more than one thread, it must be the only one in its process."""

    def __init__(self, location: Path | Url, options: Options, threads: int = 1) -> None:
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        with ExitStack() as stack:
            capture: Any = av.logging.Capture(local=threads == 1)
            self._log: list[tuple[int, str, str]] = stack.enter_context(capture)
            self._container, self._stream = open_video(location)
            stack.callback(self._container.close)
            if self._container.format.name in ("png_pipe", "webp_pipe", "bmp_pipe", "tiff_pipe"):
                raise InputError("a still image, not a video: use `eyestream locate`")
            self._stack = stack.pop_all()
        self._stream.codec_context.thread_count = threads
        self._stream.codec_context.thread_type = "AUTO"
        self.pixel_aspect = fraction(self._stream.sample_aspect_ratio)
        self.rate = fraction(self._stream.guessed_rate)
        self._kind = self._container.format.name
        self._mp4 = "mp4" in self._kind
        self._path = location if isinstance(location, Path) else None
        self._clock = FileClock(fraction(self._stream.time_base), self.rate)
        self._options = options
        self._count = 0
        self._damaged_at: int | None = None
        self._cut_short = ""

    def close(self) -> None:
        # A decoder's thread takes the interpreter lock to log, and closing holds it: drain first.
        self._decode(None)
        self._stack.close()

    def expected_frames(self) -> int:
        """By the header, so only for the progress bar. 0 if unknown."""
        options = self._options
        seconds = (self._container.duration or 0) / MICROSECONDS
        frames = self._stream.frames or seconds * (self.rate or 0)
        wanted = min(options.end or seconds, seconds) - options.start
        return max(0, round(frames * wanted / seconds)) if seconds > 0 else round(frames)

    @property
    def problem(self) -> str:
        """What has been found wrong so far."""
        if self._cut_short:
            return f"{self._cut_short} after {self._count} frames"
        if self._damaged_at is not None:
            return f"damaged near frame {self._damaged_at}; {self._count} frames could be read"
        return ""

    @property
    def origin(self) -> int | None:
        return self._clock.origin

    def index(self) -> tuple[list[Keyframe], int]:
        """The keyframes and the number of frames, where the file lists its packets as MP4 does."""
        keyframes, shown = [], 0
        for packet, entry in enumerate(self._stream.index_entries if self._mp4 else ()):
            if not entry.is_discard:
                if entry.is_keyframe:
                    keyframes.append(Keyframe(shown, packet, entry.timestamp, entry.pos))
                shown += 1
        return keyframes, shown

    def frames(self, start: Keyframe | None = None, origin: int | None = None) -> Iterator[Decoded]:
        """Each frame in display order. From a keyframe, the numbers are only the index's word."""
        self._clock.origin = origin if start else None
        packets, from_pts = self._packets(start), None
        if start:
            # Frames stored after a keyframe but shown before it need the frames before it.
            head = [next(packets)]
            while head[-1] is not None and head[-1].pts <= head[0].pts:
                head.append(next(packets))
            if head[0] is None:
                return
            self._count, from_pts = start.number + len(head) - 2, head[0].pts
            packets = chain(head, packets)
        for pts, frame in self._stamped(packets):
            if from_pts is not None and pts is not None and pts < from_pts:
                continue
            if frame.is_corrupt:
                self._note_damage()
            self._count += 1
            yield Decoded(self._count - 1, self._clock.time(pts, frame.duration), frame)

    def _stamped(self, packets: Iterator[Any]) -> Iterator[tuple[int | None, av.VideoFrame]]:
        """Frames with their timestamps.

        AVI, and files made from raw streams, stamp packets in decoding order. Where frames are
        reordered though the packets' stamps only rise, the stamps are sorted back.
        """
        held: deque[av.VideoFrame] = deque()
        stamps: list[int] = []
        sorting, last = bool(self._stream.codec_context.has_b_frames), -inf
        for packet in packets:
            if packet is not None and sorting:
                sorting = packet.pts is not None and packet.pts > last
                last = packet.pts
            for frame in self._decode(packet):
                if frame.pts is not None and (sorting or held):
                    held.append(frame)
                    heappush(stamps, frame.pts)
                else:
                    while held:
                        yield heappop(stamps), held.popleft()
                    yield frame.pts, frame
            while len(held) > (REORDERING if sorting and packet is not None else 0):
                yield heappop(stamps), held.popleft()
            if self._log:
                self._read_log()

    def _packets(self, start: Keyframe | None) -> Iterator[Any]:
        count, position, last_dts, broken = start.packet if start else 0, 0, None, list[int]()
        try:
            packets: Iterator[Any] = self._container.demux(self._stream)
            if start:
                self._container.seek(start.timestamp, stream=self._stream)
                packets = dropwhile(lambda packet: packet.pos != start.position, packets)
            for packet in packets:
                if not packet.size:
                    continue
                count += 1
                if packet.is_corrupt:
                    broken.append(count)
                if packet.dts is not None and last_dts is not None and packet.dts < last_dts:
                    # Two transport streams joined end to end look like lost packets at the seam.
                    broken = [at for at in broken if at < count - SEAM]
                if broken and broken[0] < count - SEAM:
                    self._note_damage()
                    broken.clear()
                position, last_dts = packet.pos or position, packet.dts
                yield packet
        except (av.FFmpegError, OSError) as error:
            self._cut_short = f"reading failed ({cause_of(error)})"
        else:
            indexed = len(self._stream.index_entries) if self._mp4 or self._kind == "avi" else 0
            early = self._path and ends_early(self._path, self._kind, position)
            if broken or count < indexed or early:
                self._cut_short = "the file is cut short"
        yield None

    def _decode(self, packet: Any) -> list[av.VideoFrame]:
        while True:
            try:
                return self._stream.codec_context.decode(packet)
            except av.error.EOFError:
                return []
            except av.FFmpegError:
                self._note_damage()
                if packet is not None:  # In draining, more frames may follow one that failed.
                    return []

    def _note_damage(self) -> None:
        if self._damaged_at is None:
            self._damaged_at = self._count

    def _read_log(self) -> None:
        while self._log:
            _, speaker, line = self._log.pop()
            # A browser's recording has no duration, and often just stops in the middle of a block.
            if _CUT_SHORT.search(line):
                if self._container.duration:
                    self._cut_short = "the file is cut short"
            # MP4's demuxer also complains of harmless headers, and its index shows what is lost.
            elif _DAMAGED.search(line) or (speaker == self._kind and not self._mp4):
                self._note_damage()
