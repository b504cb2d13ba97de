"""`locate` on many images: every core, rows in order, and a closing line that helps."""

import os
from contextlib import closing

import psutil
import pyarrow.parquet
from PIL import Image
from rig.clips import sample_frames
from rig.processes import rows, run

from eyestream.cli import parallel


def test_rows_are_in_natural_order_and_the_same_on_one_core(tmp_path):
    for number in range(1, 41):
        Image.fromarray(sample_frames()[number]).save(tmp_path / f"{number}.jpg")
    (tmp_path / "notes.txt").touch()
    done = run("locate", ".", cwd=tmp_path)
    assert [row["source"] for row in rows(done.stdout)] == [f"{n}.jpg" for n in range(1, 41)]
    assert "found faces in 40 of 40 images" in done.stderr and "1 file without" in done.stderr
    one = {min(os.sched_getaffinity(0))}
    alone = run("locate", ".", cwd=tmp_path, preexec_fn=lambda: os.sched_setaffinity(0, one))
    assert alone.stdout == done.stdout
    assert run("locate", ".", "-o", "t.parquet", cwd=tmp_path).returncode == 0
    found = pyarrow.parquet.read_table(tmp_path / "t.parquet")["left_x"].to_pylist()
    assert found == [float(row["left_x"]) for row in rows(done.stdout)]


def test_the_closing_line_says_when_few_or_no_faces_were_found(tmp_path):
    for name in "abc":
        Image.new("L", (200, 100), 90).save(tmp_path / f"{name}.png")
    done = run("locate", tmp_path)
    assert done.returncode == 0 and "found no face in 3 images" in done.stderr
    Image.fromarray(sample_frames()[0]).save(tmp_path / "d.png")
    assert "faces in only 1 of 4 images" in (line := run("locate", tmp_path).stderr)
    assert "--min-eye-distance" in line


def test_no_table_is_written_if_no_image_could_be_read(tmp_path):
    (tmp_path / "a.png").write_text("no")
    assert run("locate", "a.png", "-o", "t.csv", cwd=tmp_path).returncode == 1
    assert [path.name for path in tmp_path.iterdir()] == ["a.png"]


WORK = """
import os, time

def prepare():
    return lambda item: (time.sleep(0.002 * (item % 3)), item, os.getpid())[1:]
"""


def test_children_take_over_a_long_job_and_a_dead_one_loses_nothing(tmp_path, monkeypatch):
    (tmp_path / "slow_work.py").write_text(WORK)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(parallel, "cores", lambda: 3)
    results, children = [], set()
    with closing(parallel.in_order(__import__("slow_work").prepare, range(10**6))) as running:
        for item, process in running:
            results.append(item)
            if process != os.getpid() and process not in children:
                children.add(process)
                if len(children) == 1:
                    psutil.Process(process).kill()
                until = item + 300
            if len(children) == 3 and item > until:
                break
    assert results == list(range(len(results)))
    assert not any(map(psutil.pid_exists, children))
