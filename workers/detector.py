"""The face detector: one small network over an octave pyramid, packed into one image."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from eyestream.workers.models import Luma
from eyestream.workers.network import Network
from eyestream.workers.patches import Floats, even_out, halve, reduce

# The eye distances, in a level's pixels, that the network knows: an octave and some overlap.
SMALLEST, LARGEST = 4.6, 13.0
# The smallest face wanted is reduced to no less than this eye distance.
FIRST_LEVEL = 5.4
# Each cell of the answer is a logit, then the eyes' midpoint and axis in cells.
CELL, CELL_CENTRE, ANSWERS = 8, 2.0, 5
# A level with a shorter side than this cannot hold two eyes.
MIN_SIDE = 7


class Pose(NamedTuple):
    """Where a face is: the eyes' midpoint, and the step from its right eye to its left."""

    centre: complex
    axis: complex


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
) -> Iterator[tuple[float, Pose]]:
    """What may be faces, likeliest first, with their logits. One face may come several times."""
    factor = max(1, int(min_eye_distance / FIRST_LEVEL))
    rows, columns = image.shape[0] // factor, image.shape[1] // factor
    if min(rows, columns) < MIN_SIDE:
        return
    shape, levels = layout(rows, columns)
    answers = network(_pyramid(image, factor, shape, levels)[None, None])[0]
    cells = np.flatnonzero(answers[0] > min_logit)
    found = answers.reshape(ANSWERS, -1)[:, cells].T.tolist()
    for (logit, dx, dy, ax, ay), cell in sorted(zip(found, cells.tolist(), strict=True))[::-1]:
        row, column = divmod(cell, answers.shape[2])
        octave, level = [
            (octave, level)
            for octave, level in enumerate(levels)
            if level.top <= row * CELL and level.left <= column * CELL
        ][-1]
        x = (column + dx) * CELL + CELL_CENTRE - level.left
        y = (row + dy) * CELL + CELL_CENTRE - level.top
        scale = factor << octave
        yield logit, Pose(complex(x, y) * scale, complex(ax, ay) * CELL * scale)


def _pyramid(image: Luma, factor: int, shape: tuple[int, int], levels: list[Level]) -> Floats:
    pixels = [np.empty((level.rows, level.columns), np.float32) for level in levels]
    reduce(image, 0, 0, factor, pixels[0])
    for index in range(1, len(pixels)):
        halve(pixels[index - 1], pixels[index])
    packed = np.zeros(shape, np.float32)
    for (top, left, rows, columns), level in zip(levels, pixels, strict=True):
        even_out(level)
        packed[top : top + rows, left : left + columns] = level
    return packed
