"""A real RTSP server (mediamtx) on loopback, with a clip playing on it as a camera."""

import json
import random
import time
from contextlib import suppress
from threading import Event, Thread
from urllib.parse import quote

import av

from rig.clips import encode, looped_packets
from rig.processes import Program, free_port, listens, wait_for

USER, PASSWORD = "cam", "s3cr@t#Pw"


def camera_clip(path, frames, keyframes=15):
    """A clip encoded as cameras do it: no reordering, and headers with each keyframe."""
    x264 = f"keyint={keyframes}:min-keyint={keyframes}:scenecut=0:repeat-headers=1"
    return encode(path, frames, bf=0, crf=23, **{"x264-params": x264})


class RtspServer(Program):
    def __init__(self, folder, login="digest", password=PASSWORD, certificate=None):
        """With a `certificate` from `rig.web`, it also serves rtsps on `tls_port`."""
        self.port, self.tls_port, self._password = free_port(), free_port(), password
        rtp = random.randrange(10000, 15000) * 2
        permissions = [{"action": "publish"}, {"action": "read"}]
        settings = {
            "logLevel": "error",
            "rtspAddress": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp", "udp"],
            "rtpAddress": f"127.0.0.1:{rtp}",
            "rtcpAddress": f"127.0.0.1:{rtp + 1}",
            "rtspAuthMethods": [login],
            "authInternalUsers": [{"user": USER, "pass": password, "permissions": permissions}],
            "paths": {"all_others": {}},
            **dict.fromkeys(("rtmp", "hls", "webrtc", "srt"), False),
        }
        if certificate:
            settings |= {
                "rtspEncryption": "optional",
                "rtspsAddress": f"127.0.0.1:{self.tls_port}",
                "srtpAddress": f"127.0.0.1:{rtp + 2}",
                "srtcpAddress": f"127.0.0.1:{rtp + 3}",
                "rtspServerCert": str(certificate),
                "rtspServerKey": str(certificate.with_suffix(".key")),
            }
        (folder / "mediamtx.yml").write_text(json.dumps(settings))
        self._stop, self._players = Event(), []
        super().__init__("mediamtx", folder / "mediamtx.yml", cwd=folder)

    def start(self):
        super().start()
        wait_for(lambda: listens(self.port) or not self.running, "mediamtx")
        if not self.running:
            raise RuntimeError(self.log)

    def __exit__(self, *_):
        self._stop.set()
        super().__exit__()
        for player in self._players:
            player.join()

    def url(self, path="cam", password=None):
        """With the password as a user would type it."""
        password = self._password if password is None else password
        return f"rtsp://{USER}{password and ':'}{password}@127.0.0.1:{self.port}/{path}"

    def play(self, clip, path="cam"):
        """Publish the clip in real time for ever, and again whenever the server comes back."""
        started = Event()
        self._players.append(Thread(target=self._play, args=(clip, path, started), daemon=True))
        self._players[-1].start()
        wait_for(started.is_set, "the camera")
        return self.url(path)

    def _play(self, clip, path, started):
        url, options = self.url(path, quote(self._password, safe="!$*@")), {"rtsp_transport": "tcp"}
        while not self._stop.wait(0.05):
            with (
                suppress(av.FFmpegError, OSError),
                av.open(clip) as original,
                av.open(url, "w", "rtsp", options=options) as container,
            ):
                stream = container.add_stream_from_template(original.streams.video[0])
                container.start_encoding()
                began = time.monotonic()
                for packet in looped_packets(clip):
                    due = began + float(packet.dts * packet.time_base)
                    if self._stop.wait(max(0, due - time.monotonic())):
                        break
                    packet.stream = stream
                    container.mux(packet)
                    started.set()
