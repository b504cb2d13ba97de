"""Whoever can write to Redis gets nothing of a producer's that it was not started to allow."""

import base64
import os
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import msgpack
import pytest
import redis
from rig.clips import SAMPLE
from rig.processes import RedisServer, Service, free_port, get, listens, rows, wait_for

from eyestream.shared.allowance import Allowance
from eyestream.shared.cameras import Camera
from eyestream.shared.errors import InputError


@pytest.fixture
def listener():
    """A server that asks for a login, and the passwords that it is sent."""
    passwords = set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if login := self.headers.get("Authorization"):
                passwords.add(base64.b64decode(login.split()[1]).decode().partition(":")[2])
            self.send_response(401)
            self.send_header("WWW-Authenticate", 'Basic realm="x"')
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://user@127.0.0.1:{server.server_port}/video", passwords
        server.shutdown()


def test_a_producer_sends_only_the_secrets_that_it_allows(service, listener, tmp_path):
    url, passwords = listener
    (tmp_path / "key").write_text("a private file")
    cameras = {
        "file": ("--password-file", tmp_path / "key"),
        "variable": ("--password-env", "PRIVATE"),
        "authority": ("--ca-file", tmp_path / "key"),
        "usual": ("--password-env", "EYESTREAM_CAMERA_DOOR"),
    }
    for name, options in cameras.items():
        service.run("source", "add", name, url, *options)
    service.start(
        "produce",
        env=os.environ | {"PRIVATE": "a private variable", "EYESTREAM_CAMERA_DOOR": "door"},
    )
    wait_for(lambda: all(source["last_error"] for source in service.sources().values()))
    assert passwords == {"door"}
    refused = {
        name for name, source in service.sources().items() if "--allow" in source["last_error"]
    }
    assert refused == {"file", "variable", "authority"}


@pytest.mark.parametrize(
    ("fields", "allowed"),
    [
        ({"password_env": "CAM_1"}, True),
        ({"password_env": "EYESTREAM_REDIS"}, False),
        ({"password_file": "{}/in/door"}, True),
        ({"password_file": "{}/in/../outside"}, False),
        ({"password_file": "{}/in/link"}, False),
        ({"password_file": "{}/in-other/door"}, False),
        ({"password_file": "in/door"}, False),
        ({"password_file": "/run/cameras/door"}, True),
        ({"url": "webcam:1"}, True),
        ({"url": "webcam:0"}, False),
        ({"url": "/dev/v4l/../video0"}, False),
    ],
)
def test_what_an_allowance_covers(tmp_path, monkeypatch, fields, allowed):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir(), (tmp_path / "in/link").symlink_to(tmp_path / "outside")
    allowance = Allowance(("CAM_*", str(tmp_path / "in"), "webcam:1"))
    camera = Camera(
        **{"name": "a", "url": "rtsp://u@h/"} | {k: v.format(tmp_path) for k, v in fields.items()}
    )
    if allowed:
        allowance.check(camera)
    else:
        with pytest.raises(InputError, match="--allow"):
            allowance.check(camera)


def test_the_documented_login_for_followers_reads_rows_and_nothing_else():
    [rules] = re.findall(
        r"ACL SETUSER follower on >PASSWORD (.*)",
        (SAMPLE.parents[1] / "docs/cameras.md").read_text(),
    )
    with RedisServer("--user", "follower", "on", ">a", *rules.split()) as server:
        Service(server.url, "").run("source", "add", "door", "rtsp://user:secret@127.0.0.1/door")
        follower = redis.Redis(port=server.port, username="follower", password="a", protocol=2)
        for topic in ("rows", "events"):
            server.client.xadd(f"eyestream:{topic}:door", {"a": "b"})
            assert follower.xread({f"eyestream:{topic}:door": 0})
        [cameras] = server.keys("cameras")
        for command in (
            ("HGETALL", cameras),
            ("XADD", "eyestream:rows:door", "*", "a", "b"),
            ("EVAL", "return 1", 0),
        ):
            with pytest.raises(redis.exceptions.NoPermissionError):
                follower.execute_command(*command)


def test_metrics_need_the_token_that_the_dashboard_does(service):
    port = free_port()
    service.collect("--monitor", port, env=os.environ | {"EYESTREAM_TOKEN": "abc"})
    wait_for(lambda: listens(port))
    assert [get(port, path)[0] for path in ("/metrics", "/healthz", "/readyz")] == [401, 200, 200]
    assert get(port, "/metrics", Authorization="Bearer abc")[0] == 200


@pytest.mark.parametrize("collector_runs", [True, False])
def test_a_cancelled_job_leaves_its_rows_but_no_outline_of_a_head(
    service, long_clip, collector_runs
):
    worker, collector = service.start("work"), service.collect()
    service.start("produce", long_clip)
    checkpoint = service.folder / ".long.csv.checkpoint"
    wait_for(lambda: rows(service.folder / "long.csv.partial"))
    worker.kill()

    def has_outline():
        def search(value):
            if isinstance(value, dict | list):
                return any(map(search, value.values() if isinstance(value, dict) else value))
            return isinstance(value, bytes)

        return checkpoint.exists() and search(msgpack.unpackb(checkpoint.read_bytes()))

    wait_for(lambda: has_outline() and service.sources()["long"]["frames"])
    if not collector_runs:
        collector.kill()
    assert service.run("cancel", "long").returncode == 0
    if not collector_runs:
        collector.start()
    wait_for(lambda: not has_outline())
    assert rows(service.folder / "long.csv.partial")
