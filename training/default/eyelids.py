"""Shut lids and sideways glances, painted onto open eyes, since photographs rarely show them.

Each function edits a SOURCE canvas in place. Lengths are in eye distances from the pupil.
"""

import cv2
import numpy as np

from eyestream.training.default.poses import SOURCE, Array

# An average eye's width, and the share of the gap between its lids that lies above the pupil.
EYE_WIDTH, ABOVE_PUPIL = 0.44, 0.45
HALF = 26  # Pixels edited on each side of the pupil.
_STEPS = ((np.arange(2 * HALF) - HALF + 0.5) / SOURCE.eye_distance).astype(np.float32)
X, Y = np.meshgrid(_STEPS, _STEPS)
PIXEL = 1 / SOURCE.eye_distance


def _region(source: Array, eye: complex, down: int = 0) -> Array:
    row, column = round(eye.imag) + down, round(eye.real)
    return source[row - HALF : row + HALF, column - HALF : column + HALF]


def _warped(region: Array, x: Array, y: Array) -> Array:
    """The region's values at the points (x, y)."""
    columns, rows = ((v * SOURCE.eye_distance + HALF - 0.5).astype(np.float32) for v in (x, y))
    return cv2.remap(region, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def _arch(half_width: float, middle: float = 0.0) -> Array:
    """1 at the eye's middle, falling to 0 at its corners."""
    return np.asarray(np.maximum(1 - ((_STEPS - middle) / half_width) ** 2, 0))


def _ramp(values: Array) -> Array:
    return np.asarray(np.minimum(np.maximum(values, 0), 1))


def glance(source: Array, eye: complex, shift: float) -> complex:
    """Slide the iris sideways between the eye's corners; return the pupil's new place."""
    region = _region(source, eye)
    rigid = _ramp((0.25 - np.abs(X - shift)) / 0.15) * _ramp((0.17 - np.abs(Y)) / 0.09)
    region[:] = _warped(region, X - shift * rigid, Y)
    return eye + shift * SOURCE.eye_distance


def lower_lid(source: Array, eye: complex, aspect: float, share: float) -> None:
    """Draw the eye's own upper lid, lashes and all, over `share` of its opening."""
    region, gap, arch = _region(source, eye), aspect * EYE_WIDTH, _arch(0.29)
    drop = share * (gap + PIXEL) * arch
    margin = 0.02 - (ABOVE_PUPIL * gap + 0.025) * arch + drop
    lid = _warped(region, X, Y - drop * _ramp((Y + 0.22) / (margin + 0.19)))
    region += _ramp((margin - Y) / PIXEL + 0.5) * (lid - region)


def paint_shut(source: Array, eye: complex, aspect: float, rng: np.random.Generator) -> complex:
    """Cover the eye with skin and a line of lashes; return where the pupil is then labelled."""
    region, gap = _region(source, eye), aspect * EYE_WIDTH
    inside = 1 - np.hypot(X / 0.33, (Y + 0.01) / (gap / 2 + rng.uniform(0.07, 0.11)))
    cover = _ramp(inside / 0.3)
    cheek = _region(source, eye, down=int(rng.integers(16, 23)))
    rim = cover * (1 - cover)
    level = (region * rim).sum() / rim.sum() * rng.uniform(0.95, 1.25)
    shine = 1 + rng.uniform(-0.05, 0.3) * np.exp(-((X / 0.15) ** 2) - ((Y + 0.03) / 0.06) ** 2)
    skin = cheek * shine * (level / max(float((cheek * cover).sum() / cover.sum()), 1.0))
    if rng.random() < 0.6:  # The fold above the lid.
        fold = Y + rng.uniform(0.02, 0.07) + 0.07 * _arch(0.27)
        skin *= 1 - rng.uniform(0.1, 0.35) * np.exp(-((fold / rng.uniform(0.015, 0.04)) ** 2))
    region += cover * (skin - region)
    arch = _arch(rng.uniform(0.2, 0.27), rng.normal(0, 0.015))
    middle, sag = rng.uniform(0.02, 0.06), rng.uniform(-0.035, 0.07)
    line = Y - middle + sag * (1 - arch) - rng.normal(0, 0.06) * X
    lashes = rng.uniform(0.012, 0.04) * (1 + 0.25 * rng.standard_normal(2 * HALF)).clip(0.4)
    thickness = np.where(line < 0, rng.uniform(0.012, 0.025), lashes)
    region *= 1 - rng.uniform(0.4, 0.92) * arch**0.4 * np.exp(-((line / thickness) ** 2))
    return eye + 1j * (middle - 0.015) * SOURCE.eye_distance
