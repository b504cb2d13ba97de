"""A small read-only HTTP server."""

import socket
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.message import Message
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import NamedTuple
from urllib.parse import parse_qsl, urlsplit

from eyestream.shared.errors import EyestreamError

# The page may load and ask for only what this server has, and nothing is stored on the way.
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data: blob:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


class Request(NamedTuple):
    path: str
    query: Mapping[str, str]
    headers: Message


class Response(NamedTuple):
    body: bytes
    status: HTTPStatus = HTTPStatus.OK
    kind: str = "text/plain; charset=utf-8"
    headers: tuple[tuple[str, str], ...] = ()


@contextmanager
def listening(host: str, port: int, answer: Callable[[Request], Response]) -> Iterator[int]:
    """Serve GET requests in the background. Gives the port."""

    class Handler(BaseHTTPRequestHandler):
        timeout = 10  # A silent client must not hold a thread for ever.

        def do_GET(self) -> None:
            url = urlsplit(self.path)
            try:
                response = answer(Request(url.path, dict(parse_qsl(url.query)), self.headers))
            except EyestreamError as error:
                response = Response(f"{error}\n".encode(), HTTPStatus.SERVICE_UNAVAILABLE)
            self.send_response(response.status)
            size = ("Content-Length", str(len(response.body)))
            for header in (
                *_HEADERS.items(),
                *response.headers,
                ("Content-Type", response.kind),
                size,
            ):
                self.send_header(*header)
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(response.body)

        def log_message(self, *_: object) -> None:
            """Nothing: a request's line may hold the token."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    try:
        server = Server((host, port), Handler)
    except OSError as error:
        raise EyestreamError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    with server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
