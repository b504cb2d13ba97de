"""Batches, formats, and output that is never lost or mistaken."""

import json
import os
import shutil
from contextlib import suppress

import msgpack
import pyarrow.parquet
import pytest
from rig.clips import SAMPLE, encode, sample_frames
from rig.processes import EYESTREAM, Program, rows, run, wait_for

from eyestream import __version__
from eyestream.shared.errors import InputError
from eyestream.tracks.metadata import failed_sources
from eyestream.tracks.reading import read_frames


@pytest.fixture
def batch(tmp_path):
    for folder, count in (("a", 5), ("b", 7)):
        (tmp_path / "in" / folder).mkdir(parents=True)
        encode(tmp_path / "in" / folder / "clip.mp4", sample_frames()[:count])
    (tmp_path / "in" / "broken.mp4").write_text("no")
    (tmp_path / "in" / "notes.txt").write_text("passed over")
    (tmp_path / "in" / "._clip.mp4").write_text("passed over")
    return tmp_path


def test_a_folder_gets_a_file_for_each_source_and_a_bad_one_stops_nothing(batch):
    done = run("track", "in", "gone.mp4", "-o", "out/", cwd=batch)
    assert done.returncode == 1
    assert done.stderr.splitlines()[1:] == [
        "eyestream: passed over 1 file without a video extension (.txt)",
        "eyestream: 2 of 4 inputs failed:",
        "eyestream: gone.mp4: No such file or directory",
        "eyestream: in/broken.mp4: not a video, or too damaged to open",
    ]
    assert sorted(str(path.relative_to(batch / "out")) for path in batch.glob("out/*/*")) == [
        *("a/clip.csv", "a/clip.csv.meta.json", "b/clip.csv", "b/clip.csv.meta.json")
    ]
    assert [row["source"] for row in rows(batch / "out/a/clip.csv")] == ["a/clip"] * 5
    assert [row["source"] for row in rows(batch / "out/b/clip.csv")] == ["b/clip"] * 7
    [failed] = failed_sources(batch / "out")
    assert (failed.name, failed.frames, failed.input) == ("broken", 0, str(batch / "in/broken.mp4"))
    assert "not a video" in failed.problem
    shutil.copy(batch / "in/a/clip.mp4", batch / "in/broken.mp4")
    assert "skipped 2" in run("track", "in", "-o", "out/", cwd=batch).stderr
    assert failed_sources(batch / "out") == []


def test_one_table_has_the_sources_whole_and_in_order(batch):
    assert run("track", "in/b", SAMPLE, "in/a", "-o", "t.csv", cwd=batch).returncode == 0
    sources = [row["source"] for row in rows(batch / "t.csv")]
    assert sources == ["b/clip"] * 7 + ["sample"] * 120 + ["a/clip"] * 5


@pytest.mark.parametrize(("output", "status"), [("clip.csv", 2), ("./", 1)])
def test_finished_output_is_replaced_only_on_request(batch, output, status):
    command, video = ("track", "in/a/clip.mp4", "-o", output), batch / "in/a/clip.mp4"
    run(*command, cwd=batch)
    video.write_text("no")
    refused = run(*command, cwd=batch)
    assert refused.returncode == status and "--overwrite" in refused.stderr
    assert run(*command, "--overwrite", cwd=batch).returncode == 1
    assert len(rows(batch / "clip.csv")) == 5
    shutil.copy(batch / "in/b/clip.mp4", video)
    assert run(*command, "--overwrite", cwd=batch).returncode == 0
    assert len(rows(batch / "clip.csv")) == 7


@pytest.mark.parametrize("options", [("--overwrite",), ("--format", "jsonl")])
def test_in_a_folder_a_name_never_passes_to_another_input(batch, options):
    assert run("track", "in/a", "-o", "out/", cwd=batch).returncode == 0
    refused = run("track", "in/b", "-o", "out/", *options, cwd=batch)
    assert refused.returncode == 1 and f"is the track of {batch}/in/a/clip.mp4" in refused.stderr
    assert sorted(path.name for path in (batch / "out").iterdir()) == [
        "clip.csv",
        "clip.csv.meta.json",
    ]
    assert len(rows(batch / "out/clip.csv")) == 5


