"""Messages, ordering, clocks and text, on generated cases."""

import csv
import json
import random
from contextlib import suppress
from fractions import Fraction
from itertools import accumulate, pairwise

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eyestream.blinks import BlinkFinder
from eyestream.collector.order import CameraOrder, FileOrder, Outage, Placed
from eyestream.collector.smoothing import Smoother
from eyestream.collector.transcript import Transcript
from eyestream.producers.clocks import CameraClock, FileClock
from eyestream.shared.cameras import read_cameras
from eyestream.shared.errors import InputError
from eyestream.shared.faces import Box, Eye, Face, Frame, Sighting
from eyestream.shared.messages import End, Job, Result, Run, pack_outcome
from eyestream.shared.options import Options
from eyestream.shared.rows import COLUMNS, frame_of, rows_of
from eyestream.shared.tables import TextTable
from eyestream.shared.urls import Url, redact

places = st.floats(-100, 8000).map(lambda value: round(value, 1))
shares = st.none() | st.integers(0, 1000).map(lambda value: value / 1000)
eyes = st.builds(Eye, places, places, shares, st.sampled_from(["open", "closed", None]), shares)
faces = st.builds(
    Face,
    eyes,
    eyes,
    st.builds(Box, *[places] * 4),
    st.just("detected"),
    st.integers(0, 99),
    st.just(b""),
)
sightings = st.builds(Sighting, st.lists(faces, max_size=3), st.booleans())
plain = st.recursive(
    st.none() | st.integers(-5, 2**40) | st.text(max_size=3) | st.floats(), st.lists, max_leaves=20
)
RUN = Run("model", Options(max_faces=2, end=3.0), 0, (0,), (640, 360), (360, 640))


def face_at(x, left="open", right="open"):
    return Face(Eye(x + 100, 50, 1, left), Eye(x, 50, 1, right), Box(x, 0, 200, 200))


@given(st.lists(sightings, min_size=1, max_size=4), st.integers(0, 2**40))
def test_a_result_survives_packing(found, first):
    run = RUN._replace(first=first, times=tuple(range(len(found))))
    assert Result.unpack(run.pack(), pack_outcome(found)) == Result(run, found)


@given(st.binary(max_size=30), st.integers(0, 12), plain)
def test_a_bad_message_is_only_ever_an_input_error(junk, place, value):
    fields = msgpack.unpackb(RUN.pack())
    fields[place] = value
    for kind in (Run, Job, End):
        with pytest.raises(InputError):
            kind.unpack(b"\xc1" + junk)
        for data in (junk, msgpack.packb(fields)):
            with suppress(InputError):
                assert isinstance(kind.unpack(data), kind)


def test_a_run_past_the_size_limit_is_refused():
    with pytest.raises(InputError, match="is over 67108864"):
        Run.unpack(RUN._replace(shape=(9000, 9000)).pack())


@given(st.lists(st.integers(1, 5), min_size=1, max_size=12), st.randoms(use_true_random=False))
def test_runs_in_any_order_and_repeated_give_each_frame_once(lengths, chance):
    firsts = [0, *accumulate(lengths)]
    runs = [RUN._replace(first=a, times=tuple(range(a, b))) for a, b in pairwise(firsts)]
    arrivals = runs + chance.choices(runs, k=5)
    chance.shuffle(arrivals)
    order, used = FileOrder(), []
    placed = [p for i, run in enumerate(arrivals) for p in order.add(i, Result(run), used)]
    assert [(p.frame, p.time) for p in placed] == [(i, i) for i in range(firsts[-1])]
    assert sorted(used) == list(range(len(arrivals)))


@given(st.lists(st.sets(st.integers(0, 20), min_size=1), min_size=1, max_size=4), st.floats(-9, 9))
def test_a_cameras_connections_and_gaps_join_into_one_rising_count(connections, clock_step):
    order, items = CameraOrder(), []
    for number, arrived in enumerate(connections):
        for index in sorted([*arrived, *arrived]):
            wall = 1e9 + number * clock_step + index / 30
            run = RUN._replace(first=index, times=(index * 33_333,), connection=str(number))
            items += order.add(b"", Result(run._replace(wall_time=wall), [Sighting([])]), [])
            order = CameraOrder(order.state())
    placed = [item for item in items if isinstance(item, Placed)]
    assert [p.frame for p in placed] == list(range(sum(max(c) + 1 for c in connections)))
    assert all(a.time < b.time for a, b in pairwise(placed))
    assert sum(p.sighting is not None for p in placed) == sum(map(len, connections))
    assert sum(isinstance(item, Outage) for item in items) == len(connections) - 1


