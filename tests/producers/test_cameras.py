"""Cameras, against a real RTSP server."""

import json
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import islice
from threading import Thread
from urllib.parse import quote

import cv2
import make_sample
import numpy as np
import pytest
from rig.clips import SAMPLE, sample_frames
from rig.processes import (
    EYESTREAM,
    Program,
    assert_accounted_for,
    camera_rows,
    free_port,
    grows,
    rows,
    run,
    wait_for,
)
from rig.rtsp import PASSWORD, RtspServer, camera_clip

import eyestream
from eyestream.shared.camera_list import CameraList


def with_faces(table):
    return [row for row in table if row["face_id"]]


def hides_password(text):
    return (
        PASSWORD not in text and quote(PASSWORD, safe="") not in text and PASSWORD[:4] not in text
    )


@pytest.mark.parametrize(("login", "transport"), [("digest", "tcp"), ("basic", "udp")])
def test_track_follows_a_camera_for_a_duration(program, clip, tmp_path, login, transport):
    program("mediamtx")
    with RtspServer(tmp_path, login) as rtsp:
        began = time.time()
        options = ("--duration", 3, "--format", "jsonl", "--transport", transport)
        done = run("track", rtsp.play(clip), *options)
    table = [json.loads(line) for line in done.stdout.splitlines()]
    assert done.returncode == 0 and hides_password(done.stdout + done.stderr)
    assert_accounted_for(table)
    assert {row["source"] for row in table} == {f"127.0.0.1-{rtsp.port}-cam"}
    assert all(began < row["wall_time"] < time.time() for row in table)
    statuses = [row["status"] for row in table]
    assert statuses.count("tracked") > 4 * statuses.count("detected") > 0


def test_the_iterator_follows_a_camera(rtsp, clip):
    frames = list(islice(eyestream.track(rtsp.play(clip)), 30))
    assert [frame.frame for frame in frames] == list(range(30))
    assert any(frame.faces for frame in frames)


def test_a_server_that_dies_freezes_or_changes_size_is_followed(rtsp, clip, tmp_path):
    output, playing = tmp_path / "cam.csv", tmp_path / "playing.mp4"
    playing.symlink_to(clip)
    with Program(*EYESTREAM, "track", rtsp.play(playing), "-o", output) as track:
        grows(output)
        assert all(hides_password(" ".join(child.cmdline())) for child in track.family()[1:])
        rtsp.restart()
        grows(output)
        rtsp.signal(signal.SIGSTOP)
        wait_for(lambda: "no answer in time" in track.log)
        rtsp.signal(signal.SIGCONT)
        small = float(grows(output)["face_w"])
        larger = [cv2.resize(frame, (960, 540)) for frame in sample_frames()[:30]]
        (tmp_path / "next.mp4").symlink_to(camera_clip(tmp_path / "larger.mp4", larger))
        (tmp_path / "next.mp4").replace(playing)  # It plays next, on the same connection.
        wait_for(lambda: float(grows(output)["face_w"]) > 1.35 * small)
        track.signal(signal.SIGINT)
        assert track.wait() == 0 and hides_password(track.log)
    assert_accounted_for(rows(output))
    outages = [json.loads(line) for line in (tmp_path / "cam.csv.outages.jsonl").open()]
    assert [outage["cause"] for outage in outages] == ["the stream ended", "no answer in time"]
    assert outages[1]["end"] - outages[1]["start"] > 2
    assert json.loads((tmp_path / "cam.csv.meta.json").read_text())["sources"][0]["frames"] > 60


def test_a_wrong_password_is_named_and_never_shown(rtsp, clip):
    rtsp.play(clip)
    done = run("track", rtsp.url(password="n0t/this#one"))
    assert done.returncode == 1 and "wrong user or password" in done.stderr
    assert "n0t" not in done.stdout + done.stderr and "one" not in done.stderr
    with pytest.raises(eyestream.InputError, match="wrong user or password") as caught:
        list(eyestream.track(rtsp.url(password="n0t/this#one")))
    assert "n0t" not in repr(caught.value) and caught.value.__context__ is None


