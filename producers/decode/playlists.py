"""Fetch an HLS stream's playlists and segments for FFmpeg, and notice when it has stopped."""

import re
import time
from base64 import b64encode
from contextlib import closing, suppress
from io import BytesIO, RawIOBase
from urllib.parse import urljoin, urlsplit

import av

from eyestream.producers.decode.web import Download, WebSession
from eyestream.shared.errors import InputError

# A live playlist gains a segment within 1.5 times its target duration; twice that means dead.
DEAD_AFTER = 3
# Seconds between looks at a playlist while waiting for its first new segment.
POLL = 0.25
_ADDRESSES = re.compile(r'^(?!#)\S.*?(?=\r?$)|(?<=URI=")[^"]*', re.M)
_ENCRYPTED = "crypto+"


class Playlists:
    """`open` is PyAV's `io_open`. On failure it gives an empty file, and tells the session why."""

    def __init__(self, session: WebSession) -> None:
        self._session = session
        self._growth: dict[str, tuple[str, float]] = {}  # Each playlist's state, and since when.
        self.last_error = ""

    def open(self, address: str, _: int, options: dict[str, str]) -> BytesIO | RawIOBase:
        # FFmpeg would ask for a live playlist a thousand times more, unless it is closed.
        nothing = BytesIO(b"#EXTM3U\n#EXT-X-ENDLIST\n" if address in self._growth else b"")
        if self._session.failure:
            return nothing
        start, end = int(options.get("offset", 0)), int(options.get("end_offset", 0)) or None
        try:
            download = Download(self._session, address.removeprefix(_ENCRYPTED), start, end)
            if download.is_playlist:
                return self.playlist(download, address)
            return _decrypted(download, options) if address.startswith(_ENCRYPTED) else download
        except InputError as error:
            self.last_error = str(error)
            # One of a stream's variants may be missing while the others play.
            if address in self._growth or not urlsplit(address).path.endswith(".m3u8"):
                self._session.failure = str(error)
            return nothing

    def playlist(self, download: Download, address: str) -> BytesIO:
        """A playlist's text. For a camera, raises InputError unless it is growing.

        The segments that a camera lists when it is first asked may be of any age, so the first
        playlist is held back until it has a new one.
        """
        text = _text(download)
        if "#EXT-X-PLAYLIST-TYPE:VOD" in text:
            text += "\n#EXT-X-ENDLIST\n"
        if "#EXTINF" in text and not self._session.live and "#EXT-X-ENDLIST" not in text:
            raise InputError("it is a live stream, not a recording: its playlist has no end")
        if "#EXTINF" in text and self._session.live:
            first = not self._growth
            if first and "#EXT-X-ENDLIST" in text:
                raise InputError("the stream has ended: its playlist is closed")
            self._has_grown(address, text)
            while first and not self._has_grown(address, text):
                time.sleep(POLL)
                text = _text(Download(self._session, address))
        file = BytesIO(text.encode())
        file.name = address
        return file

    def _has_grown(self, address: str, text: str) -> bool:
        # Not by the segments' addresses, since a server may sign them anew for each request.
        sequence = re.search(r"#EXT-X-MEDIA-SEQUENCE:(\d+)", text)
        state = f"{sequence and sequence[1]} {text.count('#EXTINF')}"
        before, since = self._growth.get(address, ("", 0.0))
        if state != before:
            self._growth[address] = state, time.monotonic()
            return True
        target = re.search(r"#EXT-X-TARGETDURATION:(\d+)", text)
        if time.monotonic() - since > DEAD_AFTER * max(1, int(target[1]) if target else 10):
            raise InputError("the stream has stopped: its playlist gets no new segment")
        return False


def _text(download: Download) -> str:
    """With whole addresses, since FFmpeg does not hear where a redirect has led."""
    with closing(download):
        text = download.read().decode(errors="replace")
    return _ADDRESSES.sub(lambda match: urljoin(download.final_address, match[0]), text)


def _decrypted(download: Download, options: dict[str, str]) -> BytesIO:
    """An AES-128 segment in the clear, by FFmpeg's cipher."""
    with closing(download):
        address = (
            f"crypto:data:application/octet-stream;base64,{b64encode(download.read()).decode()}"
        )
    settings = {"key": options["key"], "iv": options["iv"], "protocol_whitelist": "crypto,data"}
    with suppress(av.FFmpegError), av.open(address, "r", "data", settings) as container:
        return BytesIO(b"".join(map(bytes, container.demux())))
    raise InputError("a segment could not be decrypted")
