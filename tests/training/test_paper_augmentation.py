"""Altered faces keep true labels, and Bagging IPD's region of interest suits its faces."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eyestream.training.papers import augmentation
from eyestream.training.papers.face_crops import FaceCrops
from eyestream.training.papers.ipd import fit_ipd
from eyestream.vision.papers.face_crop import CROP

USUAL = np.array([[68.0, 39], [32, 39]])
Y, X = np.indices((CROP, CROP)) + 0.5


def drawn(eyes):
    """Faces that are two dark spots each, at (n, 2, 2) eyes."""
    spots = np.exp(-((X - eyes[..., :1, None]) ** 2 + (Y - eyes[..., 1:, None]) ** 2) / 8).sum(1)
    images = np.rint(200 - 180 * spots).astype(np.uint8)
    return FaceCrops(images=images, eyes=eyes, people=np.arange(len(eyes)).astype(str))


@given(st.integers(0, 2**32).map(np.random.default_rng))
def test_the_labels_move_with_the_pixels(rng):
    faces = drawn(rng.normal(USUAL, 2, (1, 2, 2)))
    with pytest.MonkeyPatch.context() as patch:
        for hides_the_spot in ("NO_IRIS_SHARE", "GLARE_SHARE", "MAX_NOISE"):
            patch.setattr(augmentation, hides_the_spot, 0)
        altered = augmentation.augment(faces, rng)
    darkness = 200.0 - altered.images[0]
    for eye, half in zip(altered.eyes[0], (X > CROP / 2, X < CROP / 2), strict=True):
        centre = [np.average(axis[half], weights=darkness[half]) for axis in (X, Y)]
        assert centre == pytest.approx(eye, abs=0.1)


@pytest.mark.parametrize(("tilted", "reached"), [(1, False), (10, True)])
def test_the_roi_takes_in_tilted_heads_only_when_they_are_common(tilted, reached):
    eyes = np.random.default_rng(0).normal(USUAL, 1, (40, 2, 2))
    eyes[:tilted] += [[0, 12], [0, -12]]
    locator = fit_ipd(drawn(eyes), bags=1)
    assert locator.left.roi.contains(68, 39 + 12) == reached
