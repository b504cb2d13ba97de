"""Files on a web server, read so that a paused or dropped download goes on.

FFmpeg's own client cannot resume without byte ranges, and forgets whom to trust when it follows a
playlist. So recordings and playlists come through urllib, and only endless streams through FFmpeg.
"""

import io
import ssl
import time
from http.client import HTTPException, HTTPResponse, IncompleteRead, responses
from string import punctuation
from urllib import request
from urllib.error import HTTPError, URLError
from urllib.parse import quote, urlsplit

from eyestream.producers.decode.refusals import LoginRefused, Refused
from eyestream.producers.decode.tls import bad_certificate, python_context
from eyestream.shared.errors import InputError
from eyestream.shared.urls import Url

# Seconds that a server may be silent before it is asked again, for a recording and for a camera.
PAUSE, LIVE_PAUSE = 30.0, 5.0
# Seconds of asking again: a busy server at the start, and any failure once bytes have come.
BUSY_PATIENCE, RESUME_PATIENCE = 8.0, 60.0
FIRST_RETRY, LAST_RETRY = 0.25, 4.0
# Bytes that it is quicker to read and drop than to skip with a new request.
SHORT_SKIP = 1 << 18
# Bytes kept from a file's start, to tell what it is and whether it has changed.
HEAD_BYTES = 1024
_BUSY = (408, 429, 500, 502, 503, 504)


class WebError(InputError):
    """A request failed. `status` is the server's answer, if it gave one."""

    def __init__(self, cause: str, status: int | None = None) -> None:
        super().__init__(cause)
        self.status = status


class WebSession:
    """The requests made for one source. Its login goes only to the host that was given."""

    def __init__(self, url: Url, live: bool = False, patience: float = RESUME_PATIENCE) -> None:
        self.patience = 0 if live else patience  # Seconds for which a broken download is resumed.
        self._pause = LIVE_PAUSE if live else min(PAUSE, patience)
        self.address = f"{url.scheme}://{url.rest}"
        self.live = live  # A camera reconnects by itself, so nothing is asked for again.
        self.failure = ""  # Why a file ended before its end. FFmpeg is told only that it ended.
        logins = request.HTTPPasswordMgrWithDefaultRealm()
        if url.user or url.password:
            host = url.rest.partition("/")[0].partition("?")[0]
            logins.add_password(None, f"{url.scheme}://{host}", url.user, url.password)
        # Built by hand, because the usual opener would also follow a playlist to a local file.
        self._opener = request.OpenerDirector()
        for handler in (
            request.ProxyHandler(),
            request.HTTPHandler(),
            request.HTTPSHandler(context=python_context(url.ca_file)),
            request.HTTPRedirectHandler(),
            request.HTTPCookieProcessor(),
            request.HTTPDigestAuthHandler(logins),
            request.HTTPBasicAuthHandler(logins),
            request.HTTPErrorProcessor(),
            request.HTTPDefaultErrorHandler(),
            request.UnknownHandler(),
        ):
            self._opener.add_handler(handler)
        self._opener.addheaders = [("User-Agent", "eyestream"), ("Accept", "*/*")]

    def get(self, address: str, offset: int = 0) -> HTTPResponse:
        """One request, for the bytes from `offset` on. Errors never hold the address."""
        failure: InputError
        try:
            wanted = request.Request(quote(address, safe=punctuation))
            wanted.add_header("Range", f"bytes={offset}-")
            response: HTTPResponse = self._opener.open(wanted, timeout=self._pause)
            return response
        except HTTPError as error:
            refused = error.code in (401, 403)
            answer = f"the server answered {error.code} {responses.get(error.code, '')}".strip()
            failure = LoginRefused() if refused else WebError(answer, error.code)
            error.close()
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, URLError) else error
            bad = isinstance(cause, ssl.SSLCertVerificationError)
            failure = bad_certificate(cause) if bad else WebError(_cause_of(cause))  # type: ignore[arg-type]
        raise failure


