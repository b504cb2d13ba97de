"""The papers' kernels and fits against their equations, written out in NumPy."""

import re

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from eyestream.training.papers.bayes import Moments
from eyestream.training.papers.ipd import MIN_RADIUS, choose_blocks, fit_detector, fit_roi
from eyestream.vision import ipd
from eyestream.vision.ipd import Ensemble, Roi
from eyestream.vision.papers import bayes, illumination
from eyestream.vision.papers.arbitration import arbitrate, merge, project
from eyestream.vision.papers.bayes import FEATURES, HEIGHT, WIDTH, haar_features

generators = st.integers(0, 2**32).map(np.random.default_rng)


def blur(image, sigma):
    taps = np.exp(-0.5 * (np.arange(-3 * sigma, 3 * sigma + 1) / sigma) ** 2)
    padded = np.pad(image, 3 * sigma, mode="edge")
    windows = sliding_window_view(padded, (len(taps), len(taps)))
    return windows @ taps @ taps / taps.sum() ** 2


@given(generators, st.integers(20, 60), st.integers(20, 60))
def test_normalisation_is_tan_and_triggs(rng, height, width):
    image = rng.integers(0, 256, (height, width), np.uint8)
    x = blur(image**0.2, 1) - blur(image**0.2, 2)
    x /= np.mean(np.abs(x) ** 0.1) ** 10
    x /= np.mean(np.minimum(10, np.abs(x)) ** 0.1) ** 10
    np.testing.assert_allclose(illumination.normalise(image), 10 * np.tanh(x / 10), atol=0.01)


@pytest.mark.parametrize("level", [0, 97, 255])
def test_a_flat_image_normalises_to_zero(level):
    assert not illumination.normalise(np.full((30, 20), level, np.uint8)).any()


@given(generators, st.sampled_from([1, 5, 9, 27]), st.integers(1, 6), st.floats(0, 5))
def test_search_is_equations_3_5_and_6(rng, block, bags, reluctance):
    image = rng.normal(size=(45, 52)).astype(np.float32)
    filters, biases = rng.normal(size=(bags, block, block)) / block, np.full(bags, -reluctance)
    roi = fit_roi(rng.uniform(-5, 55, 2) + rng.normal(size=(6, 2)) @ rng.uniform(-4, 4, (2, 2)))
    answers = np.einsum("yxij,bij->yxb", sliding_window_view(image, (block,) * 2), filters) + biases
    y, x = np.indices(answers.shape[:2]) + block / 2
    inside = roi.squared_distance(x, y) <= roi.reach**2
    elected = inside & (np.sign(answers).clip(0).sum(2) > bags / 2)
    peak = Ensemble(filters, biases).search(image, roi)
    if not inside.any():
        assert peak is None
        return
    means = np.where(elected if elected.any() else inside, answers.mean(2), -np.inf)
    best = np.unravel_index(means.argmax(), means.shape)
    assert peak == pytest.approx((x[best], y[best], means[best], elected.any()), abs=1e-4)


def test_one_loud_detector_is_outvoted():
    image = np.array([[0, 10, 0, -1, 0]], np.float32)
    ensemble = Ensemble(np.array([9, -1, -1]).reshape(3, 1, 1), np.zeros(3))
    assert ensemble.search(image, Roi.circle(2.5, 0.5, 3)) == pytest.approx(
        (3.5, 0.5, -7 / 3, True)
    )


@given(generators)
def test_the_roi_passes_five_percent_beyond_the_furthest_label(rng):
    points = 50 + rng.normal(size=(40, 2)) @ np.array([[6, rng.normal()], [0, 4]])
    centred = points - points.mean(0)
    squared = np.einsum("ni,ij,nj->n", centred, np.linalg.inv(np.cov(points.T)), centred)
    roi = fit_roi(points)
    np.testing.assert_allclose(roi.squared_distance(*points.T), squared)
    assert roi.reach == pytest.approx(1.05 * np.sqrt(squared.max()))


def test_labels_that_coincide_still_leave_negatives():
    points = np.array([(30.0, 20.0)] * 20)
    _, positive = choose_blocks((50, 50), points, fit_roi(points, MIN_RADIUS), 5)
    assert (~positive).sum() > 3 * positive.sum()


@pytest.mark.parametrize("balanced", [False, True])
def test_positives_are_the_label_and_its_eight_neighbours(balanced):
    rng = np.random.default_rng(0) if balanced else None
    roi = Roi.circle(20.5, 15.5, 3)  # Holds 29 pixels.
    places, positive = choose_blocks((40, 40), np.array([[20.9, 15.1]]), roi, 5, rng)
    assert places[positive].tolist() == [[0, y, x] for y in (14, 15, 16) for x in (19, 20, 21)]
    assert len(np.unique(places[~positive], axis=0)) == (9 if balanced else 20)


