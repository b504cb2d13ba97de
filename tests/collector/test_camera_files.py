"""A camera's rows cannot be made again, so nothing done to its file loses or doubles one."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path
from secrets import token_hex

import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rig.processes import (
    EYESTREAM,
    Program,
    RedisServer,
    assert_accounted_for,
    camera_rows,
    free_port,
    grows,
    rows,
    run,
    wait_for,
)
from strategies import JOB, face_at

from eyestream.collector import camera_file
from eyestream.collector.camera_file import Rotation
from eyestream.collector.folder import Folder
from eyestream.collector.held import HeldJob
from eyestream.shared.messages import Capture, pack_result
from eyestream.shared.packing import pack
from eyestream.shared.store import Address, Store
from eyestream.tracks.events import events
from eyestream.tracks.reading import read_frames
from eyestream.tracks.schema import Sighting

CAMERA = JOB._replace(kind="camera", name="door", origin="rtsp://door", private=True)


class Bench:
    """One camera's results through a collector that can be killed, as if from Redis."""

    def __init__(self, shard, folder, format="csv"):
        self.shard, self.folder, self.format = shard, Path(folder), format
        self.door = self.folder / f"door.{format}"
        self.unacknowledged, self.count, self.connection, self.index = [], 0, 0, 0
        self.start()

    def start(self):
        self.output = Folder(self.folder, self.format, False, Rotation(), event_files=True)
        self.held = HeldJob(self.shard, self.output, self.output.open(CAMERA), lambda *_: None, "")
        self.held.write([]), self.held.checkpoint_now()
        self.held.take(self.unacknowledged)

    def frames(self, count=7):
        for _ in range(count):
            wall, state = (
                1e9 + self.count / 30 + 5 * self.connection,
                "closed" if self.count % 23 > 18 else "open",
            )
            capture = Capture(
                pack(CAMERA), str(self.connection), self.index, (self.index * 33_333,), (wall,)
            )
            result = pack_result([Sighting([face_at(0, state, state)])])
            self.count, self.index = self.count + 1, self.index + 1
            self.unacknowledged.append(
                (b"%d-0" % self.count, {b"capture": pack(capture), b"outcome": result})
            )
            self.held.take(self.unacknowledged[-1:])

    def reconnect(self):
        self.connection, self.index = self.connection + 1, 0
        self.frames(1)

    def checkpoint(self):
        self.output.checkpoint(self.held.source)()
        self.unacknowledged = []

    def rotate(self):
        self.output._files[CAMERA.id].rotate()

    def kill(self, meanwhile=lambda: None):
        self.output.release(self.held.source, save=False), self.output.close()
        meanwhile()
        self.start()

    def lose_redis(self):
        self.unacknowledged = []
        self.kill()

    def finish(self):
        self.held.source.finish(may_go_on=True)
        self.held.write([])
        self.output.finish(self.held.source)(), self.output.close()

    def finish_and_go_on(self):
        self.finish()
        self.unacknowledged = []
        self.start(), self.reconnect()

    def tear(self):
        self.kill(lambda: self.door.open("a").write("door,9999,3"))

    def move(self):
        if self.door.exists():
            self.door.replace(self.folder / f"moved-{token_hex(4)}.csv")

    def copy_and_empty(self):
        if self.door.exists():
            shutil.copy(self.door, self.folder / f"moved-{token_hex(4)}.csv")
            os.truncate(self.door, 0)

    def edit(self):
        if self.door.exists():
            self.door.with_name("edited").write_text(
                self.door.read_text().replace("door", '"door"', 1)
            )
            self.door.with_name("edited").replace(self.door)

    def tracks(self):
        paths = (
            path for path in self.folder.glob(f"*.{self.format}") if ".events." not in path.name
        )
        tracks = [list(read_frames(path)) for path in paths if path.stat().st_size]
        return [
            frame
            for track in sorted(filter(None, tracks), key=lambda t: t[0].frame)
            for frame in track
        ]


@pytest.fixture(scope="module")
def shard():
    with RedisServer() as server:
        yield Store(Address(server.url)).hub


OWN = (
    "frames",
    "frames",
    "reconnect",
    "checkpoint",
    "rotate",
    "kill",
    "lose_redis",
    "finish_and_go_on",
)
OTHERS = ("move", "copy_and_empty", "edit")


@given(st.lists(st.tuples(st.sampled_from((*OWN, "tear", *OTHERS)), st.booleans()), max_size=14))
def test_whatever_happens_each_frame_has_one_true_row(shard, steps):
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(shard, folder)
        bench.frames()
        for step, while_dead in steps:
            if step in OTHERS and while_dead:
                bench.kill(getattr(bench, step))
            else:
                getattr(bench, step)()
            bench.frames(3)
        bench.finish()
        frames = bench.tracks()
    assert [frame.frame for frame in frames] == list(range(bench.count))
    assert all(
        frame.faces and frame.time == pytest.approx(frame.wall_time - 1e9, abs=0.01)
        for frame in frames
    )


@settings(max_examples=30)
@given(st.lists(st.sampled_from(OWN), max_size=14))
def test_the_events_beside_a_track_are_those_read_from_it(shard, steps):
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(shard, folder)
        for step in ("frames", *steps):
            getattr(bench, step)(), bench.frames(9)
        bench.frames(23), bench.finish()
        paths = [*sorted(bench.folder.glob("door.2*.events.csv")), bench.folder / "door.events.csv"]
        written = [(row["kind"], int(row["frame"])) for path in paths for row in rows(path)]
        assert written == [
            (each.kind, each.frame) for each in events(bench.tracks()) if not each.ongoing
        ]


