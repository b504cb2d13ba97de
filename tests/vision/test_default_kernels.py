"""The default model's kernels against their equations, written out in NumPy."""

from cmath import rect
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view

from eyestream.vision import cuts
from eyestream.vision.default import detector, patches
from eyestream.vision.jit import read_only

sides = st.integers(1, 40)


def noise(rows, columns, seed=0):
    return read_only(np.random.default_rng(seed).integers(0, 256, (rows, columns), np.uint8))


def cell_means(image, rows, columns, factor):
    near = np.array([factor // 8, 3 * factor // 8])
    taps = np.r_[near, factor - 1 - near]
    y = (rows[..., None] * factor + taps).clip(0, image.shape[0] - 1)
    x = (columns[..., None] * factor + taps).clip(0, image.shape[1] - 1)
    return image[y[..., :, None], x[..., None, :]].mean((-1, -2))


def box(values):
    return sliding_window_view(values, (7, 7)).mean((-1, -2))


def evened(values):
    padded = np.pad(values.astype(float), 6, "edge")
    detail = padded[3:-3, 3:-3] - box(padded)
    return detail[3:-3, 3:-3] / np.sqrt(box(detail**2) + patches.NOISE)


@given(sides, sides, st.integers(-30, 30), st.integers(-30, 30), st.integers(1, 9))
def test_reduce_is_the_mean_of_its_taps_even_outside_the_image(rows, columns, top, left, factor):
    image, out = noise(rows, columns), np.empty((5, 7), np.float32)
    patches.reduce(image, top, left, factor, out)
    y, x = np.indices(out.shape)
    np.testing.assert_array_equal(out, cell_means(image, y + top, x + left, factor))


@given(
    st.complex_numbers(max_magnitude=90),
    st.builds(rect, st.floats(0.1, 7), st.floats(-4, 4)),
    st.sampled_from([1, -1]),
)
def test_sample_is_bilinear_in_the_reduced_image(centre, step, side):
    image, out = noise(50, 60), np.empty((6, 9), np.float32)
    patches.sample(image, centre, step * side, step * 1j, out)
    factor = max(1, int(abs(step) + 0.5))
    rows, columns = np.indices(out.shape)
    points = (centre + step * (side * (columns - 4) + 1j * (rows - 2.5))) / factor - (0.5 + 0.5j)
    y, x = np.floor(points.imag).astype(int), np.floor(points.real).astype(int)
    expected = sum(
        (1 - abs(points.imag - y - r))
        * (1 - abs(points.real - x - c))
        * cell_means(image, y + r, x + c, factor)
        for r, c in np.ndindex(2, 2)
    )
    np.testing.assert_allclose(out, expected, atol=0.01)


@pytest.mark.parametrize("step", [0.5, 1, 2, 3, 5, 8])
def test_sample_puts_a_pixels_centre_at_a_half(step):
    ramp, out = read_only(np.indices((200, 200), np.uint8)[1]), np.empty((1, 1), np.float32)
    patches.sample(ramp, 100.25 + 100j, complex(step), step * 1j, out)
    assert out[0, 0] == pytest.approx(99.75, abs=1e-3)


@given(sides, sides)
def test_normalise_local_contrast_divides_detail_by_local_contrast(rows, columns):
    patch = noise(rows, columns).astype(np.float32)
    expected = evened(patch)
    patches.normalise_local_contrast(patch)
    np.testing.assert_allclose(patch, expected, atol=1e-3)


def test_standardise_and_halve():
    patch, half = noise(9, 13).astype(np.float32), np.empty((4, 6), np.float32)
    patches.halve(patch, half)
    np.testing.assert_array_equal(half, patch[:8, :12].reshape(4, 2, 6, 2).mean((1, 3)))
    expected = (patch - patch.mean()) / np.sqrt(patch.var() + patches.NOISE)
    patches.standardise(patch)
    np.testing.assert_allclose(patch, expected, atol=1e-5)


def test_describe_packs_the_signs_of_both_normalisations():
    image, bits = noise(16, 16), np.empty(64, np.uint8)
    patches.describe(image, 8 + 8j, 1 + 0j, bits)
    plain = (image - image.mean()) / np.sqrt(image.var() + patches.NOISE)
    np.testing.assert_array_equal(
        bits, np.packbits(np.r_[plain, evened(plain)] > patches.SIGN_MARGIN)
    )


def test_a_cut_is_a_loss_of_correlation():
    before, _ = cuts.detect_cut(noise(48, 64), b"")
    cells = np.empty(cuts.SIDE**2, np.uint8)
    change = cuts._detect_cut(noise(48, 64, seed=1), before, cells)
    a, b = cells.astype(float), np.frombuffer(before, np.uint8)
    assert change == pytest.approx((a - b).var() / (a.var() + b.var() + cuts.FLAT))
    assert cells[0] == int(noise(48, 64, seed=1)[2, 2:10].mean())


@given(st.integers(7, 2000), st.integers(7, 2000))
def test_pyramid_levels_start_on_cells_and_do_not_overlap(rows, columns):
    (height, width), levels = detector.layout(rows, columns)
    assert min(levels[-1].rows, levels[-1].columns) < 2 * detector.MIN_SIDE
    for top, left, level_rows, level_columns in levels:
        assert top % detector.CELL == left % detector.CELL == 0
        assert top + level_rows <= height
        assert left + level_columns <= width
    for one, later in combinations(levels, 2):
        assert later.left > one.left + one.columns or later.top > one.top + one.rows


@pytest.mark.parametrize("octave", range(4))
def test_a_cell_of_any_level_is_proposed_in_the_images_pixels(octave):
    top, left, _, _ = detector.layout(120, 160)[1][octave]

    def network(pixels):
        answers = np.full((1, 5, pixels.shape[2] // 8, pixels.shape[3] // 8), -9, np.float32)
        # Two neighbours see the same face, and the surer one counts three times as much.
        answers[0, :, top // 8, left // 8] = (2, 1, 0.5, 1, 0)
        answers[0, :, top // 8, left // 8 + 1] = (2 - np.log(3), 0, 0.5, 1, 0.5)
        return answers

    ((logit, pose),) = detector.propose(network, noise(360, 480), 18, 0.0)
    assert logit == 2
    assert pose == pytest.approx(np.array([10 + 6j, 8 + 1j]) * (3 << octave), rel=1e-5)
