"""Open a file or stream with PyAV, with errors that name the cause and never the password."""

from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from eyestream.producers.decode.luma import check_size
from eyestream.shared.errors import InputError
from eyestream.shared.options import MAX_SIDE
from eyestream.shared.urls import Url

# Seconds to open a stream, and to wait for its next packet. PyAV gives up at twice the second.
NETWORK_TIMEOUTS = (10.0, 2.5)
# A playlist on a server may name other addresses, but no local file.
_NETWORK_OPTIONS = {
    "protocol_whitelist": "rtsp,rtsps,rtp,srtp,udp,tcp,tls,http,https,httpproxy,crypto"
}
# PyAV 18 refuses a file whose tags are not UTF-8 unless told; 19 takes it, and has no such option.
_ANY_TAGS = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
_PICTURES = Disposition.attached_pic | Disposition.timed_thumbnails
_UNTIMED = ("h264", "hevc", "vvc", "obu", "av1", "mjpeg", "mpjpeg", "jpeg_pipe")
# FFmpeg can show these as video.
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")


class LoginRefused(InputError):
    """The server wants another user or password."""


def cause_of(error: Exception) -> str:
    """Why PyAV failed. Only `strerror` is safe: the error's text and file name hold the URL."""
    if isinstance(error, av.error.ExitError):
        return "no answer in time"
    return str(getattr(error, "strerror", None) or type(error).__name__)


def fraction(ratio: Any) -> Fraction | None:
    """A stream's rate, time base or aspect, if it has one. PyAV 19 gives a type of its own."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio and ratio.denominator else None


def is_untimed(container: InputContainer) -> bool:
    """Whether the format has no timestamps. FFmpeg invents some, at 25 frames a second."""
    return container.format.name in _UNTIMED


def open_video(
    location: Path | Url | str, options: dict[str, str] | None = None, format: str | None = None
) -> tuple[InputContainer, VideoStream]:
    """A container that the caller must close, and its main video stream."""
    options = {"max_pixels": str(MAX_SIDE * MAX_SIDE), **(options or {})}
    settings: dict[str, Any] = {"format": format, **_ANY_TAGS}
    if isinstance(location, Url):
        target = location.reveal()
        options |= _NETWORK_OPTIONS
        settings["timeout"] = NETWORK_TIMEOUTS
    else:
        # The prefix keeps a name with a colon in it from being read as a protocol.
        target = f"file:{location}" if isinstance(location, Path) else location
    try:
        container = av.open(target, "r", options=options, **settings)
    except (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError):
        failure: InputError = LoginRefused("the login was refused: wrong user or password")
    except (av.error.InvalidDataError, av.error.EOFError):
        empty = isinstance(location, Path) and location.is_file() and not location.stat().st_size
        failure = InputError(
            "the file is empty" if empty else "not a video, or too damaged to open"
        )
    except (av.FFmpegError, OSError) as error:
        failure = InputError(cause_of(error))
    else:
        try:
            return container, _main_stream(container)
        except InputError:
            container.close()
            raise
    # Raised out here, so that PyAV's error is not even its context.
    raise failure


def _main_stream(container: InputContainer) -> VideoStream:
    kind = container.format.name
    if kind in _TEXT_FORMATS:
        raise InputError("not a video: it holds text")
    if kind in ("image2", "png_pipe", "webp_pipe", "bmp_pipe", "tiff_pipe"):
        raise InputError("a still image, not a video: use `eyestream locate`")
    streams = [stream for stream in container.streams.video if not stream.disposition & _PICTURES]
    if not streams:
        raise InputError("it has no video" + (", only audio" if container.streams.audio else ""))
    streams = [stream for stream in streams if stream.codec_context]
    if not streams:
        raise InputError("its video is in a format that FFmpeg cannot decode")
    stream = max(streams, key=_prominence)
    check_size(stream.codec_context.width, stream.codec_context.height)
    for other in container.streams:
        if other is not stream:
            other.discard = av.stream.Discard.all
    return stream


def _prominence(stream: VideoStream) -> tuple[bool, int]:
    pixels = stream.codec_context.width * stream.codec_context.height
    return Disposition.default in stream.disposition, pixels
