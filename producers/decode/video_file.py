"""A video file or download as packets, a decoder for them, and signs of damage on the way."""

import logging
import re
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
import av.logging

from eyestream.producers.decode import cuda
from eyestream.producers.decode.clocks import DEFAULT_RATE
from eyestream.producers.decode.containers import (
    cause_of,
    fraction,
    frame_rate,
    is_untimed,
    open_recording,
    with_decoder,
)
from eyestream.producers.decode.index import Entry, Keyframe, countable, holds_frame
from eyestream.producers.decode.layouts import ends_early
from eyestream.shared.options import Options
from eyestream.shared.urls import Url

# FFmpeg reports these only in its log, and then carries on or ends as if all were well.
_CUT_SHORT = re.compile("ended prematurely|partial file|ends prematurely|Truncating packet")
_DAMAGED = re.compile(
    "undecodable NALU|cu_qp_delta|CABAC_MAX_BIN|Could not find ref|Error parsing NAL"
    "|Invalid NAL unit size|error while decoding"
)
# Packets by which the demuxer's complaint may come before the join that caused it.
JOIN_PACKETS = 2
# Containers in which a seek gives the packets that reading from the start would.
_SEEK_BY_TIME = ("mov", "matroska", "avi", "flv", "nut", "mxf", "ivf", "dv", "yuv4mpegpipe")
_SEEK_BY_BYTE = ("mpegts", "h264", "hevc", "mjpeg")
_PROGRESSIVE_OR_UNKNOWN = (0, 1)

# What no VideoFile captures comes from a camera, and may hold its address.
logging.getLogger("libav").addHandler(logging.NullHandler())
logging.getLogger("libav").propagate = False


