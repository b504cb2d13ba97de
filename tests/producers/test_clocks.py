"""Times never go backwards."""

from fractions import Fraction
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from eyestream.producers.decode.clocks import CameraClock, FileClock


@given(st.lists(st.none() | st.integers(-(10**7), 10**7), min_size=1))
def test_times_start_at_zero_and_never_go_back(stamps):
    file, camera = FileClock(Fraction(1, 90_000), None), CameraClock(Fraction(1, 90_000))
    times = [file.time(pts) for pts in stamps]
    assert times[0] == 0 and times == sorted(times)
    times = [camera.time(pts, 1e9 + index / 30) for index, pts in enumerate(stamps)]
    assert times[0] == 0 and all(a < b for a, b in pairwise(times))
