"""A web server on loopback that can be made to misbehave, and certificates for it."""

import ssl
import subprocess
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


def certificate(path, names="IP:127.0.0.1"):
    """Write a self-signed certificate to `path`, and its key beside it as `.key`."""
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2"]
    subject = ["-subj", f"/CN={path.stem}", "-addext", f"subjectAltName={names}"]
    files = ["-keyout", path.with_suffix(".key"), "-out", path]
    subprocess.run(["openssl", *request, *subject, *files], check=True, capture_output=True)
    return path


class Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.close_connection = True
        self.server.requests.append(self)
        with suppress(OSError):
            self.server.answer(self)

    def log_message(self, *_):
        pass

    def begin(self, status=200, **headers):
        self.send_response(status)
        for name, value in {"Connection": "close", **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()

    def begin_file(self, data, ranges=True):
        """Send the headers for a file, and return the bytes that are to follow them."""
        start = int(self.headers.get("Range", "bytes=0-")[6:].partition("-")[0]) if ranges else 0
        span = {"Content_Range": f"bytes {start}-{len(data) - 1}/{len(data)}"} if ranges else {}
        self.begin(206 if ranges else 200, Content_Length=len(data) - start, **span)
        return data[start:]

    def send_file(self, data, ranges=True):
        self.wfile.write(self.begin_file(data, ranges))


class WebServer(ThreadingHTTPServer):
    """Calls `answer(request)` for each GET, and keeps the requests."""

    def __init__(self, answer, certificate=None):
        super().__init__(("127.0.0.1", 0), Request)
        self.answer, self.requests = answer, []
        self.url = f"http{'s' if certificate else ''}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.socket.close()