class VideoFile:
    """With more than one thread it reads the log of the whole process, so it must be alone."""

    def __init__(self, location: Path | Url, options: Options, threads: int) -> None:
        self._location, self._options, self._threads = location, options, threads
        self._used = False  # Whether packets have been read from the open container.
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        with ExitStack() as stack:
            capture: Any = av.logging.Capture(local=threads == 1)
            self._log: list[tuple[int, str, str]] = stack.enter_context(capture)
            self._open()
            self._stack = stack.pop_all()
        stream, decoder = self._stream, self._stream.codec_context
        self._format = self._container.format.name.partition(",")[0]
        self._codec = decoder.codec.canonical_name
        self.notes: list[str] = []
        self.pixel_aspect = fraction(stream.sample_aspect_ratio)
        self.time_base = fraction(stream.time_base) or Fraction(1)
        self.has_b_frames = bool(decoder.has_b_frames)
        self.has_timestamps = not is_untimed(self._container)
        self.in_decoding_order = self._format == "avi"
        self.rate = frame_rate(stream.guessed_rate if self.has_timestamps else decoder.framerate)
        self.seconds = (self._container.duration or 0) / av.time_base
        self.listed_frames = stream.frames
        # Interlaced H.264 may store each field in a packet of its own.
        progressive = decoder.field_order in _PROGRESSIVE_OR_UNKNOWN or self._codec != "h264"
        self._countable = countable(decoder.codec) and progressive
        self._packed = False
        self._indexed = self._fully_indexed()
        self.damaged = False  # Set when damage shows; the reader clears it.
        self.cut_short = ""  # Why the packets ended early.

    @property
    def can_seek(self) -> bool:
        known = self._format in _SEEK_BY_TIME + _SEEK_BY_BYTE
        download = self._video.download
        reachable = not download or (download.has_ranges and self._indexed)
        return known and self._countable and reachable

    def close(self) -> None:
        # A decoder's thread takes the interpreter lock to log, and closing holds it: drain first.
        if self._used:
            self.decode(None)
        self._video.close()
        self._stack.close()

    def holds_frame(self, packet: Any) -> bool:
        """Whether a frame is lost if this packet gives none."""
        certain = self._countable and holds_frame(self._codec, packet)
        # Frames that MPEG-4 packs in pairs come out with each other's timestamps.
        self._packed = self._packed or (self._codec == "mpeg4" and not certain)
        return certain and not self._packed

    def decode(self, packet: Any) -> list[av.VideoFrame]:
        """The frames that are ready after this packet, or after None all that remain."""
        frames: list[av.VideoFrame] = []
        while True:
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.error.EOFError:
                pass
            except av.FFmpegError:
                self.damaged = True
                if packet is None:  # More frames may follow the one that failed.
                    continue
            break
        if self._codec == "h264" and frames and frames[0].interlaced_frame:
            self._countable = False
        if self._options.decoder == "cuda" and frames and not self.notes:
            self.notes += filter(None, [cuda.software_note(self._stream.codec_context, frames[0])])
        if self._log:
            self._read_log()
        return frames

    def packets(self, start: Keyframe | None = None) -> Generator[Any, None, None]:
        """The packets from the first or from a keyframe; none if the keyframe cannot be reached."""
        count, position, last_dts = start.packet if start else 0, 0, None
        corrupt: list[int] = []
        if self._used:
            self.decode(None)
            self._log.clear()
            if not start:
                self._video.close()
                self._open()
        self._used, self.damaged, self.cut_short = True, False, ""
        self._packed = False
        try:
            for packet in self._demux(self._video, start):
                count += 1
                if packet.is_corrupt:
                    corrupt.append(count)
                if corrupt:
                    # Two transport streams joined end to end look like lost packets at the join.
                    if packet.dts is not None and last_dts is not None and packet.dts < last_dts:
                        corrupt = [at for at in corrupt if at < count - JOIN_PACKETS]
                    if corrupt and corrupt[0] < count - JOIN_PACKETS:
                        self.damaged, corrupt = True, []
                position, last_dts = packet.pos or position, packet.dts
                yield packet
        except (av.FFmpegError, OSError) as error:
            self.cut_short = f"reading failed ({cause_of(error)})"
        else:
            if corrupt or self._lacks_packets(count, position):
                self.cut_short = "the file is cut short"
        if (session := self._video.session) and session.failure:
            self.cut_short = f"the download failed ({session.failure})"

    def entries(self) -> Generator[Entry, None, None]:
        """An entry for each packet: from MP4's index, or else by reading without decoding."""
        codec, stream = self._codec, self._stream
        plain = codec not in ("mpeg4", "vp8", "vp9")
        if self._indexed:
            for entry in stream.index_entries:
                if entry.size:
                    certain = plain or codec == "vp9" or holds_frame(codec, entry)
                    shown = not entry.is_discard
                    yield entry.timestamp, entry.pos, entry.is_keyframe, shown, certain
            return
        video = open_recording(self._location)
        # A change to packets of half the length may be one to interlaced fields.
        fields, first_duration = self._codec == "h264" and self._format in _SEEK_BY_BYTE, 0
        with closing(video), suppress(av.FFmpegError, OSError):
            for packet in self._demux(video, None):
                certain = plain or holds_frame(codec, packet)
                if fields and self.rate:
                    first_duration = first_duration or packet.duration
                    certain = 4 * packet.duration >= 3 * first_duration
                timestamp = packet.dts
                yield timestamp, packet.pos, packet.is_keyframe, not packet.is_discard, certain

    def _open(self) -> None:
        self._video = with_decoder(partial(open_recording, self._location), self._options)
        self._container, self._stream = self._video.container, self._video.stream
        decoder = self._stream.codec_context
        decoder.thread_count = self._threads if cuda.needs_threads(decoder) else 1
        decoder.thread_type = "AUTO"

    def _demux(self, video: Any, start: Keyframe | None) -> Iterator[Any]:
        container, stream = video.container, video.stream
        if start:
            by_byte = self._format in _SEEK_BY_BYTE
            target = start.position if by_byte else start.timestamp
            container.seek(target, stream=stream, unsupported_byte_offset=by_byte)
        # A raw stream's packets are stamped here, in decoding order.
        stamp, shift = start.timestamp if start else 0, 0
        usual = round(1 / (self.rate or DEFAULT_RATE) / self.time_base)
        for packet in container.demux(stream):
            if not packet.size:
                continue
            if start:
                if packet.pos is None or packet.pos < start.position:
                    continue
                if packet.pos > start.position:
                    return
                # AVI's times are counted while reading, and after damage its index disagrees.
                shift = start.timestamp - packet.dts if self._format == "avi" else 0
                start = None
            if shift and packet.pts is not None:
                packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
            if not self.has_timestamps:
                packet.pts = packet.dts = stamp
                stamp += packet.duration if 4 * (packet.duration or 0) > usual else usual
            yield packet

    def _fully_indexed(self) -> bool:
        """A fragmented MP4's index may hold only the fragments that have been read."""
        entries = self._stream.index_entries
        if self._format != "mov" or self._codec == "vp8" or not len(entries):
            return False
        span = (entries[-1].timestamp - entries[0].timestamp) * self.time_base
        return len(entries) == self.listed_frames or span > self.seconds - 1

    def _lacks_packets(self, count: int, last_position: int) -> bool:
        entries = self._stream.index_entries if self._format in ("mov", "avi") else ()
        if count < len(entries) and count < sum(entry.size > 0 for entry in entries):
            return True
        path = self._location
        return isinstance(path, Path) and ends_early(path, self._format, last_position)

    def _read_log(self) -> None:
        while self._log:
            _, speaker, line = self._log.pop()
            # A browser's recording has no duration, and often just stops in the middle of a block.
            if _CUT_SHORT.search(line):
                if self.seconds and not self.cut_short:
                    self.cut_short = "the file is cut short"
            # MP4's demuxer also complains of harmless headers, and its index shows what is lost.
            elif _DAMAGED.search(line) or speaker.partition(",")[0] == self._format != "mov":
                self.damaged = True
