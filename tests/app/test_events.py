"""`track --events`, `collect --events` and the live stream give the events of the track."""

import json
import shutil

import pyarrow.parquet
import pytest
from rig.clips import SAMPLE, encode, sample_frames
from rig.processes import EYESTREAM, Program, rows, run, wait_for

from eyestream.shared.store import Address, Store, status
from eyestream.tracks.events import EVENT, events
from eyestream.tracks.reading import read_frames
from eyestream.tracks.tables import TextTable

TABLE, ROW = (
    TextTable("csv", EVENT.columns),
    EVENT.getter([column.name for column in EVENT.columns]),
)


def events_of(*tracks):
    found = [
        ROW(each) for track in tracks for each in events(read_frames(track)) if not each.ongoing
    ]
    assert found
    return TABLE.header + TABLE.lines(found)


@pytest.fixture(scope="module")
def cut_off(tmp_path_factory):
    """A clip that ends in a blink."""
    return encode(tmp_path_factory.mktemp("cut") / "cut.mp4", sample_frames()[:92])


@pytest.mark.parametrize("output", ["-", "t.csv", "out/"])
def test_track_writes_the_events_of_its_rows(tmp_path, cut_off, output):
    done = run("track", cut_off, SAMPLE, "-o", output, "--events", "e.csv", cwd=tmp_path)
    if output == "-":
        (tmp_path / "t.csv").write_text(done.stdout)
    tracks = [
        tmp_path / name
        for name in (("out/cut.csv", "out/sample.csv") if output == "out/" else ("t.csv",))
    ]
    assert (tmp_path / "e.csv").read_text() == events_of(*tracks)


@pytest.mark.parametrize("output", ["long.csv", "./"])
def test_and_after_a_kill(tmp_path, cut_off, long_clip, output):
    last = shutil.copy(SAMPLE, tmp_path / "last.mp4")
    command = ("track", cut_off, long_clip, last, "-o", output, "--events", "e.csv")
    with Program(*EYESTREAM, *command, cwd=tmp_path):
        wait_for(
            lambda: (
                (tmp_path / ".long.csv.checkpoint").exists()
                and len(rows(tmp_path / "long.csv.partial")) > 500
            )
        )
    assert run(*command, cwd=tmp_path).returncode == 0
    tracks = [
        tmp_path / f"{name}.csv"
        for name in (("cut", "long", "last") if output == "./" else ("long",))
    ]
    assert (tmp_path / "e.csv").read_text() == events_of(*tracks)


def test_the_service_writes_them_beside_each_track_through_a_kill(service, long_clip):
    service.start("work")
    collector = service.collect("--events")
    producer = service.start("produce", long_clip)
    wait_for(lambda: service.sources().get("long", {}).get("frames") or not producer.running)
    collector.restart()
    assert producer.wait() == 0
    assert (service.folder / "long.events.csv").read_text() == events_of(
        service.folder / "long.csv"
    )


def test_a_cameras_events_are_announced_and_outlast_rotation(server, service, rtsp, clip):
    service.start("work")
    collector = service.collect("--events", "--format", "parquet", "--rotate-time", 2)
    producer = service.start("produce", rtsp.play(clip), "--name", "door")
    wait_for(
        lambda: (
            len(list(service.folder.glob("door.*Z.parquet"))) >= 2
            and server.client.xlen("eyestream:events:door")
        )
    )
    assert producer.stop() == 0
    wait_for(lambda: not service.sources())
    assert collector.stop() == 0
    frames = (
        frame
        for path in sorted(service.folder.glob("door.*Z.parquet"))
        for frame in read_frames(path)
    )
    expected = [(each.kind, each.frame, each.ongoing) for each in events(frames)]
    announced = [
        json.loads(fields[b"event"]) for _, fields in server.client.xrange("eyestream:events:door")
    ]
    assert [(each["kind"], each["frame"], each["ongoing"]) for each in announced] == expected
    assert status.recent_events(Store(Address(server.url)), "door", 1) == announced[-1:]
    tables = map(pyarrow.parquet.read_table, sorted(service.folder.glob("door.*.events.parquet")))
    written = [(row["kind"], row["frame"], False) for table in tables for row in table.to_pylist()]
    assert written == [each for each in expected if not each[2]]
