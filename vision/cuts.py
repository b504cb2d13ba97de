"""Scene cuts, told from tiny thumbnails of neighbouring frames."""

import numpy as np
from numpy.typing import NDArray

from eyestream.vision.jit import kernel
from eyestream.vision.models import Luma

SIDE = 12
# Pixels averaged in each cell: one cache line serves them all.
TAPS = 8
# One minus the correlation of two thumbnails, above which they show different scenes.
CUT = 0.45
# Grey levels squared. Frames flatter than this are noise, which never correlates.
FLAT = 25.0


def detect_cut(image: Luma, before: bytes) -> tuple[bytes, bool]:
    """The image's thumbnail, and whether it shows another scene than the thumbnail `before`."""
    cells = np.empty(SIDE * SIDE, np.uint8)
    change = _detect_cut(image, before, cells)
    return cells.tobytes(), change > CUT


@kernel
def _detect_cut(image: Luma, before: bytes, cells: NDArray[np.uint8]) -> float:
    """Fill `cells`; return var(a - b) / (var(a) + var(b) + FLAT), or 0 with nothing before."""
    height, width = image.shape
    taps = min(TAPS, width)
    for row in range(SIDE):
        y = (2 * row + 1) * height // (2 * SIDE)
        for column in range(SIDE):
            x = (2 * column + 1) * (width - taps) // (2 * SIDE)
            total = 0
            for tap in range(taps):
                total += image[y, np.uintp(x + tap)]
            cells[row * SIDE + column] = total / taps
    count = len(cells)
    if len(before) != count:
        return 0.0
    a = b = aa = bb = ab = 0.0
    for index in range(count):
        now, then = np.float64(cells[index]), np.float64(before[index])
        a += now
        b += then
        aa += now * now
        bb += then * then
        ab += now * then
    spread = aa + bb - (a * a + b * b) / count
    return (spread - 2 * (ab - a * b / count)) / (spread + FLAT * count)