def test_a_detector_is_equation_2_on_its_centred_bootstrap_set():
    rng = np.random.default_rng(0)
    images = rng.normal(1, 2, (60, 24, 24)).astype(np.float32)
    points = rng.uniform(10, 14, (60, 2))
    places, positive = choose_blocks((24, 24), points, Roi.circle(12, 12, 8), 5)
    drawn = rng.integers(len(places), size=len(places))
    x = np.array([images[n, r - 2 : r + 3, c - 2 : c + 3].ravel() for n, r, c in places[drawn]])
    centred, eye = x - x.mean(0, float), positive[drawn]
    expected = np.linalg.inv(centred.T @ centred / len(x)) @ (eye.mean() * centred[eye].mean(0))
    counts = np.bincount(drawn, minlength=len(places))
    detector, bias = fit_detector(images, places, positive, counts, 5)
    np.testing.assert_allclose(x @ detector.ravel() + bias, centred @ expected, atol=1e-5)


@given(generators)
def test_features_are_the_normalised_bands_of_the_haar_transform(rng):
    image = rng.integers(0, 256, (HEIGHT + 3, WIDTH + rng.integers(1, 4)), np.uint8)
    top, left = rng.integers(0, np.subtract(image.shape, (HEIGHT, WIDTH)), endpoint=True)
    cells = image[top : top + HEIGHT, left : left + WIDTH].reshape(HEIGHT // 2, 2, WIDTH // 2, 2)
    haar = np.array([[1, 1], [1, -1]]) / np.sqrt(2)
    bands = np.einsum("ai,bj,yixj->bayx", haar, haar, cells).reshape(4, -1)
    bands = (bands.T - bands.mean(1)) / np.sqrt(bands.var(1) + bayes.NOISE_VARIANCE)
    features = haar_features(image, np.array([[top, left]]))
    np.testing.assert_allclose(features[0], bands.T.ravel(), atol=1e-4)


@pytest.mark.parametrize("corner", [(-1, 0), (1, 0), (0, 1)])
def test_a_window_outside_the_image_is_refused(corner):
    with pytest.raises(ValueError, match="outside"):
        haar_features(np.zeros((HEIGHT, WIDTH)), np.array([corner]))


@pytest.mark.parametrize("count", [28, 500])
def test_distance_is_mahalanobis_with_the_minor_variances_averaged(count):
    rng = np.random.default_rng(0)
    samples, probes = np.split(rng.normal(1, np.linspace(1, 3, FEATURES), (510, FEATURES)), [500])
    moments = Moments()
    for part in np.split(samples[:count].astype(np.float32), 2):
        moments.add(part)
    gaussian = moments.gaussian()
    variances, axes = np.linalg.eigh(np.cov(samples[:count].T, bias=True))
    minor = FEATURES - len(gaussian.axes)
    variances[:minor] = variances[:minor].mean()
    centred = probes - samples[:count].mean(0)
    expected = np.sqrt(((centred @ axes) ** 2 / variances).sum(1))
    np.testing.assert_allclose(gaussian.distances(probes.astype(np.float32)), expected, rtol=1e-3)


def cluster(x, y, count):
    return [(x + offset, y, 1.0) for offset in np.linspace(-2, 2, count)]


def test_merging_needs_four_windows_within_four_pixels():
    assert merge(np.array(cluster(30, 40, 4))) == pytest.approx(np.array([[30, 40, 1, 4]]))
    assert not len(merge(np.array(cluster(30, 40, 3))))
    assert not len(merge(np.array([(x, 40, 1) for x in (10, 14.1, 18.2, 22.3)])))
    assert not len(merge(np.empty((0, 3))))


def test_arbitration_recovers_an_eye_that_its_brow_eliminated():
    """The paper's Figure 4."""
    brow, eye, cheek = cluster(30, 30, 9), cluster(30, 40, 6), cluster(30, 50, 4)
    merged = merge(np.array(eye + cheek + brow))
    assert merged == pytest.approx(np.array([[30, 30, 1, 9], [30, 50, 1, 4]]))
    assert arbitrate(merged) == pytest.approx((30, 40))


@given(st.floats(-2, 2), st.floats(-2, 2))
def test_projection_moves_to_the_dark_spot(dx, dy):
    y, x = np.indices((40, 50)) + 0.5
    image = 200 - 150 * np.exp(-((x - 26.3) ** 2 + (y - 17.8) ** 2) / 8)
    found = project(image.astype(np.uint8), 26.3 + dx, 17.8 + dy, 2.5)
    assert found == pytest.approx((26.3, 17.8), abs=0.3)
    assert project(np.zeros((40, 50), np.uint8), dx + 2, dy + 2, 2.5) == (dx + 2, dy + 2)


ROW, GRID = numba.float32[::1], numba.float32[:, ::1]


@pytest.mark.parametrize(
    ("kernel", "arguments"),
    [
        (ipd.correlate, (GRID, GRID, *[numba.int64] * 4)),
        (illumination._add_taps, (ROW, ROW, ROW, numba.int64)),
        (illumination._equalise, (ROW,)),
        (bayes._mahalanobis, (GRID, ROW, GRID, ROW, numba.float64)),
    ],
    ids=["correlate", "blur", "equalise", "mahalanobis"],
)
def test_hot_loops_are_vectorised(kernel, arguments):
    uncached = numba.jit([arguments], **kernel.targetoptions)(kernel.py_func)
    code = uncached.inspect_llvm(arguments)
    assert re.search(r"fmul [a-z ]*<(vscale x )?\d+ x float>", code)
    assert not re.search(r"call .*@(llvm\.)?(pow|tanh)f?[.(]", code)
