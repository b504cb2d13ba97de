"""`track` as a user runs it."""

import json
import os
import pty
import re
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import av
import make_sample
import numpy as np
import pytest
from rig.clips import SAMPLE, encode
from rig.processes import EYESTREAM, Program, alive, free_port, rows, run, wait_for

HEADER = (
    "source,frame,time,wall_time,status,face_id,left_x,left_y,right_x,right_y,left_confidence,"
    "right_confidence,left_state,right_state,left_openness,right_openness,face_x,face_y,face_w,face_h"
)


def eyes(table):
    names = ("left_x", "left_y", "right_x", "right_y")
    return np.array([[float(row[name]) for name in names] for row in rows(table)]).reshape(-1, 2, 2)


def test_the_sample_has_a_row_for_each_frame_with_the_pupils_in_place(sample_csv):
    table = rows(sample_csv)
    assert sample_csv.startswith(HEADER)
    assert [int(row["frame"]) for row in table] == list(range(120))
    assert [float(row["time"]) for row in table] == pytest.approx(np.arange(120) / 30, abs=1e-6)
    assert {(row["source"], row["face_id"], row["wall_time"]) for row in table} == {
        ("sample", "0", "")
    }
    assert sum(row["status"] == "tracked" for row in table) > 96
    opened = [frame for frame in range(120) if frame not in make_sample.LIDS]
    truth = np.array([make_sample.pupils(frame) for frame in opened])
    assert np.linalg.norm(eyes(sample_csv)[opened] - truth, axis=2).max() < 0.04 * 80


def test_any_number_of_workers_gives_the_same_bytes(long_clip, long_csv):
    assert run("track", long_clip, "--workers", 3).stdout == long_csv


def test_it_works_with_no_redis_on_the_path(sample_csv):
    assert run("track", SAMPLE, env=os.environ | {"PATH": "/nowhere"}).stdout == sample_csv


def test_a_given_redis_gives_the_same_rows_and_keeps_no_keys(server, sample_csv):
    assert run("track", SAMPLE, "--redis", server.url).stdout == sample_csv
    assert server.job_keys() == []


def test_start_and_end_keep_the_files_numbers_and_times():
    table = rows(run("track", SAMPLE, "--start", "0:01", "--end", "2.5s").stdout)
    assert [int(row["frame"]) for row in table] == list(range(30, 75))
    assert table[0]["time"] == "1.000000"


def test_mirrored_exchanges_the_eyes(sample_csv):
    assert (eyes(run("track", SAMPLE, "--mirrored").stdout) == eyes(sample_csv)[:, ::-1]).all()


def test_smooth_stays_with_the_eyes(sample_csv):
    moved = np.linalg.norm(eyes(run("track", SAMPLE, "--smooth").stdout) - eyes(sample_csv), axis=2)
    assert 0 < moved.max() < 1


@pytest.mark.parametrize("output", [(), ("-o", "t.csv"), ("-o", "folder/")])
def test_blinks_are_those_painted(tmp_path, output):
    assert run("track", SAMPLE, *output, "--blinks", "b.csv", cwd=tmp_path).returncode == 0
    blinks = rows(tmp_path / "b.csv")
    assert [float(blink["start"]) * 30 for blink in blinks] == pytest.approx([39, 89], abs=1.01)
    assert [float(blink["duration"]) * 30 for blink in blinks] == pytest.approx([5, 5], abs=1.01)


@pytest.fixture
def bad(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "words.mp4").write_text("These are not frames.\n" * 50)
    (tmp_path / "notes.txt").write_text("These are not frames.\n" * 500)
    (tmp_path / "huge.y4m").write_bytes(
        b"YUV4MPEG2 W8200 H16 F30:1 Cmono\nFRAME\n" + bytes(8200 * 16)
    )
    (tmp_path / "folder").mkdir()
    with av.open(tmp_path / "sound.wav", "w") as container:
        stream = container.add_stream("pcm_s16le", 8000, layout="mono")
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), "s16", "mono")
        sound.sample_rate = 8000
        container.mux([*stream.encode(sound), *stream.encode()])
    return tmp_path


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["gone.mp4"], 1, "gone.mp4: No such file"),
        (["empty.mp4", "-o", "t.csv"], 1, "empty.mp4: the file is empty"),
        (["words.mp4", "-o", "t.jsonl"], 1, "words.mp4: not a video"),
        (["notes.txt"], 1, "notes.txt: not a video"),
        (["sound.wav"], 1, "only audio"),
        (["huge.y4m"], 1, "the limit is 8192"),
        (["folder"], 1, "no video files"),
        ([SAMPLE, "--start", "9"], 1, "no frame lies between"),
        ([SAMPLE, "--redis", f"redis://:hunter2@127.0.0.1:{free_port()}"], 1, "Connection refused"),
        ([SAMPLE, "--redis", "localhost", "-o", "t.csv"], 2, "must start with redis://"),
        ([SAMPLE, "--model", "words.mp4"], 1, "not an eyestream model"),
        ([SAMPLE, "--max-faces", "65"], 2, "give 1 to 64"),
        ([SAMPLE, "-o", "/dev/full"], 1, "No space left"),
        ([SAMPLE, "-o", "nowhere/t.csv"], 1, "cannot write nowhere/t.csv: No such file"),
        ([SAMPLE, "-o", "notes.txt/out/"], 1, "Not a directory"),
        ([SAMPLE, "-o", "t.xlsx"], 2, "give --format"),
        (["words.mp4", "-o", "words.mp4", "--format", "csv", "--overwrite"], 2, "is an input"),
    ],
)
def test_bad_input_gives_one_line_with_the_cause(bad, arguments, status, cause):
    before = sorted(bad.rglob("*"))
    done = run("track", *arguments, cwd=bad)
    [line] = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (status, "")
    assert cause in line and "hunter2" not in line
    assert sorted(bad.rglob("*")) == before