class Download(io.RawIOBase):
    """A file on a server, or its bytes from `start` to `end`. Raises InputError only in opening."""

    def __init__(
        self, session: WebSession, address: str, start: int = 0, end: int | None = None
    ) -> None:
        self._session, self._address, self._end = session, address, end
        self._response: HTTPResponse | None = None
        self._position = self._response_at = start
        self._version: tuple[object, ...] = ()
        self._head = b""
        self.size: int | None = None
        self.name = urlsplit(address).path  # FFmpeg looks at the extension.
        deadline, pause = time.monotonic() + min(session.patience, BUSY_PATIENCE), FIRST_RETRY
        while True:
            try:
                response = self._connect()
                break
            except WebError as error:
                if error.status not in _BUSY or time.monotonic() >= deadline:
                    raise
                time.sleep(pause)
                pause = min(2 * pause, LAST_RETRY)
        self.headers, self.final_address = response.headers, response.url
        self.has_ranges: bool = response.status == 206
        if not start:
            while len(self._head) < HEAD_BYTES and (more := self.read(HEAD_BYTES - self.tell())):
                self._head += more
            self._position = 0

    @property
    def is_playlist(self) -> bool:
        return self._head.startswith(b"#EXTM3U")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        # Without ranges each seek downloads all before it. Only MP4 may need that, for its index.
        worth_it = self.has_ranges or self._head[4:8] in (b"ftyp", b"wide", b"mdat")
        return worth_it and self.size is not None and self._end is None

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.size or 0)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        """Some bytes, or none at the end. A failure looks like the end, and is in the session."""
        if size < 0:
            return b"".join(iter(lambda: self.read(SHORT_SKIP), b""))
        if (end := self._end or self.size) is not None:
            size = min(size, end - self._position)
        if size <= 0 or self._session.failure:
            return b""
        data = self._head[self._position : self._position + size] or self._read_or_resume(size)
        self._position += len(data)
        return data

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._response = None

    def _read_or_resume(self, size: int) -> bytes:
        deadline, pause = None, FIRST_RETRY
        while True:
            try:
                return self._read_once(size)
            except (InputError, OSError, HTTPException) as error:
                self.close()
                deadline = deadline or time.monotonic() + self._session.patience
                status = error.status if isinstance(error, WebError) else None
                final = isinstance(error, Refused) or status not in (None, *_BUSY)
                if final or time.monotonic() >= deadline:
                    self._session.failure = _cause_of(error)
                    return b""
            time.sleep(pause)
            pause = min(2 * pause, LAST_RETRY)

    def _read_once(self, size: int) -> bytes:
        ahead = self._position - self._response_at
        if not self._response or ahead < 0 or (ahead > SHORT_SKIP and self.has_ranges):
            self._connect()
        assert self._response
        while True:
            ahead = self._position - self._response_at
            data = self._response.read1(min(ahead, SHORT_SKIP) or size)
            known = self._head[self._response_at : self._response_at + len(data)]
            if not data.startswith(known):
                raise Refused("the file changed on the server")
            self._response_at += len(data)
            if not data and (ahead or self.size is not None):
                raise IncompleteRead(b"")
            if not ahead:
                return data

    def _connect(self) -> HTTPResponse:
        """Ask for the bytes from the position on. A server without ranges starts from 0."""
        self.close()
        response = self._response = self._session.get(self._address, self._position)
        partial = response.status == 206
        total = response.headers.get("Content-Range", "").rpartition("/")[2]
        size = (int(total) if total.isdecimal() else None) if partial else response.length
        version = (size, response.headers.get("ETag") or response.headers.get("Last-Modified"))
        if self._version and version != self._version:
            raise Refused("the file changed on the server")
        self._version, self.size = version, size
        self._response_at = self._position if partial else 0
        return response


def _cause_of(error: object) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, IncompleteRead | ConnectionResetError):
        return "the server closed the connection"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    return (
        getattr(error, "strerror", None) or "the address or the server's answer is not valid HTTP"
    )
