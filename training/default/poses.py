"""Turned heads, made by draping a photograph over a generic head and rotating it.

Lengths are in eye distances from the eyes' midpoint: x to the image's right, y down, z forwards.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Advance = Callable[[], object]  # Called after each unit of a long step.


class Canvas(NamedTuple):
    """A square picture of an upright face."""

    side: int
    eye_distance: float
    midpoint: complex

    def eyes(self) -> Array:
        """The left pupil, then the right."""
        return np.asarray(self.midpoint + np.array([0.5, -0.5]) * self.eye_distance)


SOURCE = Canvas(272, 64.0, 136 + 112j)
PORTRAIT = Canvas(210, 56.0, 105 + 84j)
# Rays are cast on a coarse grid, from in front of the nose to behind the head.
GRID = 42
DEPTHS = np.linspace(2.2, -3.0, 66)
# The spread and the limit of each angle, in degrees.
YAW, MAX_YAW, PITCH, MAX_PITCH = 26.0, 58.0, 21.0, 48.0


class Turn(NamedTuple):
    """A warp from SOURCE to PORTRAIT that keeps the eyes nearly in their places."""

    maps: Array  # (2, side, side): the source pixel of each portrait pixel.

    def apply(self, source: Array) -> Array:
        columns, rows = self.maps
        return cv2.remap(source, columns, rows, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)

    def carry(self, points: Array) -> Array:
        """Where the source's two pupils land, by the warp's slope at the portrait's eyes."""
        landed = []
        for point, eye in zip(points.tolist(), PORTRAIT.eyes().tolist(), strict=True):
            row, column = int(eye.imag), int(eye.real)
            here, right, below = (
                complex(*self.maps[:, row + r, column + c]) for r, c in ((0, 0), (0, 1), (1, 0))
            )
            across, down, miss = right - here, below - here, point - (0.5 + 0.5j) - here
            x = (miss.conjugate() * down).imag / (across.conjugate() * down).imag
            y = (miss.conjugate() * across).imag / (down.conjugate() * across).imag
            landed.append(complex(column + 0.5 + x, row + 0.5 + y))
        return np.array(landed)


def symmetry(source: Array) -> float:
    """The correlation of a face's detail with its mirror image's: low if it is turned already."""
    x, y, size = int(SOURCE.midpoint.real), int(SOURCE.midpoint.imag), int(SOURCE.eye_distance)
    face = source[y - size // 2 : y + 3 * size // 2, x - size : x + size]
    face = cv2.resize(face, (16, 16), interpolation=cv2.INTER_AREA).astype(np.float32)
    detail = face - cv2.blur(face, (5, 5))
    return float((detail * detail[:, ::-1]).sum() / ((detail * detail).sum() + 1))


def _depth(x: Array, y: Array, nose: float) -> Array:
    skull = 1.2 * np.sqrt(np.maximum(1 - (x / 1.25) ** 2 - ((y - 0.25) / 1.95) ** 2, 0))
    ridge = np.interp(y, (-0.3, 0.0, 0.62, 0.82, 1.2, 1.7), (0, 0.2, 1, 0.3, 0.25, 0))
    sockets = np.exp(-(((np.abs(x) - 0.45) / 0.42) ** 2) - ((y - 0.03) / 0.27) ** 2)
    return np.asarray(skull + nose * ridge * np.exp(-((x / 0.2) ** 2)) - 0.1 * sockets)


def random_turn(rng: np.random.Generator, *, still: bool) -> Turn:
    """A random pose unless `still`, with a slight random change of the face's proportions."""
    yaw = np.clip(rng.normal(0, YAW), -MAX_YAW, MAX_YAW)
    pitch = np.clip(rng.normal(0, PITCH), -MAX_PITCH, MAX_PITCH)
    angles = np.radians([pitch, yaw, 0]) * (not still)
    rotation = cv2.Rodrigues(angles)[0]
    nose = rng.uniform(0.25, 0.45)
    x, y = np.array([0.5, -0.5]), np.zeros(2)
    seen = rotation @ np.stack([x, y, _depth(x, y, nose)])
    left, right = seen[0] + 1j * seen[1]
    steps = (np.arange(GRID) + 0.5) * PORTRAIT.side / GRID
    grid = (steps + 1j * steps[:, None] - PORTRAIT.midpoint) / PORTRAIT.eye_distance
    grid = grid.real + 1j * grid.imag * np.exp(rng.normal(0, 0.06))
    view = (left + right) / 2 + grid * (left - right)
    rays = np.stack(np.broadcast_arrays(view.real[..., None], view.imag[..., None], DEPTHS), -1)
    points = rays @ rotation
    above = points[..., 2] - _depth(points[..., 0], points[..., 1], nose)
    above[..., 0], above[..., -1] = np.maximum(above[..., 0], 1e-3), -1e-3
    hit = (above <= 0).argmax(-1)
    rows, columns = np.indices(hit.shape)
    before, after = above[rows, columns, hit - 1], above[rows, columns, hit]
    share = (before / (before - after))[..., None]
    found = (1 - share) * points[rows, columns, hit - 1] + share * points[rows, columns, hit]
    wobble = cv2.resize(
        rng.normal(0, 0.025, (6, 6, 2)), (GRID, GRID), interpolation=cv2.INTER_CUBIC
    )
    away = 1 - np.exp(-(np.abs(np.abs(grid.real) - 0.5 + 1j * grid.imag) ** 2) / 0.3)
    origin = (SOURCE.midpoint.real - 0.5, SOURCE.midpoint.imag - 0.5)
    maps = (found[..., :2] + wobble * away[..., None]) * SOURCE.eye_distance + origin
    maps = cv2.resize(maps.astype(np.float32), (PORTRAIT.side, PORTRAIT.side))
    return Turn(np.moveaxis(maps, 2, 0).copy())
