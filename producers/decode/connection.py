"""One connection to a camera, as frames with the time that each was received."""

import sys
import time
from collections.abc import Iterator
from fractions import Fraction
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any, NamedTuple

import av

from eyestream.producers.decode.clocks import CameraClock
from eyestream.producers.decode.containers import cause_of, fraction, open_video
from eyestream.shared.cameras import WEBCAM, Camera
from eyestream.shared.errors import InputError
from eyestream.shared.options import Options

# Seconds that a packet may wait for the decoder before decoding skips to the next keyframe.
MAX_LAG = 0.2
# These formats have no timestamps; FFmpeg invents some at 25 frames a second.
_UNTIMED = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")


class Received(NamedTuple):
    time: int
    wall_time: float
    frame: av.VideoFrame | None  # None if it was not decoded.


class Connection:
    """A thread only reads, so that the socket never backs up and receive times are true."""

    def __init__(self, camera: Camera, options: Options) -> None:
        self._options = options
        if url := camera.login_url():
            settings = {"fpsprobesize": "0", "analyzeduration": "500000"}
            if url.scheme.startswith("rtsp"):
                # The session description already says what the stream is, so skip the probe.
                settings |= {"probesize": "32", "allowed_media_types": "video"}
                settings["rtsp_transport"] = camera.transport
            self._container, self._stream = open_video(url, settings)
        else:
            self._container, self._stream = open_video(*_webcam(camera.url))
        # Frame threads would each hold a frame back.
        self._stream.codec_context.thread_type = "SLICE"
        self._stream.codec_context.thread_count = 1
        self._packets: SimpleQueue[tuple[float, Any] | str] = SimpleQueue()
        self._closed = Event()
        self._reader = Thread(target=self._read, daemon=True)
        self._reader.start()

    @property
    def pixel_aspect(self) -> Fraction | None:
        return fraction(self._stream.codec_context.sample_aspect_ratio)

    def close(self) -> None:
        self._closed.set()
        self._reader.join()
        self._container.close()

    def frames(self) -> Iterator[Received]:
        """Every frame from the first keyframe on. Always ends with an InputError that says why."""
        timed = self._container.format.name not in _UNTIMED
        clock = CameraClock(fraction(self._stream.time_base) if timed else None)
        decoder = self._stream.codec_context
        started = skipping = False
        while not isinstance(item := self._packets.get(), str):
            received, packet = item
            late = time.time() - received > MAX_LAG
            decoded = []
            if late and started and not skipping:
                decoded = _decode(decoder, None) or []
                decoder.flush_buffers()
            skipping = late or (skipping and not packet.is_keyframe)
            frames = None if skipping else _decode(decoder, packet)
            for frame in frames or decoded:
                started = True
                yield Received(clock.time(frame.pts, received), received, frame)
            if frames is None and (started or late):
                started = True
                yield Received(clock.time(packet.pts, received), received, None)
        raise InputError(item)

    def _read(self) -> None:
        cause = "the stream ended"
        paced, origin = self._container.format.name == "hls", None
        try:
            for packet in self._container.demux(self._stream):
                if paced and packet.dts is not None:
                    # HLS brings seconds of video at once, which would look like overload.
                    due = float(packet.dts * packet.time_base) - time.monotonic()
                    origin = due if origin is None or abs(due - origin) > 1 else origin
                    self._closed.wait(due - origin)
                if self._closed.is_set():
                    break
                if packet.size:
                    self._packets.put((time.time(), packet))
        except (av.FFmpegError, OSError) as error:
            cause = cause_of(error)
        finally:
            self._packets.put(cause)


def _decode(decoder: Any, packet: Any) -> list[av.VideoFrame] | None:
    try:
        return list(decoder.decode(packet))
    except av.FFmpegError:
        return None


def _webcam(name: str) -> tuple[str, dict[str, str], str]:
    match = WEBCAM.fullmatch(name)
    assert match
    if sys.platform == "darwin":
        return f"{match[1]}:none", {"framerate": "30"}, "avfoundation"
    return f"/dev/video{match[1]}" if match[1] else name, {}, "v4l2"