def test_the_service_numbers_a_name_that_is_taken_and_says_so(service, batch):
    service.start("work"), service.collect("--overwrite")
    done = [service.run("produce", batch / "in" / folder / "clip.mp4") for folder in "abab"]
    assert [each.returncode for each in done] == [0] * 4
    assert f"so its track is {service.folder}/clip-2.csv" in done[1].stderr
    assert f"to {service.folder}/clip.csv; skipped 1" in done[2].stderr
    found = {path.name: len(rows(path)) for path in service.folder.glob("*.csv")}
    assert found == {"clip.csv": 5, "clip-2.csv": 7}


def test_an_interrupted_overwrite_keeps_what_it_has_finished(tmp_path, long_clip):
    command, sample = (
        ("track", SAMPLE, long_clip, "-o", tmp_path, "--overwrite"),
        tmp_path / "sample.csv",
    )
    run("track", SAMPLE, "-o", tmp_path)
    before = sample.stat().st_ino, sample.stat().st_mtime_ns

    def is_new():
        with suppress(FileNotFoundError):
            return (sample.stat().st_ino, sample.stat().st_mtime_ns) != before

    with Program(*EYESTREAM, *command) as track:
        wait_for(is_new)
        track.kill()
    before = sample.stat().st_ino, sample.stat().st_mtime_ns
    assert "skipped 1 already done" in run(*command).stderr and not is_new()
    assert "skipped" not in run(*command[:2], *command[3:]).stderr and is_new()


def test_an_unfinished_track_that_is_cut_is_never_given_its_name(tmp_path, long_clip, long_csv):
    output, partial = tmp_path / "t.csv", tmp_path / "t.csv.partial"
    with Program(*EYESTREAM, "track", long_clip, "-o", output) as track:
        wait_for(lambda: rows(partial))
        os.truncate(partial, 100)
        assert track.wait() == 1 and "was moved or changed" in track.log and not output.exists()
    assert run("track", long_clip, "-o", output).returncode == 0
    assert output.read_text() == long_csv


@pytest.mark.parametrize("output", ["./", "long.csv"])
def test_a_killed_batch_goes_on_where_it_stopped(tmp_path, long_clip, output, sample_csv, long_csv):
    command = ("track", SAMPLE, long_clip, "-o", output, "--workers", 1)
    partial, checkpoint = tmp_path / "long.csv.partial", tmp_path / ".long.csv.checkpoint"
    with Program(*EYESTREAM, *command, cwd=tmp_path) as track:
        wait_for(
            lambda: len(rows(partial)) > 150 and not (tmp_path / "sample.csv.partial").exists()
        )
        track.family("worker")[0].suspend()
        # An earlier checkpoint may lie within the first source.
        wait_for(checkpoint.exists)
        wait_for(
            lambda: msgpack.unpackb(checkpoint.read_bytes())[1]["marks"][0][0] > len(sample_csv)
        )
    assert not (tmp_path / "long.csv").exists()
    # A mark in the rows that are safe shows that they are not written again.
    partial.write_bytes(partial.read_bytes().replace(b"source,", b"SOURCE,", 1))
    done = run(*command, cwd=tmp_path)
    assert done.returncode == 0 and "skipped 1 already done" in done.stderr
    expected = long_csv if output == "./" else sample_csv + long_csv.partition("\n")[2]
    assert (tmp_path / "long.csv").read_text() == expected.replace("source,", "SOURCE,", 1)
    assert not partial.exists() and not checkpoint.exists()


def test_two_runs_never_share_an_output(tmp_path, long_clip):
    outputs = ("-o", tmp_path / "t.csv", "--blinks", tmp_path / "b.csv")
    with Program(*EYESTREAM, "track", long_clip, *outputs) as first:
        wait_for(lambda: rows(tmp_path / "t.csv.partial"))
        first.family()[0].suspend()
        second = run("track", SAMPLE, *outputs)
        first.family()[0].resume()
        assert first.wait() == 0
    assert second.returncode == 1 and "another eyestream" in second.stderr
    assert rows(tmp_path / "b.csv")[0]["source"] == "long"


