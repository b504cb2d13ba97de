"""Tell a recording on a web server from a camera."""

import time
from contextlib import closing, suppress
from pathlib import PurePosixPath

import av

from eyestream.producers.decode.containers import Video, is_untimed, open_download
from eyestream.producers.decode.web import BUSY_PATIENCE, Download, WebError, WebSession
from eyestream.shared.errors import InputError
from eyestream.shared.names import VIDEO_SUFFIXES
from eyestream.shared.urls import Url

# Extensions that cameras use, and those that cameras and recordings both use.
_LIVE_SUFFIXES = (".m3u8", ".mjpg", ".mjpeg")
_EITHER_SUFFIXES = (".flv", ".ts", ".264", ".h264", ".265", ".h265")
# A stream is watched this many seconds at a time. One that has come faster than it plays, by
# this factor, until it is this many seconds ahead, is more than a camera's backlog.
WATCH, FASTER, AHEAD = 1.0, 1.3, 30.0
# Frames a second that a live stream without timestamps might have.
FASTEST_CAMERA = 60
_GONE = (404, 410)


def is_recording(url: Url) -> bool:
    """Whether the URL serves a video with an end, which is read as a file and loses no frames.

    Where the server cannot be asked, the extension decides: a camera is tried again, and a
    recording fails with the cause.
    """
    suffix = PurePosixPath(url.place).suffix.lower() if "/" in url.place else ""
    try:
        session = WebSession(url, patience=BUSY_PATIENCE)
        with closing(Download(session, session.address)) as download:
            if download.headers.get_content_maintype() == "multipart":
                return False
            if not download.is_playlist and (
                download.size is not None or "ETag" in download.headers
            ):
                return True
        with closing(
            open_download(session, {"probesize": "65536", "analyzeduration": "500000"})
        ) as video:
            return download.is_playlist or bool(video.container.duration) or _ends(video)
    except InputError as error:
        if suffix in _LIVE_SUFFIXES:
            return False
        gone = isinstance(error, WebError) and error.status in _GONE
        return gone or bool(VIDEO_SUFFIXES.fullmatch(suffix) and suffix not in _EITHER_SUFFIXES)


def _ends(video: Video) -> bool:
    """Whether a stream of unknown length soon ends, or comes too fast to be live."""
    began = watched_from = time.monotonic()
    played = played_before = 0.0
    first, timed = None, not is_untimed(video.container)
    with suppress(av.FFmpegError, OSError):
        for count, packet in enumerate(video.container.demux(video.stream)):
            if not timed:
                played = count / FASTEST_CAMERA
            elif packet.dts is not None:
                first = packet.dts if first is None else first
                played = float((packet.dts - first) * packet.time_base)
            now = time.monotonic()
            if played - (now - began) > AHEAD:
                return True
            if now - watched_from > WATCH:
                if played - played_before < FASTER * (now - watched_from):
                    return False
                watched_from, played_before = now, played
    return not (video.session and video.session.failure)