def test_a_camera_that_never_answers_fails_with_the_cause():
    done = run("track", f"rtsp://127.0.0.1:{free_port()}/cam?token=hunter2", "--duration", 2)
    assert done.returncode == 1 and "Connection refused" in done.stderr
    assert "hunter2" not in done.stderr
    missing = run("track", "webcam:97", "--duration", 2)
    assert missing.returncode == 1 and "webcam:97: No such file" in missing.stderr


class Mjpeg(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
        self.end_headers()
        for frame in sample_frames() * 10:
            jpeg = cv2.imencode(".jpg", frame[..., ::-1])[1].tobytes()
            head = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % len(jpeg)
            try:
                self.wfile.write(head + jpeg + b"\r\n")
            except ConnectionError:
                return
            time.sleep(0.1)


@pytest.fixture
def http():
    servers = []

    def serve(handler):
        servers.append(ThreadingHTTPServer(("127.0.0.1", 0), handler))
        Thread(target=servers[-1].serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield serve
    for server in servers:
        server.shutdown()


def test_an_http_stream_is_timed_by_the_clock(http):
    table = rows(run("track", http(Mjpeg) + "/video", "--duration", 4).stdout)
    assert_accounted_for(table)
    seconds = float(table[-1]["wall_time"]) - float(table[0]["wall_time"])
    assert with_faces(table) and float(table[-1]["time"]) == pytest.approx(seconds, abs=0.05)


def test_a_video_on_a_web_server_is_a_file(http, sample_csv):
    url = http(partial(SimpleHTTPRequestHandler, directory=SAMPLE.parent))
    assert run("track", url + "/sample.mp4").stdout == sample_csv


def test_cameras_are_added_kept_moved_and_removed(server, service, rtsp, clip, tmp_path):
    url, door, yard = rtsp.play(clip), service.folder / "door.csv", service.folder / "yard.csv"
    (tmp_path / "secret").write_text(PASSWORD + "\n")
    config = f'[cameras.yard]\nurl = "{rtsp.url(password="")}"\npassword_env = "YARD"\n'
    (tmp_path / "cameras.toml").write_text(config)
    options = ("--config", tmp_path / "cameras.toml", "--camera-list", tmp_path / "list")
    options += ("--allow", tmp_path / "secret")
    settings = {"env": os.environ | {"YARD": PASSWORD}}
    service.start("work", "--workers", 2)
    collector = service.collect()
    producers = [service.start("produce", *options, **settings) for _ in range(2)]
    add = ("source", "add", "door", rtsp.url(password=""), "--password-file", tmp_path / "secret")
    assert service.run(*add).returncode == 0
    assert "--replace" in service.run("source", "add", "door", url).stderr
    grows(door), grows(yard)
    assert [c["name"] for c in json.loads(service.run("source", "list", "--json").stdout)] == [
        *("door", "yard")
    ]
    assert hides_password(str([server.client.dump(key) for key in server.keys("cameras")]))

    def holders():
        return {server.client.hget(key, "producer") for key in server.keys("job:*")} - {None}

    wait_for(lambda: len(holders()) == 2, "each producer to have a camera")
    [(_, [(_, first)])] = server.client.xread({"eyestream:rows:door": 0}, count=1)
    assert json.loads(first[b"row"])["source"] == "door"

    producers[0].kill()
    wait_for(lambda: len(holders()) == 1, "the cameras to move")
    server.restart()
    grows(door, 45), grows(yard)
    collector.restart()
    wait_for(lambda: all(s["state"] == "running" for s in service.status()["sources"]))
    grows(door, 45)
    # As when the machine restarts: only the producer's file still knows of the door.
    producers[1].kill(), server.restart(), producers[1].start()
    grows(door, 45)

    assert "configuration file" in service.run("source", "remove", "yard").stderr
    assert service.run("source", "remove", "door").returncode == 0
    wait_for(lambda: [source["name"] for source in service.status()["sources"]] == ["yard"])
    assert not server.client.exists("eyestream:rows:door")
    assert (producers[1].stop(), collector.stop()) == (0, 0)
    for path in (door, yard):
        assert_accounted_for(rows(path))
    assert hides_password(service.logs + door.read_text())


def test_cameras_that_differ_only_in_their_query_are_two_sources(service, rtsp, clip):
    url = rtsp.play(clip)
    service.start("work"), service.collect()
    first = service.start("produce", f"{url}?channel=1", "--name", "door")
    grows(service.folder / "door.csv")
    assert (
        service.run("produce", f"{url}?channel=2", "--name", "door", "--duration", 2).returncode
        == 0
    )
    metadata = json.loads(
        wait_for(lambda: [*service.folder.glob("door-2.csv.meta.json")])[0].read_text()
    )
    assert metadata["sources"][0]["input"].endswith("channel-2") and rows(
        service.folder / "door-2.csv"
    )
    twice = service.run("produce", f"{url}?channel=1", "--name", "door", "--duration", 1)
    assert twice.returncode == 1 and "another producer" in twice.stderr and first.running


def test_new_settings_take_effect_at_once_and_begin_a_new_file(service, rtsp, clip):
    door = service.folder / "door.csv"
    service.start("work"), service.collect()
    service.run("source", "add", "door", rtsp.play(clip), "--max-faces", 3)
    producer = service.start("produce")
    plain = grows(door)
    producer.stop()
    service.start("produce", "--mirrored", "--smooth", "--no-reuse")
    mirrored = grows(door)
    assert float(plain["left_x"]) > float(plain["right_x"])
    assert float(mirrored["left_x"]) < float(mirrored["right_x"])
    assert_accounted_for(camera_rows(door))
    paths = wait_for(
        lambda: len(found := sorted(service.folder.glob("*.meta.json"))) == 2 and found
    )
    settings = [json.loads(path.read_text())["settings"] for path in paths]
    shown = [
        [each[name] for name in ("mirrored", "smooth", "reuse", "max_faces")] for each in settings
    ]
    assert shown == [[False, False, True, 3], [True, True, False, 3]]


def test_a_camera_waits_for_its_model_and_keeps_it_through_a_restart(server, service, rtsp, clip):
    door = service.folder / "door.csv"
    service.start("work"), service.collect(), service.start("produce")
    wait_for(lambda: service.status()["workers"])
    service.run("source", "add", "door", rtsp.play(clip), "--model", "ipd")
    assert grows(door)["left_state"] == ""  # That method gives none.
    [worker] = service.programs[0].family("worker")
    server.restart(), worker.kill()
    assert grows(door)["left_state"] == ""


def test_a_camera_removed_while_its_producer_was_down_stays_removed(
    server, service, rtsp, clip, tmp_path
):
    service.collect()
    producer = service.start("produce", "--camera-list", tmp_path / "list")
    for name in ("door", "yard"):
        service.run("source", "add", name, rtsp.url())
    wait_for(lambda: (tmp_path / "list").exists() and b"yard" in (tmp_path / "list").read_bytes())
    producer.kill()
    assert service.run("source", "remove", "door").returncode == 0
    wait_for(lambda: b"door" in (service.folder / ".eyestream/removed-cameras").read_bytes())
    server.restart(), producer.start()
    listed = wait_for(lambda: json.loads(service.run("source", "list", "--json").stdout))
    assert [camera["name"] for camera in listed] == ["yard"]


def test_frames_analysed_while_no_collector_runs_outlast_a_removal(service, rtsp, clip):
    door, add = service.folder / "door.csv", ("source", "add", "door", rtsp.play(clip))
    service.start("work"), service.run(*add)
    producer = service.start("produce")
    wait_for(lambda: sum(worker["frames"] for worker in service.status()["workers"]) > 30)
    producer.stop()
    service.run("source", "remove", "door"), service.run(*add), producer.start()
    began = time.time()
    service.collect()
    grows(door)
    assert_accounted_for(rows(door))
    assert len([row for row in with_faces(rows(door)) if float(row["wall_time"]) < began]) > 20


def test_a_camera_whose_worker_is_on_another_host_sends_little(server, service, rtsp, tmp_path):
    frames = [np.full((1080, 1920, 3), 90, np.uint8) for _ in range(15)]
    for frame, face in zip(frames, sample_frames(), strict=False):
        frame[300:660, 900:1540] = face
    url, door = rtsp.play(camera_clip(tmp_path / "hd.mp4", frames)), service.folder / "door.csv"
    service.start("work", "--sockets", tmp_path), service.collect()
    wait_for(lambda: service.status()["workers"])
    service.start("produce", url, "--name", "door")

    def sample():
        row = grows(door)
        return row, server.client.info("stats")["total_net_input_bytes"]

    (first, before), _, (last, after) = sample(), sample(), sample()
    assert (after - before) / (int(last["frame"]) - int(first["frame"])) < 4e6 / 30
    eyes = np.add([make_sample.pupils(index)[0] for index in range(15)], (900, 300))
    assert np.linalg.norm(eyes - (float(last["left_x"]), float(last["left_y"])), axis=1).min() < 4


def test_producers_that_start_together_can_share_a_camera_list(tmp_path):
    def save(_):
        CameraList().save(tmp_path / "list")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(save, range(100)))
    CameraList().load(tmp_path / "list")
    assert (tmp_path / "list").stat().st_mode & 0o777 == 0o600


def test_with_no_worker_every_frame_is_dropped_and_little_is_held(server, service, rtsp, clip):
    service.collect("--rotate-size", "3KB")
    service.start("produce", rtsp.play(clip), "--name", "cam")
    wait_for(lambda: len(list(service.folder.glob("cam.2*.csv"))) >= 2)
    assert sum(map(server.client.xlen, server.keys("live*"))) <= 1
    worker = service.start("work")
    wait_for(lambda: service.status()["sources"][0]["rate"] > 0)
    worker.signal(signal.SIGSTOP)
    dropped = service.status()["sources"][0]["dropped"]
    wait_for(lambda: service.status()["sources"][0]["dropped"] > dropped + 30)
    assert [program.stop() for program in service.programs[1::-1]] == [0, 0]
    table = [row for path in sorted(service.folder.glob("cam*.csv")) for row in rows(path)]
    assert_accounted_for(table)
    assert table[0]["status"] == table[-1]["status"] == "dropped" and with_faces(table)


RECONNECT = """
import json, sys, time, psutil
from eyestream.producers.cameras import feed as camera_feed
from eyestream.shared.cameras import Camera
from eyestream.shared.errors import InputError
from eyestream.shared.options import Options
from eyestream.producers.cameras.roster import camera_job
from eyestream.shared.transport.memory import Memory

me, samples = psutil.Process(), []

class Brief(camera_feed.Connection):
    def frames(self):
        for count, received in enumerate(super().frames()):
            yield received
            if count == 1:
                samples.append((me.memory_info().rss, me.num_fds(), me.num_threads()))
                raise InputError("cut")

camera_feed.Connection, camera_feed.FIRST_BACKOFF = Brief, 0
camera = Camera("cam", sys.argv[1])
feed = camera_feed.CameraFeed(camera, camera_job(camera, "", Options()), Memory())
feed.start()
while len(samples) < 220:
    time.sleep(0.1)
print(json.dumps([samples[19], samples[219]]))
"""


def test_two_hundred_reconnects_leak_nothing(rtsp, tmp_path):
    url = rtsp.play(camera_clip(tmp_path / "keys.mp4", sample_frames()[:10], keyframes=1))
    command = [EYESTREAM[0], "-P", "-c", RECONNECT, url]
    done = subprocess.run(command, capture_output=True, timeout=300, check=True)
    (memory, *handles), (later_memory, *later_handles) = json.loads(done.stdout)
    assert later_handles == handles
    assert later_memory - memory < 4 << 20  # One leaked frame for each would be 69 MB.
