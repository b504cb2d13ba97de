"""Decode a recorded video as far as it can be read, and say what was wrong with it."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import av
import av.logging

from eyestream.producers.clocks import FileClock
from eyestream.producers.containers import cause_of, open_video
from eyestream.shared.errors import InputError
from eyestream.shared.messages import MICROSECONDS
from eyestream.shared.options import Options
from eyestream.shared.urls import Url

# FFmpeg reports these only in its log, and then carries on or ends as if all were well.
_CUT_SHORT = re.compile("ended prematurely|partial file|ends prematurely|Truncating packet")
_DAMAGED = re.compile(
    "EBML number|exceeds containing master|Packet mismatch|undecodable NALU|cu_qp_delta"
    "|CABAC_MAX_BIN|Could not find ref|Error parsing NAL|Invalid NAL unit size|error while decoding"
)


class Recording:
    """An open video. With more than one thread, it must be the only one in its process."""

    def __init__(self, location: Path | Url, threads: int = 1) -> None:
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
        self.pixel_aspect = self._stream.sample_aspect_ratio
        self.rate = self._stream.guessed_rate
        self._count = 0
        self._damaged_at: int | None = None
        self._cut_short = ""

    def close(self) -> None:
        # A decoder's thread takes the interpreter lock to log, and closing holds it: drain first.
        self._decode(None)
        self._stack.close()

    def expected_frames(self, options: Options) -> int:
        """By the header, so only for the progress bar. 0 if unknown."""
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

    def frames(self) -> Iterator[tuple[int, av.VideoFrame]]:
        """Each frame in display order, with its time in microseconds."""
        clock = FileClock(self._stream.time_base, self.rate)
        for packet in self._packets():
            for frame in self._decode(packet):
                if frame.is_corrupt:
                    self._note_damage()
                self._count += 1
                yield clock.time(frame.best_effort_timestamp, frame.duration), frame
            if self._log:
                self._read_log()

    def _packets(self) -> Iterator[Any]:
        count, last_was_cut = 0, False
        try:
            for packet in self._container.demux(self._stream):
                if packet.size:
                    count += 1
                    if last_was_cut := packet.is_corrupt:
                        self._note_damage()
                    yield packet
        except (av.FFmpegError, OSError) as error:
            self._cut_short = f"reading failed ({cause_of(error)})"
        indexed = len(self._stream.index_entries) if "mp4" in self._container.format.name else 0
        if last_was_cut or count < indexed:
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
            _, _, line = self._log.pop()
            if _CUT_SHORT.search(line):
                self._cut_short = "the file is cut short"
            elif _DAMAGED.search(line):
                self._note_damage()