def test_parquet_is_made_beside_the_loop_and_after_a_kill(shard, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(camera_file, "convert_set_aside", lambda _: None)  # It never gets done.
        bench = Bench(shard, tmp_path, "parquet")
        bench.frames(), bench.rotate(), bench.frames()
    assert not list(tmp_path.glob("*.parquet"))
    bench.kill(), bench.frames(), bench.finish()
    assert [frame.frame for frame in bench.tracks()] == list(range(21))
    [rotated] = tmp_path.glob("door.2*Z.parquet")
    assert (
        json.loads(pyarrow.parquet.read_metadata(rotated).metadata[b"eyestream"])["sources"][0][
            "frames"
        ]
        == 7
    )


@pytest.mark.parametrize(("format", "options"), [("csv", ()), ("parquet", ("--overwrite",))])
def test_the_same_track_command_goes_on_after_a_kill_and_after_its_end(
    rtsp, clip, tmp_path, format, options
):
    door = tmp_path / f"door.{format}"
    growing = door if format == "csv" else tmp_path / "door.parquet.partial"
    command = ("track", rtsp.play(clip), "-o", door, "--blinks", tmp_path / "blinks.csv", *options)
    with Program(*EYESTREAM, *command):
        wait_for(lambda: growing.exists() and growing.read_text().count("\n") > 40)
    first = growing.read_text().count("\n") - (format == "csv")
    assert run(*command, "--duration", 2).returncode == 0
    frames = list(read_frames(door))
    assert [frame.frame for frame in frames] == list(range(len(frames))) and len(frames) > first
    assert len((tmp_path / f"{door.name}.outages.jsonl").read_text().splitlines()) == 1
    if not options:
        assert run(*command, "--duration", 2).returncode == 0
        assert_accounted_for(rows(door))
        blinks = [
            each.frame
            for each in events(read_frames(door))
            if each.kind in ("blink", "closure") and not each.ongoing
        ]
        assert [int(row["frame"]) for row in rows(tmp_path / "blinks.csv")] == blinks


def test_overwrite_sets_a_cameras_rows_aside_and_only_once_a_frame_comes(rtsp, clip, tmp_path):
    door, url = tmp_path / "door.csv", rtsp.play(clip)
    run("track", url, "-o", door, "--duration", 2)
    before = door.read_text()
    dead = run(
        "track", f"rtsp://127.0.0.1:{free_port()}/cam", "-o", door, "--overwrite", "--duration", 1
    )
    assert dead.returncode == 1 and door.read_text() == before
    again = run("track", url, "-o", door, "--overwrite", "--duration", 2)
    [aside] = tmp_path.glob("door.2*Z.csv")
    assert aside.name in again.stderr and aside.read_text() == before
    assert_accounted_for(rows(door))


def test_the_service_outlasts_logrotate_and_a_restored_backup(service, rtsp, clip):
    door, url = service.folder / "door.csv", rtsp.play(clip)
    service.start("work")
    collector = service.collect()
    service.start("produce", url, "--name", "door")
    grows(door)
    door.replace(service.folder / "door.20000101T000000.000Z.csv")
    grows(door)
    collector.signal(signal.SIGSTOP)
    shutil.copy(door, service.folder / "door.20000101T000001.000Z.csv"), os.truncate(door, 0)
    collector.signal(signal.SIGCONT)
    grows(door)
    assert collector.stop() == 0
    whole = door.read_text().splitlines(keepends=True)
    door.write_text("".join(whole[:3] + whole[4:]))
    collector.start()
    wait_for(lambda: len(list(service.folder.glob("door.2*Z.csv"))) == 3)
    grows(door)
    assert "is not as it was left; it is now door.2" in collector.log
    numbers = [int(row["frame"]) for row in camera_rows(door)]
    assert numbers == [
        each for each in range(numbers[-1] + 1) if each != int(whole[3].split(",")[1])
    ]


def test_a_collector_with_another_folder_stands_by_and_doubles_no_frame(
    service, rtsp, clip, tmp_path
):
    first, second = service.folder / "door.csv", tmp_path / "other/door.csv"
    service.start("work")
    collector = service.collect()
    service.start("produce", rtsp.play(clip), "--name", "door")
    grows(first)
    other = service.start("collect", "-o", second.parent)
    wait_for(lambda: "standing by" in other.log)
    grows(first)
    assert not second.exists()
    collector.kill()
    grows(second)
    assert_accounted_for(rows(first) + rows(second))


def test_collectors_of_one_folder_share_the_cameras_evenly(service, rtsp, tmp_path, clip):
    url = rtsp.play(clip)
    (tmp_path / "c.toml").write_text("".join(f'[cameras.c{n}]\nurl = "{url}"\n' for n in range(4)))
    service.collect(), service.start("produce", "--config", tmp_path / "c.toml")
    tracks = [service.folder / f"c{n}.csv" for n in range(4)]
    wait_for(lambda: all(map(rows, tracks)))
    service.collect()

    def shares():
        return [
            each["sources"] for each in service.status()["members"] if each["role"] == "collector"
        ]

    wait_for(lambda: shares() == [2, 2])
    lengths = [len(rows(track)) for track in tracks]
    wait_for(
        lambda: all(
            len(rows(track)) > length for track, length in zip(tracks, lengths, strict=True)
        )
    )
    for track in tracks:
        assert_accounted_for(rows(track))