def test_a_disk_that_fills_is_named_and_the_run_goes_on_later(
    tmp_path, long_clip, long_csv, program
):
    # A limit on the size of files stands in for the disk.
    output = tmp_path / "t.csv"
    with Program(*EYESTREAM, "track", long_clip, "-o", output) as track:
        wait_for(lambda: output.with_suffix(".csv.partial").exists() and track.family("worker"))
        subprocess.run(
            [program("prlimit"), f"--pid={track.process.pid}", "--fsize=400000"], check=True
        )
        assert track.wait() == 1
        assert track.log.splitlines()[-1] == f"eyestream: cannot write {output}: File too large"
    assert not output.exists()
    assert run("track", long_clip, "-o", output).returncode == 0
    assert output.read_text() == long_csv


@pytest.mark.parametrize(("limit", "status"), [(1_000_000, 0), (2000, 1)])
def test_a_limit_on_the_size_of_files_gives_no_traceback(
    tmp_path, program, sample_csv, limit, status
):
    # The first leaves no room for shared memory, and the second none for the rows.
    command = [program("prlimit"), f"--fsize={limit}", *EYESTREAM, "track", SAMPLE, "-o", "t.csv"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    [line] = done.stderr.splitlines()
    assert done.returncode == status
    assert "File too large" in line if status else (tmp_path / "t.csv").read_text() == sample_csv


def test_the_closing_lines_say_where_the_rows_are_and_when_there_is_no_face(tmp_path):
    encode(tmp_path / "wall.mp4", [np.full((96, 128), 90, np.uint8)] * 20)
    done = run("track", "wall.mp4", "-o", "out/", cwd=tmp_path)
    written, advice = done.stderr.splitlines()
    assert done.returncode == 0 and written.endswith("to out/wall.csv")
    assert "wall: no face in any of 20 frames" in advice and "--min-eye-distance" in advice


def test_a_closed_pipe_ends_quietly(long_clip):
    with Program(*EYESTREAM, "track", long_clip, stdout=subprocess.PIPE) as track:
        assert track.process.stdout.readline().decode().startswith(HEADER)
        track.process.stdout.close()
        assert (track.wait(), track.log) == (0, "")


@pytest.mark.parametrize("how", ["Ctrl-C", "SIGTERM", "SIGKILL"])
def test_nothing_is_left_behind(long_clip, how):
    with Program(*EYESTREAM, "track", long_clip, stdout=subprocess.PIPE) as track:
        track.process.stdout.readline()
        family = track.family()
        [guard] = track.family("redis")[:1]
        folder = Path(guard.cmdline()[4])
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        assert [path.name for path in folder.iterdir()] == ["redis.sock"]
        assert all(not member.net_connections("inet") for member in family)
        if how == "Ctrl-C":
            track.signal(signal.SIGINT)
        else:
            track.process.send_signal(signal.Signals[how])
        assert track.wait() == {"Ctrl-C": 130, "SIGTERM": 143, "SIGKILL": -9}[how]
        if how == "SIGKILL":
            wait_for(lambda: not any(map(alive, family)), "the children to end")
        assert len(family) >= 5 and not any(map(alive, family))
        assert not folder.exists() and "Traceback" not in track.log


def test_a_killed_worker_is_replaced(tmp_path, long_clip, long_csv):
    with Program(*EYESTREAM, "track", long_clip, "-o", tmp_path / "t.csv", "--log-json") as track:
        wait_for(lambda: rows(tmp_path / "t.csv.partial"))
        track.family("worker")[0].kill()
        assert track.wait() == 0
        assert "starting another" in json.loads(track.log.splitlines()[0])["message"]
    assert (tmp_path / "t.csv").read_text() == long_csv


def test_a_terminal_shows_the_rate_and_the_time_left(long_clip):
    screen, terminal = pty.openpty()
    settings = {"stderr": terminal, "env": os.environ | {"TERM": "xterm", "COLUMNS": "120"}}
    with Program(*EYESTREAM, "track", long_clip, stdout=subprocess.PIPE, **settings) as track:
        os.close(terminal)
        os.set_blocking(screen, False)
        shown = b""
        # It can go no faster than its rows are read.
        while b" left" not in shown and track.process.stdout.read(4096):
            time.sleep(0.02)
            with suppress(BlockingIOError):
                shown += os.read(screen, 4096)
    assert re.search(rb"\d%: [\d,]+ frames, [\d,]+ a second, \d:\d\d:\d\d left", shown)


SCRIPT = """
import sys, psutil, eyestream

frames = list(eyestream.track(sys.argv[1]))
print(len(frames), f"{frames[7].faces[0].left.x:.2f}", frames[7].time)
for frame in eyestream.track(sys.argv[2]):
    during = len(psutil.Process().children())
    break
print(during, len(psutil.Process().children()))
try:
    for frame in eyestream.track(sys.argv[1], __file__):
        pass
except eyestream.InputError as error:
    print(frame.frame, "not a video" in str(error))
unfinished = eyestream.track(sys.argv[2])
next(unfinished)
"""


def test_the_iterator_needs_no_main_guard_and_cleans_up(tmp_path, long_clip, sample_csv):
    (tmp_path / "script.py").write_text(SCRIPT)
    with Program(sys.executable, tmp_path / "script.py", SAMPLE, long_clip) as script:
        assert script.wait() == 0
        first = f"120 {rows(sample_csv)[7]['left_x']} 0.233333"
        assert script.log.splitlines() == [first, "3 0", "119 True"]
