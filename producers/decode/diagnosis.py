"""Why a stream would not open, where FFmpeg's own error names the wrong cause or none."""

import socket
import ssl
from contextlib import suppress
from urllib.parse import quote, urlsplit

import av

from eyestream.producers.decode.refusals import LoginRefused, Refused
from eyestream.producers.decode.tls import bad_certificate, python_context
from eyestream.shared.urls import Url

# FFmpeg keeps this many bytes of an RTSP URL's "user:password", as it is written in the URL.
MAX_LOGIN_BYTES = 127
TIMEOUT = 3.0
_PORTS = {"rtsp": 554, "rtsps": 322, "https": 443}
# FFmpeg reads a login up to the last "@", so few characters need the three bytes of an escape.
_UNESCAPED = "!$&'()*+,;=@<>^`{|}\"\\"


def ffmpeg_address(url: Url) -> str:
    """The URL with its password, as short as it can be written."""
    login = _login(url)
    return f"{url.scheme}://{login}{'@' if login else ''}{url.rest}"


def refused_login(url: Url) -> LoginRefused:
    if url.scheme.startswith("rtsp"):
        if (length := len(_login(url))) > MAX_LOGIN_BYTES:
            return LoginRefused(
                f"user and password take {length} bytes in a URL, and FFmpeg sends only "
                f"{MAX_LOGIN_BYTES}: give the camera a shorter password"
            )
        if av.__version__.startswith("18.") and b"SHA-256" in _challenge(url):
            return LoginRefused("the camera asks for a SHA-256 digest, which needs PyAV 19")
    return LoginRefused()


def certificate_fault(url: Url) -> Refused | None:
    """What is wrong with the server's certificate, if anything. No login is sent."""
    if url.scheme in ("https", "rtsps"):
        try:
            _connect(url).close()
        except ssl.SSLCertVerificationError as error:
            return bad_certificate(error)
        except (OSError, ValueError):
            pass
    return None


def _login(url: Url) -> str:
    password = f":{quote(url.password, safe=_UNESCAPED + ':')}" if url.password else ""
    return quote(url.user, safe=_UNESCAPED) + password


def _challenge(url: Url) -> bytes:
    with suppress(OSError, ValueError), _connect(url) as connection:
        address = quote(f"{url.scheme}://{url.rest}", safe=_UNESCAPED + ":/?%[]")
        connection.sendall(f"DESCRIBE {address} RTSP/1.0\r\nCSeq: 1\r\n\r\n".encode())
        return connection.recv(4096).upper()
    return b""


def _connect(url: Url) -> socket.socket:
    place = urlsplit(f"//{url.rest}")
    connection = socket.create_connection(
        (place.hostname, place.port or _PORTS[url.scheme]), TIMEOUT
    )
    if url.scheme == "rtsp":
        return connection
    return python_context(url.ca_file).wrap_socket(connection, server_hostname=place.hostname)
