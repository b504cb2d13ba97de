"""The face detector: one small network over an octave pyramid, packed into one image."""

from collections.abc import Iterator
from functools import lru_cache
from math import exp
from typing import NamedTuple

import numpy as np

from eyestream.vision.default.network import Network
from eyestream.vision.default.patches import Floats, halve, normalise_local_contrast, reduce
from eyestream.vision.jit import kernel
from eyestream.vision.models import Luma

# The eye distances, in a level's pixels, that the network knows: an octave and some overlap.
SMALLEST, LARGEST = 4.2, 12.5
# The smallest face wanted is reduced to no less than this eye distance.
FIRST_LEVEL = 5.4
# Each cell of the answer is a logit, then the eyes' midpoint and axis in cells.
CELL, CELL_CENTRE, ANSWERS = 8, 2.0, 5
# A level with a shorter side than this cannot hold two eyes.
MIN_SIDE = 7
# Eye distances within which two cells' answers are the same face.
AGREEMENT = 0.5

Peak = tuple[float, int, int, complex, complex]  # Logit, row, column, midpoint and axis in cells.


class Pose(NamedTuple):
    """Where a face is: the eyes' midpoint, and the step from its right eye to its left."""

    centre: complex
    axis: complex


Proposal = tuple[float, Pose]  # With the detector's logit.


class Level(NamedTuple):
    """A level's place in the packed image."""

    top: int
    left: int
    rows: int
    columns: int


@lru_cache(maxsize=64)
def layout(rows: int, columns: int) -> tuple[tuple[int, int], list[Level]]:
    """The packed image's shape and its levels: the first, and the rest in a strip beside it."""

    def after(start: int, size: int) -> int:  # Levels start on a cell, a little apart.
        return (start + size + CELL // 2 + CELL - 1) // CELL * CELL

    levels = [Level(0, 0, rows, columns)]
    while min(rows := rows // 2, columns := columns // 2) >= MIN_SIDE:
        last = levels[-1]
        if len(levels) == 2:
            levels.append(Level(after(last.top, last.rows), last.left, rows, columns))
        else:
            levels.append(Level(last.top, after(last.left, last.columns), rows, columns))
    height = max(level.top + level.rows for level in levels)
    width = max(level.left + level.columns for level in levels)
    return (after(0, height - CELL // 2), after(0, width - CELL // 2)), levels


def propose(
    network: Network, image: Luma, min_eye_distance: float, min_logit: float
) -> Iterator[Proposal]:
    """What may be faces, likeliest first, with their logits. Two levels may see one face."""
    factor = max(1, int(min_eye_distance / FIRST_LEVEL))
    rows, columns = image.shape[0] // factor, image.shape[1] // factor
    if min(rows, columns) < MIN_SIDE:
        return
    shape, levels = layout(rows, columns)
    answers = network(_pyramid(image, factor, shape, levels)[None, None])[0]
    for logit, row, column, centre, axis in sorted(_peaks(answers, min_logit), key=_by_logit):
        octave = len(levels) - 1
        while levels[octave].top > row * CELL or levels[octave].left > column * CELL:
            octave -= 1
        corner = complex(levels[octave].left - CELL_CENTRE, levels[octave].top - CELL_CENTRE)
        scale = factor << octave
        yield logit, Pose((centre * CELL - corner) * scale, axis * CELL * scale)


def _by_logit(peak: Peak) -> float:
    return -peak[0]


@kernel
def _peaks(answers: Floats, min_logit: float) -> list[Peak]:
    """The cells that lead the neighbours who see the same face, each with their mean pose."""
    _, rows, columns = answers.shape
    peaks = []
    for row in range(rows):
        for column in range(columns):
            logit = float(answers[0, row, column])
            if not logit > min_logit:
                continue
            own = complex(column + answers[1, row, column], row + answers[2, row, column])
            size = abs(complex(answers[3, row, column], answers[4, row, column]))
            leads, total, centre, axis = True, 0.0, 0j, 0j
            for r in range(max(row - 1, 0), min(row + 2, rows)):
                for c in range(max(column - 1, 0), min(column + 2, columns)):
                    other = complex(c + answers[1, r, c], r + answers[2, r, c])
                    if abs(other - own) <= AGREEMENT * size:
                        leads = leads and answers[0, r, c] <= logit
                        weight = exp(min(answers[0, r, c] - logit, 0.0))
                        total += weight
                        centre += weight * other
                        axis += weight * complex(answers[3, r, c], answers[4, r, c])
            if leads and total > 0:
                peaks.append((logit, row, column, centre / total, axis / total))
    return peaks


def _pyramid(image: Luma, factor: int, shape: tuple[int, int], levels: list[Level]) -> Floats:
    pixels = [np.empty((level.rows, level.columns), np.float32) for level in levels]
    reduce(image, 0, 0, factor, pixels[0])
    for index in range(1, len(pixels)):
        halve(pixels[index - 1], pixels[index])
    packed = np.zeros(shape, np.float32)
    for (top, left, rows, columns), level in zip(levels, pixels, strict=True):
        normalise_local_contrast(level)
        packed[top : top + rows, left : left + columns] = level
    return packed
