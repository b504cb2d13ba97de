"""One connection to a camera, as frames with the time that each was received."""

import sys
import time
from collections.abc import Iterator
from fractions import Fraction
from functools import partial
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, NamedTuple
from zlib import crc32

import av

from eyestream.producers.decode import cuda
from eyestream.producers.decode.clocks import CameraClock
from eyestream.producers.decode.containers import (
    NotAVideo,
    Video,
    cause_of,
    fraction,
    frame_rate,
    is_untimed,
    open_device,
    open_download,
    open_stream,
    with_decoder,
)
from eyestream.producers.decode.refusals import Refused
from eyestream.producers.decode.web import WebSession
from eyestream.shared.cameras import WEBCAM, Camera
from eyestream.shared.errors import InputError
from eyestream.shared.options import Options

# Seconds that a packet may wait for the decoder before decoding skips to the next keyframe.
MAX_LAG = 0.2
# A connection that opens with this many packets of the one before is a replay of a recording.
REPLAY_PACKETS = 50

# The checksums of the first packets of each HTTP camera's last connection, by name and URL.
_openings: dict[tuple[str, str], list[int]] = {}


class Received(NamedTuple):
    time: int  # Microseconds since the connection's first frame.
    wall_time: float
    frame: av.VideoFrame | None  # None if it was not decoded.


class Connection:
    """A thread only reads, so that the socket never backs up and receive times are true."""

    def __init__(self, camera: Camera, options: Options) -> None:
        self._camera, self._options = camera, options
        self._video = with_decoder(partial(_open, camera), options)
        self._decoder = self._video.stream.codec_context
        # Frame threads would each hold a frame back.
        self._decoder.thread_type, self._decoder.thread_count = "SLICE", 1
        self._timed = not is_untimed(self._video.container)
        self.notes: list[str] = []  # What the user should know, once a frame has come.
        # Each packet with its monotonic and wall times of arrival, and last why they ended.
        self._packets: SimpleQueue[tuple[Any, float, float] | str] = SimpleQueue()
        self._closed = Event()
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def pixel_aspect(self) -> Fraction | None:
        return fraction(self._decoder.sample_aspect_ratio)

    @property
    def rate(self) -> Fraction | None:
        """The frames a second that the stream declares, if it does. Ask once a frame has come."""
        in_container = frame_rate(self._video.stream.average_rate) if self._timed else None
        return frame_rate(self._decoder.framerate) or in_container

    def close(self) -> None:
        self._closed.set()
        self._reader.join()
        self._video.close()

    def frames(self) -> Iterator[Received]:
        """Every frame from the first keyframe on. Always ends with an InputError that says why."""
        clock = CameraClock(fraction(self._video.stream.time_base) if self._timed else None)
        started = skipping = False
        # A card takes a while over its first frame, which must not count as falling behind.
        on_card, ready_at = self._options.decoder == "cuda", 0.0
        while not isinstance(item := self._packets.get(), str):
            packet, arrival, wall_time = item
            late = time.monotonic() - max(arrival, ready_at) > MAX_LAG
            drained: list[av.VideoFrame] = []
            if late and started and not skipping:
                drained = self._decode(None) or []
                self._decoder.flush_buffers()
            skipping = late or (skipping and not packet.is_keyframe)
            frames = None if skipping else self._decode(packet)
            if on_card and not started and not skipping:
                ready_at = time.monotonic()
                if frames and (note := cuda.software_note(self._decoder, frames[0])):
                    self.notes.append(note)
            for frame in frames or drained:
                started = True
                yield Received(clock.time(frame.pts, arrival), wall_time, frame)
            if frames is None and (started or late):
                started = True
                yield Received(clock.time(packet.pts, arrival), wall_time, None)
        raise InputError(item)

    def _decode(self, packet: Any) -> list[av.VideoFrame] | None:
        try:
            return self._decoder.decode(packet)
        except av.FFmpegError:
            return None

    def _read(self) -> None:
        cause = "the stream ended"
        container, session = self._video.container, self._video.session
        try:
            packets: Iterator[Any] = (p for p in container.demux(self._video.stream) if p.size)
            if container.format.name == "hls":
                packets = self._paced(packets)
            elif self._camera.url.lower().startswith("http") and container.format.name != "mpjpeg":
                packets = self._unless_replayed(packets)
            for packet in packets:
                if self._closed.is_set():
                    break
                self._packets.put((packet, time.monotonic(), time.time()))
        except InputError as error:
            cause = str(error)
        except (av.FFmpegError, OSError) as error:
            cause = cause_of(error)
        finally:
            self._packets.put((session and session.failure) or cause)

    def _paced(self, packets: Iterator[Any]) -> Iterator[Any]:
        """HLS brings seconds of video at once, which would look like overload."""
        origin = None
        for packet in packets:
            if packet.dts is not None:
                due = float(packet.dts * packet.time_base) - time.monotonic()
                origin = due if origin is None or not -MAX_LAG < due - origin < 1 else origin
                self._closed.wait(due - origin)
            yield packet

    def _unless_replayed(self, packets: Iterator[Any]) -> Iterator[Any]:
        """A recording that comes no faster than it plays looks like a camera, until it repeats."""
        key = (self._camera.name, self._camera.url)
        before, opening = _openings.get(key, []), list[int]()
        for packet in packets:
            opening.append(crc32(packet))
            if opening != before[: len(opening)]:
                _openings[key] = opening
                yield packet
            if len(opening) == REPLAY_PACKETS:
                break
        if before and opening and opening == before[: len(opening)]:
            raise InputError("the server sends the same video again: a recording, not a camera")
        yield from packets


def _open(camera: Camera, hwaccel: Any) -> Video:
    if not (url := camera.login_url()):
        return _open_webcam(camera.url)
    options = {"fpsprobesize": "0", "analyzeduration": "500000"}
    if url.scheme.startswith("rtsp"):
        # The session description already says what the stream is, so skip the probe.
        options |= {"probesize": "32", "allowed_media_types": "video"}
        return open_stream(url, options | {"rtsp_transport": camera.transport}, hwaccel)
    if not url.place.endswith(".m3u8"):
        try:
            video = open_stream(url, options, hwaccel)
        except NotAVideo:
            pass
        else:
            if _has_an_end(video):
                video.close()
                raise Refused("it is a recording, not a camera: give it to `track` or `submit`")
            return video
    return open_download(WebSession(url, live=True), options, hwaccel)


def _has_an_end(video: Video) -> bool:
    # Some cameras declare a length of 2 GB or more, for players that need one.
    size = video.container.size or 0
    return 0 < size < 2**31 - 1 and video.container.format.name not in (
        "mpjpeg",
        "jpeg_pipe",
        "image2",
    )


def _open_webcam(name: str) -> Video:
    match = WEBCAM.fullmatch(name)
    assert match
    if sys.platform == "darwin":
        return open_device(f"{match[1]}:none", {"framerate": "30"}, "avfoundation")
    return open_device(f"/dev/video{match[1]}" if match[1] else name, {}, "v4l2")