@given(st.integers(0, 2**32), st.integers(0, 30))
def test_a_transcript_resumed_from_its_state_goes_on_the_same(seed, stop):
    chance, job = random.Random(seed), Job("a", "a", "a", "", Options(smooth=True))
    found = [
        [face_at(x + chance.random()) for x in (0, 500) if chance.random() < 0.7] for _ in range(30)
    ]
    results = [Result(RUN._replace(first=i), [Sighting(f)]) for i, f in enumerate(found)]
    steady, resumed = Transcript(job, "a"), Transcript(job, "a")
    for index, result in enumerate(results):
        if index == stop:
            resumed = Transcript(job, "a", msgpack.unpackb(msgpack.packb(resumed.state())))
        assert list(resumed.add(b"", result, [])) == list(steady.add(b"", result, []))


@given(st.lists(st.none() | st.integers(-(10**7), 10**7), min_size=1))
def test_times_start_at_zero_and_never_go_back(stamps):
    file, camera = FileClock(Fraction(1, 90_000), None), CameraClock(Fraction(1, 90_000))
    times = [file.time(pts) for pts in stamps]
    assert times[0] == 0 and times == sorted(times)
    times = [camera.time(pts, 1e9 + index / 30) for index, pts in enumerate(stamps)]
    assert times[0] == 0 and all(a < b for a, b in pairwise(times))


@given(faces, st.floats(0.1, 9), st.floats(0.1, 9))
def test_scaling_a_face_can_be_undone(face, x, y):
    there = face.scaled(x, y)
    back = there.scaled(1 / x, 1 / y)
    assert (there.left.x, there.box.h) == pytest.approx((face.left.x * x, face.box.h * y))
    assert (*back.right[:2], *back.box) == pytest.approx((*face.right[:2], *face.box))
    assert back.left[2:] == face.left[2:]


@given(st.text(st.characters(exclude_categories=["Cs"]), min_size=1), st.lists(faces, max_size=2))
def test_a_frame_survives_as_rows_and_its_name_stays_text(name, found):
    frame = Frame(name, 3, 0.1, None, "detected" if found else "dropped", found)
    table = list(rows_of(frame))
    assert frame_of(table) == frame
    for row in table:
        assert tuple(json.loads(TextTable("jsonl").line(row)).values()) == row
        [cells] = csv.reader([TextTable("csv").line(row)])
        assert len(cells) == len(COLUMNS) and cells[0] in (name, "'" + name)
        assert cells[0][0] not in "=+-@\t\r"


@given(st.text("ab@/#?:&= ", min_size=1))
def test_any_password_reaches_the_camera_and_no_message(password):
    typed = f"rtsp://me:Q{password}Q@host:554/path?token=Q"
    assert Url.parse(Url.parse(typed).reveal()).password == f"Q{password}Q"
    assert redact(typed) == repr(Url.parse(typed)) == "rtsp://host:554/path"
    assert "Q" not in redact("rtsp://host/user=me&password=Q&channel=1")


def test_smoothing_halves_jitter_and_keeps_a_saccade():
    noise = np.random.default_rng(0).normal(0, 0.25, 400)
    path, smoother = np.repeat([0.0, 5.0], 200) + noise, Smoother()
    smooth = np.array([smoother.smooth([face_at(x)])[0].right.x for x in path])
    assert smooth[:200].std() < noise[:200].std() / 2
    assert smooth[200] == pytest.approx(path[200])


def test_a_blink_needs_a_closed_eye_and_no_open_one():
    states = ["oo", "co", "cc", "ch", "--", "cc", "oo", "hh", "cc"]
    names, finder, blinks = {"o": "open", "c": "closed", "h": "hidden"}, BlinkFinder(), []
    for index, pair in enumerate(states):
        found = [] if pair == "--" else [face_at(0, *map(names.get, pair))]
        blinks += finder.add(
            Frame("a", index, index, None, "tracked" if found else "dropped", found)
        )
    assert [blink[3:] for blink in (*blinks, *finder.finish())] == [(2, 4), (8, 1)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[cameras.a]\nurl = rtsp://u:hunter2@h", "not valid TOML"),
        ('[camera.a]\nurl = "rtsp://h"', r"\[cameras.NAME\]"),
        ('[cameras.a]\nurl = "rtsp://h"\npassword = "hunter2"', "bad 'password'"),
        ("[cameras.a]", "has no url"),
    ],
)
def test_a_bad_camera_file_names_the_cause(tmp_path, text, cause):
    (tmp_path / "c.toml").write_text(text, "utf-8-sig")
    with pytest.raises(InputError, match=cause) as caught:
        read_cameras(tmp_path / "c.toml")
    assert "hunter2" not in str(caught.value)
