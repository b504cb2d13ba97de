"""What a user types becomes sources, each with a name that is safe and its own."""

import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eyestream.inputs import Login, find_inputs, version_of
from eyestream.shared.errors import UsageError
from eyestream.shared.names import Naming, alternatives, check_name, distinct_names


@pytest.fixture
def touch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def touch(*names):
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch()
        return names

    return touch


def names(*given):
    inputs = find_inputs(given, Login())
    return [source.name for source in (*inputs.files, *inputs.cameras)]


def test_a_file_is_named_by_its_path_below_the_folder_in_natural_order(touch):
    touch("study/P10/zoom.mp4", "study/P2/zoom.mp4", "study/P1/a/zoom.DAV", "study/intro.mov")
    assert names("study") == ["P1/a/zoom", "P2/zoom", "P10/zoom", "intro"]
    touch("study/P3/zoom.mp4")
    assert names("study/") == ["P1/a/zoom", "P2/zoom", "P3/zoom", "P10/zoom", "intro"]


def test_files_named_one_by_one_get_the_parents_that_tell_them_apart(touch):
    files = touch("a/x/z.mp4", "b/x/z.mp4", "c/y/z.mp4", "c/y/alone.mp4")
    assert names(*files) == ["a/x/z", "b/x/z", "y/z", "alone"]
    assert names(*files[::-1]) == ["alone", "y/z", "b/x/z", "a/x/z"]
    assert names("a", "b") == ["a/x/z", "b/x/z"]
    assert names("c", "c/y/z.mp4", "./c/../c/y/z.mp4") == ["y/alone", "y/z"]


def test_files_of_one_stem_keep_their_extensions(touch):
    touch("in/clip.mp4", "in/clip.mov", "in/.hidden.mp4")
    assert names("in") == ["clip.mov", "clip.mp4"]
    assert names("in/.hidden.mp4") == ["_hidden"]


def test_an_input_keeps_its_path(touch, tmp_path):
    touch("in/a.mp4", os.fsdecode(b"in/caf\xe9.mp4"))
    origins = [file.origin for file in find_inputs(["in"], Login()).files]
    assert origins == [f"{tmp_path}/in/a.mp4", f"{tmp_path}/in/caf\\xe9.mp4"]


def test_what_is_passed_over_is_counted(touch):
    touch("in/a.mp4", "in/a.txt", "in/b/b.TXT", "in/c.xyz", "in/._a.mp4", "other/b.mp4")
    Path("in/more").symlink_to("../other")
    [note] = find_inputs(["in"], Login()).notes
    assert note == "passed over 4 files without a video extension (.txt, link to a folder, .xyz)"
    assert find_inputs(["other"], Login()).notes == []


def test_numbered_frames_are_one_input_that_changes_with_any_of_them(touch):
    touch("take/1.jpg", "take/2.jpg", "take/shot_0001.png")
    assert names("take/%d.jpg", "take/shot_%04d.png") == ["take", "shot"]
    before = version_of(Path("take/%d.jpg"))
    Path("take/2.jpg").write_text("x")
    assert version_of(Path("take/%d.jpg")) != before
    problems = [
        failure.problem for failure in find_inputs(["take/%d.bmp", "take"], Login()).failures
    ]
    assert problems[0] == "no file matches the pattern" and "FOLDER/%d.jpg" in problems[1]


def test_cameras_that_differ_only_in_their_query_differ_in_name_even_in_separate_commands():
    assert names("rtsp://me:Q@host/cam?channel=1&password=Q") == ["host-cam-channel-1"]
    assert names("rtsp://host/cam?channel=2") == ["host-cam-channel-2"]
    [one], [other] = names("rtsp://host/cam?token=Q1"), names("rtsp://host/cam?token=Q2")
    assert one != other and "Q" not in one + other
    assert names("rtsp://a/live.264") != names("rtsp://b/live.264")
    assert len(set(names("rtsp://one@host/cam", "rtsp://two@host/cam"))) == 2


@pytest.mark.parametrize(
    "name", ["", "..", "../a", "a/../b", "/a", "a/", "a//b", ".a", "a/.b", "a\\b", "a\n", "a" * 201]
)
def test_a_name_that_could_leave_the_folder_or_hide_is_refused(name):
    with pytest.raises(UsageError, match="cannot be a source name"):
        check_name(name)


PARTS = st.sampled_from(
    ["a", "A", "..", ".a", "_a", " ", "é", "e\u0301", "\udce9", "x" * 300, "a.b"]
)


@given(st.sets(st.tuples(st.lists(PARTS, min_size=1, max_size=5).map(tuple), PARTS), max_size=12))
def test_any_paths_get_safe_and_distinct_names_in_any_order(paths):
    inputs = [Naming(parts, 1, f".{suffix[:3]}", repr((parts, suffix))) for parts, suffix in paths]
    found = distinct_names(inputs)
    assert len({name.casefold() for name in found}) == len(paths)
    assert distinct_names(inputs[::-1]) == found[::-1]
    for name in found:
        for other, _ in zip(alternatives(name), range(2), strict=False):
            check_name(other)
