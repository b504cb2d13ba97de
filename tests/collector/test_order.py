"""Results in any order give each frame once."""

import random
from itertools import accumulate, pairwise

import msgpack
from hypothesis import given
from hypothesis import strategies as st
from strategies import RUN, face_at

from eyestream.collector.order import CameraOrder, FileOrder, Outage, Placed
from eyestream.collector.source import Source
from eyestream.shared.messages import Job, Result
from eyestream.shared.options import Options
from eyestream.tracks.schema import Sighting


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
def test_a_source_resumed_from_its_state_goes_on_the_same(seed, stop):
    chance, job = (
        random.Random(seed),
        Job("a", "a", "file", "a", "/a.mp4", "", Options(smooth=True)),
    )
    found = [
        [face_at(x + chance.random()) for x in (0, 500) if chance.random() < 0.7] for _ in range(30)
    ]
    results = [Result(RUN._replace(first=i), [Sighting(f)]) for i, f in enumerate(found)]
    steady, resumed = Source(job, "a"), Source(job, "a")
    for index, result in enumerate(results):
        if index == stop:
            resumed = Source(job, "a", msgpack.unpackb(msgpack.packb(resumed.state())))
        assert list(resumed.add(b"", result)) == list(steady.add(b"", result))
