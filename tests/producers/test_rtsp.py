"""Logins and certificates of RTSP cameras."""

import signal
import socketserver
import time
from contextlib import closing
from itertools import islice, pairwise
from threading import Thread

import av
import pytest
from rig.rtsp import RtspServer
from rig.web import certificate

from eyestream.producers.decode.connection import Connection
from eyestream.producers.decode.refusals import LoginRefused, Refused
from eyestream.shared.cameras import Camera
from eyestream.shared.options import Options


def first_frames(url, ca_file=None):
    with closing(Connection(Camera("cam", url, ca_file=ca_file), Options())) as connection:
        return len(list(islice(connection.frames(), 3))), connection.rate


def test_rtsps_needs_a_certificate_that_the_system_or_the_user_trusts(
    program, clip, tmp_path, monkeypatch
):
    program("mediamtx"), program("openssl")
    ours = certificate(tmp_path / "ours.pem")
    with RtspServer(tmp_path, certificate=ours) as server:
        url = server.play(clip).replace("rtsp:", "rtsps:")
        url = url.replace(f":{server.port}/", f":{server.tls_port}/")
        with pytest.raises(Refused, match=r"not trusted: self-signed.*--ca-file"):
            first_frames(url)
        assert first_frames(url, str(ours)) == (3, 30)
        with pytest.raises(Refused, match="not valid for 'localhost'"):
            first_frames(url.replace("127.0.0.1", "localhost"), str(ours))
        monkeypatch.setenv("SSL_CERT_FILE", str(ours))
        assert first_frames(url) == (3, 30)


def test_a_long_password_works_up_to_ffmpegs_limit_which_is_then_named(program, clip, tmp_path):
    program("mediamtx")
    with RtspServer(tmp_path, password="!$*@" * 30 + "abc") as server:
        assert first_frames(server.play(clip))[0] == 3
        with pytest.raises(LoginRefused, match="take 130 bytes in a URL"):
            first_frames(server.url(password="/" * 42))


def test_a_stall_adds_nothing_to_a_cameras_time(rtsp, clip):
    with closing(Connection(Camera("cam", rtsp.play(clip)), Options())) as connection:
        frames = connection.frames()
        received = list(islice(frames, 10))
        rtsp.signal(signal.SIGSTOP)
        time.sleep(2.5)
        rtsp.signal(signal.SIGCONT)
        received += islice(frames, 100)
    assert max(b.wall_time - a.wall_time for a, b in pairwise(received)) > 2
    assert max(b.time - a.time for a, b in pairwise(received)) < 1_000_000


class WantsSha256(socketserver.StreamRequestHandler):
    """Refuses every login."""

    def handle(self):
        for line in self.rfile:
            self.server.heard += line
            if line.startswith(b"CSeq"):
                challenge = b'WWW-Authenticate: Digest realm="x", nonce="1", algorithm=SHA-256'
                self.wfile.write(b"RTSP/1.0 401 Unauthorized\r\n%s%s\r\n\r\n" % (line, challenge))


def test_a_sha256_digest_is_answered_or_named_as_the_cause():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), WantsSha256) as server:
        server.heard, server.daemon_threads = b"", True
        Thread(target=server.serve_forever, daemon=True).start()
        with pytest.raises(LoginRefused) as caught:
            first_frames(f"rtsp://me:pw@127.0.0.1:{server.server_address[1]}/cam")
        server.shutdown()
    answered = b"Authorization: Digest" in server.heard
    assert answered != av.__version__.startswith("18.")
    assert ("wrong user or password" if answered else "needs PyAV 19") in str(caught.value)
