"""Times never go backwards, and follow the timestamps while those can be believed."""

from fractions import Fraction
from itertools import pairwise

import pytest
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


def camera_times(stamps, arrivals):
    clock = CameraClock(Fraction(1, 10))
    return [clock.time(pts, at / 10) / 1e5 for pts, at in zip(stamps, arrivals, strict=True)]


@given(st.lists(st.tuples(st.sampled_from([0, 0, 0, 30, 45]), st.booleans()), max_size=200))
def test_stalls_add_nothing_to_a_cameras_time_whether_or_not_frames_are_lost_in_them(frames):
    stamps, arrivals = [0], [0]
    for stall, skips in frames:
        # A camera that skips does so to catch up with what has been held back.
        stamps.append(max(stamps[-1] + 1, arrivals[-1] if skips else 0))
        arrivals.append(max(stamps[-1], arrivals[-1]) + stall)
    assert camera_times(stamps, arrivals) == stamps


@pytest.mark.parametrize(
    "stamps", [[0, 1, 900, 901], [50, 51, 0, 1], [7, 7, 7, 7], [None, 5, 6, 7]]
)
def test_timestamps_that_jump_restart_or_stick_give_way_to_the_arrivals(stamps):
    assert camera_times(stamps, range(4)) == [0, 1, 2, 3]


def test_a_file_without_timestamps_does_not_drift_or_believe_a_duration_of_one_tick():
    clock = FileClock(Fraction(1, 1_200_000), Fraction(30))
    assert [clock.time(None, duration=1) for _ in range(108_001)][-1] == 3_600_000_000
