"""Open a file or stream with PyAV, with errors that name the cause and never the password."""

import errno
from collections.abc import Callable
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

import av
from av.container import InputContainer
from av.stream import Disposition
from av.video.stream import VideoStream

from eyestream.producers.decode import cuda
from eyestream.producers.decode.luma import check_size
from eyestream.producers.decode.refusals import LoginRefused
from eyestream.shared.errors import InputError
from eyestream.shared.options import MAX_SIDE, Options
from eyestream.shared.urls import Url

if TYPE_CHECKING:  # The modules for networks take 30 ms to load, and files need none of them.
    from eyestream.producers.decode.web import Download, WebSession

# Seconds to open a stream, and to wait for its next packet.
OPEN_TIMEOUT, READ_TIMEOUT = 10.0, 5.0
# A declared frame rate above this is the tick of a clock, such as 90,000.
FASTEST_DECLARED_RATE = 2000
_NETWORK_PROTOCOLS = "rtsp,rtsps,rtp,srtp,udp,tcp,tls,http,https,httpproxy"
# These open other files that their input names, whatever its own name is.
_INDIRECT = {"concat", "dash", "hls", "imf", "mlv", "sdp", "vobsub", "webm_dash_manifest"}
_SELF_CONTAINED = ",".join(av.formats_available - _INDIRECT)
# PyAV 18 refuses a file whose tags are not UTF-8 unless told; 19 takes it, and has no such option.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
)
_PICTURES = Disposition.attached_pic | Disposition.timed_thumbnails
_UNTIMED = ("h264", "hevc", "vvc", "obu", "av1", "mjpeg", "mpjpeg", "jpeg_pipe")
# FFmpeg can show these as video.
_TEXT_FORMATS = ("tty", "bin", "xbin", "adf", "idf")
# HEIF and AVIF stills are MP4s to FFmpeg, with their tiles and depth maps as video streams.
_STILL_BRANDS = ("heic", "heix", "heim", "heis", "mif1", "mif2", "avif")
_JPEG_SUFFIXES = (".jpg", ".jpeg", ".mpo")
_NOT_A_VIDEO = "not a video, or too damaged to open"


class NotAVideo(InputError):
    """FFmpeg finds no video in the input itself. It may be a playlist."""


class Video(NamedTuple):
    """An open container and its main video stream."""

    container: InputContainer
    stream: VideoStream
    close: Callable[[], None]
    session: "WebSession | None" = None  # If urllib reads it.
    download: "Download | None" = None


def cause_of(error: Exception) -> str:
    """Why PyAV failed. Only `strerror` is safe: the error's text and file name hold the URL."""
    if isinstance(error, av.error.ExitError):
        return "no answer in time"
    return str(getattr(error, "strerror", None) or type(error).__name__)


def fraction(ratio: Any) -> Fraction | None:
    """A stream's rate, time base or aspect, if it has one. PyAV 19 gives a type of its own."""
    return Fraction(ratio.numerator, ratio.denominator) if ratio and ratio.denominator else None


def frame_rate(ratio: Any) -> Fraction | None:
    """A rate that a stream declares, if it can be one."""
    rate = fraction(ratio)
    return rate if rate and rate <= FASTEST_DECLARED_RATE else None


def is_untimed(container: InputContainer) -> bool:
    """Whether the format has no timestamps. FFmpeg invents some, at 25 frames a second."""
    return container.format.name in _UNTIMED


def with_decoder(open_with: Callable[[Any], Video], options: Options) -> Video:
    """Open a video for the options' decoder. `open_with` takes PyAV's `hwaccel`."""
    video = open_with(cuda.accelerator(options))
    decoder = video.stream.codec_context
    if decoder.is_hwaccel and decoder.codec.canonical_name not in cuda.CODECS:
        video.close()
        return open_with(None)
    return video


def open_recording(location: Path | Url, hwaccel: Any = None) -> Video:
    """A file, here or on a web server."""
    if isinstance(location, Url):
        from eyestream.producers.decode.web import WebSession

        video = open_download(WebSession(location), {}, hwaccel)
    elif location.is_file() and not location.stat().st_size:
        raise InputError("the file is empty")
    else:
        # The prefix keeps a name with a colon in it from being read as a protocol.
        video = _open(f"file:{location}", {"pattern_type": "none"}, hwaccel=hwaccel)
    path = location if isinstance(location, Path) else PurePosixPath(location.place)
    if _is_still(video.container, path.suffix):
        video.close()
        raise InputError("a still image, not a video: use `eyestream locate`")
    return video


