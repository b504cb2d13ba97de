"""Results in any order give each frame once."""

import random
from itertools import accumulate, pairwise

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from strategies import JOB, RUN, face_at

from eyestream.collector.order import CameraOrder, FileOrder, SeamMismatch
from eyestream.collector.source import Source
from eyestream.shared.messages import Capture, End, Result, pack_result
from eyestream.shared.packing import pack
from eyestream.tracks.schema import Sighting

CAMERA = JOB._replace(kind="camera")


def run_of(first, after):
    return RUN._replace(first=first, times=range(first, after), seam_before=first, seam_after=after)


def capture_of(connection, index, began=1e9):
    return Capture(pack(CAMERA), connection, index, (index * 33_333,), (began + index / 30,))


@given(st.lists(st.integers(1, 5), min_size=1, max_size=12), st.randoms(use_true_random=False))
def test_runs_in_any_order_and_repeated_give_each_frame_once(lengths, chance):
    firsts = [0, *accumulate(lengths)]
    runs = [run_of(*pair) for pair in pairwise(firsts)]
    arrivals = runs + chance.choices(runs, k=5)
    chance.shuffle(arrivals)
    order, times = FileOrder(), []
    order.add_end(b"end", End(firsts[-1], seam=firsts[-1]))
    for run in arrivals:
        assert order.is_complete() == (len(times) == firsts[-1])
        order.add(b"", run, b"")
        while order.has_due:
            times += order.pop()[0].times
    assert times == list(range(firsts[-1])) and order.unwritten() == [b"end"]


def test_a_run_or_an_end_that_follows_other_frames_is_refused():
    order = FileOrder()
    for run in (run_of(0, 4), run_of(4, 8)._replace(seam_before=5), run_of(8, 12)):
        order.add(b"", run, b"")
    order.pop()
    with pytest.raises(SeamMismatch):
        order.pop()
    assert (order.next, order.unwritten()) == (4, [])
    order.add_end(b"", End(4, seam=5))
    with pytest.raises(SeamMismatch):
        order.is_complete()


@given(st.lists(st.sets(st.integers(0, 20), min_size=1), min_size=1, max_size=4), st.floats(-9, 9))
def test_a_cameras_connections_and_gaps_join_into_one_rising_count(connections, clock_step):
    order, placed, outages = CameraOrder(), [], []
    for number, arrived in enumerate(connections):
        captures = [
            capture_of(str(number), index, 1e9 + number * clock_step) for index in sorted(arrived)
        ]
        late = [capture_of(str(number - 1), 99)] if number else []
        for capture in (*captures[:1], *late, *captures, *captures):
            if order.is_new(capture):
                outages.append(order.join(capture))
                order = CameraOrder(**order.state())
            placed += order.place(capture, Result([Sighting([])]))
    assert [p.frame for p in placed] == list(range(sum(max(c) + 1 for c in connections)))
    assert all(a.time < b.time for a, b in pairwise(placed))
    assert sum(p.sighting is not None for p in placed) == sum(map(len, connections))
    assert [outage is None for outage in outages] == [True] + [False] * (len(connections) - 1)
    assert order.rate is None or order.rate == pytest.approx(30, abs=0.01)


@pytest.mark.parametrize("delayed", ["last", "first"])
def test_frames_delayed_around_reconnects_shift_no_later_time(delayed):
    order = CameraOrder()
    for connection in range(20):
        for index in range(300):
            capture = capture_of(str(connection), index, began=1e9 + 20 * connection)
            late = index == 299 if delayed == "last" else index == 0 and 0 < connection < 19
            capture = capture._replace(wall_times=(capture.wall_times[0] + 2.5 * late,))
            if order.is_new(capture):
                order.join(capture)
            [placed] = order.place(capture, Result())
    assert placed.time / 1e6 == pytest.approx(19 * 20 + 299 / 30, abs=0.1)


@given(st.integers(0, 2**32), st.integers(0, 30))
def test_a_source_resumed_from_its_state_goes_on_the_same(seed, stop):
    chance, steady, resumed = random.Random(seed), Source(JOB, "a"), Source(JOB, "a")
    for index in range(30):
        faces = [face_at(x + chance.random()) for x in (0, 500) if chance.random() < 0.7]
        if index == stop:
            state, resumed = resumed.state(), Source(JOB, "a")
            resumed.restore(msgpack.unpackb(msgpack.packb(state), use_list=False))
        for source in (steady, resumed):
            source.order.add(b"", run_of(index, index + 1), pack_result([Sighting(faces)]))
        assert resumed.next_run() == steady.next_run()
    assert resumed.record() == steady.record()


@pytest.mark.parametrize("first_back", [0, 1])
def test_no_id_or_closure_crosses_an_outage_whose_first_frame_back_is_dropped(first_back):
    source, frames = Source(CAMERA, "door", find_events=True), []
    for connection, began in (("a", 1e9), ("b", 1e9 + 3600)):
        for index in range(first_back if frames else 0, 60):
            capture = capture_of(connection, index, began)
            if source.order.is_new(capture):
                source.reconnect(CAMERA), source.order.join(capture)
            state = "closed" if (index > 55 if connection == "a" else index < 4) else "open"
            frames += source.captured(capture, pack_result([Sighting([face_at(0, state, state)])]))
    source.finish(may_go_on=False)
    assert [frames[at].faces[0].id for at in (59, 61)] == [0, 1]
    shut = [event for event in source.take_events() if event.kind in ("blink", "closure")]
    assert all(event.duration < 0.5 for event in shut)
    assert source.record().rate == 30