def test_every_format_holds_the_same_frames_and_metadata(tmp_path):
    name = '=HYPERLINK("x"), é'
    video = shutil.copy(SAMPLE, tmp_path / f"{name}.mp4")
    for format in ("csv", "jsonl", "parquet"):
        assert run("track", video, "-o", tmp_path, "--format", format).returncode == 0
    csv, lines, parquet = (tmp_path / f"{name}.{end}" for end in ("csv", "jsonl", "parquet"))
    frames = list(read_frames(csv))
    assert frames == list(read_frames(lines)) == list(read_frames(parquet))
    assert len(frames) == 120 and frames[0].source == name
    assert rows(csv)[0]["source"] == "'" + name
    table = pyarrow.parquet.read_table(parquet)
    assert table.column_names == list(rows(csv)[0]) == list(json.loads(lines.open().readline()))
    metadata = json.loads(table.schema.metadata[b"eyestream"])
    assert metadata == json.loads(csv.with_suffix(".csv.meta.json").read_text())
    [source] = metadata["sources"]
    assert (source["frames"], source["width"], source["height"]) == (120, 640, 360)
    assert (source["input"], source["rate"]) == (str(video), 30)
    assert sum(source["counts"].values()) == 120
    assert metadata["eyestream_version"] == __version__ and metadata["settings"]["smooth"] is False
    assert "skipped 1" in run("track", video, "-o", tmp_path, "--format", "parquet").stderr


def test_a_track_reads_the_same_after_a_spreadsheet(tmp_path, sample_csv):
    (tmp_path / "a.csv").write_text(sample_csv)
    saved = sample_csv.replace(",", ";").replace(".", ",").replace("\n", "\r\n") + ";;;\r\n"
    saved = "sep=;\r\nDay 1, morning\r\n" + saved.replace("left_x", "Left X").replace(
        ";open", ";Open"
    )
    (tmp_path / "b.csv").write_bytes(saved.encode("utf-8-sig"))
    assert list(read_frames(tmp_path / "a.csv")) == list(read_frames(tmp_path / "b.csv"))


@pytest.mark.parametrize(
    ("cell", "typed", "cause"),
    [
        ("sample,3,", "sample,x,", "row 5: frame is 'x'"),
        (",0.100000,", ",inf,", "row 5: time is 'inf'"),
        (",detected,", ",seen,", "row 2: status is 'seen'"),
        (",open,", ",shut,", "row 2: left_state is 'shut'"),
        (",status,", ",", "no column status"),
    ],
)
def test_a_track_with_a_wrong_cell_is_refused(tmp_path, sample_csv, cell, typed, cause):
    (tmp_path / "a.csv").write_text(sample_csv.replace(cell, typed))
    with pytest.raises(InputError, match=cause):
        list(read_frames(tmp_path / "a.csv"))


def test_locate_gives_a_row_for_each_image(tmp_path, sample_csv):
    from PIL import Image

    Image.fromarray(sample_frames()[0]).save(tmp_path / "a.png")
    Image.new("L", (200, 100), 90).save(tmp_path / "b.jpg")
    (tmp_path / "c.png").write_text("no")
    done = run("locate", ".", "-o", "t.csv", cwd=tmp_path)
    table = rows(tmp_path / "t.csv")
    assert [(row["source"], row["status"]) for row in table] == [
        *(("a.png", "detected"), ("b.jpg", "no_face"), ("c.png", "error"))
    ]
    assert float(table[0]["left_x"]) == pytest.approx(float(rows(sample_csv)[0]["left_x"]), abs=1)
    assert done.returncode == 1 and "c.png: not an image" in done.stderr
    assert rows(run("locate", "a.png", cwd=tmp_path).stdout) == table[:1]