def open_download(session: "WebSession", options: dict[str, str], hwaccel: Any = None) -> Video:
    """A file or an HLS stream, read by urllib."""
    from eyestream.producers.decode.playlists import Playlists
    from eyestream.producers.decode.web import Download

    download, playlists = Download(session, session.address), Playlists(session)
    # FFmpeg itself may open nothing.
    options = {"protocol_whitelist": "none", **options}
    try:
        if download.is_playlist:
            file = playlists.playlist(download, session.address)
            options |= {"format_whitelist": f"hls,{_SELF_CONTAINED}", "http_persistent": "0"}
            options |= {"http_multiple": "0", "live_start_index": "-1"}
            video = _open(file, options, format="hls", io_open=playlists.open, hwaccel=hwaccel)
        else:
            video = _open(download, options, hwaccel=hwaccel)
    except InputError as error:
        download.close()
        raise InputError(session.failure or playlists.last_error or str(error)) from None

    def close() -> None:
        video.close()
        download.close()

    return video._replace(close=close, session=session, download=download)


def open_stream(url: Url, options: dict[str, str], hwaccel: Any = None) -> Video:
    """A camera's endless stream. Raises NotAVideo for HLS, which `open_download` reads."""
    from eyestream.producers.decode import diagnosis, tls

    options = {"protocol_whitelist": _NETWORK_PROTOCOLS, **options}
    if url.scheme != "rtsp":  # Plain HTTP may redirect to HTTPS.
        options |= tls.ffmpeg_options(url.ca_file)
    # Over RTSP, PyAV gives up at twice the time that it is given.
    timeouts = (OPEN_TIMEOUT, READ_TIMEOUT / (2 if url.scheme.startswith("rtsp") else 1))
    failure: InputError
    try:
        address = diagnosis.ffmpeg_address(url)
        return _open(address, options, timeout=timeouts, hwaccel=hwaccel)
    except LoginRefused:
        failure = diagnosis.refused_login(url)
    except InputError as error:
        failure = (
            error if isinstance(error, NotAVideo) else diagnosis.certificate_fault(url) or error
        )
    raise failure


def open_device(name: str, options: dict[str, str], format: str) -> Video:
    """A webcam."""
    return _open(name, options, format=format)


def _open(target: Any, options: dict[str, str], **settings: Any) -> Video:
    limits = {"max_pixels": str(MAX_SIDE * MAX_SIDE), "format_whitelist": _SELF_CONTAINED}
    failure: InputError
    try:
        container = av.open(target, "r", options=limits | options, **settings, **_ANY_TAGS)
    except (av.error.HTTPUnauthorizedError, av.error.HTTPForbiddenError):
        failure = LoginRefused()
    except (av.error.InvalidDataError, av.error.EOFError):
        failure = NotAVideo(_NOT_A_VIDEO)
    except (av.FFmpegError, OSError) as error:
        failure = InputError(cause_of(error))
        if error.errno == errno.EINVAL and not settings.get("format"):
            failure = NotAVideo(
                f"{_NOT_A_VIDEO}; if it is a playlist, give the files that it names"
            )
    else:
        with ExitStack() as stack:
            stack.callback(container.close)
            return Video(container, _main_stream(container), stack.pop_all().close)
    # Raised out here, so that PyAV's error is not even its context.
    raise failure


def _is_still(container: InputContainer, suffix: str) -> bool:
    kind = container.format.name
    if kind in ("jpeg_pipe", "mjpeg"):  # A phone's photo may hold a second picture.
        return suffix.lower() in _JPEG_SUFFIXES
    if kind in ("image2", "jpeg_mpf") or kind.endswith("_pipe"):
        return True
    return container.metadata.get("major_brand") in _STILL_BRANDS


def _main_stream(container: InputContainer) -> VideoStream:
    if container.format.name in _TEXT_FORMATS:
        raise InputError("not a video: it holds text")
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
