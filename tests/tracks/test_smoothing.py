"""Smoothing calms jitter only."""

import numpy as np
import pytest
from strategies import face_at

from eyestream.tracks.smoothing import Smoother


def test_smoothing_halves_jitter_and_keeps_a_saccade():
    noise = np.random.default_rng(0).normal(0, 0.25, 400)
    path, smoother = np.repeat([0.0, 5.0], 200) + noise, Smoother()
    smooth = np.array([smoother.smooth([face_at(x)])[0].right.x for x in path])
    assert smooth[:200].std() < noise[:200].std() / 2
    assert smooth[200] == pytest.approx(path[200])
