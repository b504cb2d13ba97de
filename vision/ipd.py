"""Bagging IPD's search: linear detectors slid over an elliptical region of interest.

Equation numbers are the paper's. A block's position is the centre of its middle pixel.
"""

from collections.abc import Mapping
from functools import lru_cache
from math import ceil, floor, sqrt
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyestream.vision.jit import kernel

Floats = NDArray[np.float32]

# Floats in one pass of a vectorised loop. Padding to this leaves no slow remainder.
LANES = 32
# Taps summed in one pass, to load and store the answers less often.
TAPS = 9


class Roi(NamedTuple):
    """The points within `reach` Mahalanobis distances of (x, y): Equations 4 and 5."""

    x: float
    y: float
    xx: float  # The inverse of the covariance.
    xy: float
    yy: float
    reach: float

    @classmethod
    def circle(cls, x: float, y: float, radius: float) -> "Roi":
        return cls(float(x), float(y), 1.0, 0.0, 1.0, float(radius))

    def contains(self, x: Any, y: Any) -> Any:
        """Whether a point is inside, or each of arrays of them."""
        return self.squared_distance(x, y) <= self.reach**2

    def squared_distance(self, x: Any, y: Any) -> Any:
        """The squared Mahalanobis distance of a point, or of arrays of them."""
        dx, dy = x - self.x, y - self.y
        return self.xx * dx * dx + 2 * self.xy * dx * dy + self.yy * dy * dy

    def pixels(self, shape: tuple[int, ...], block: int) -> tuple[range, range]:
        """The rows and columns of the ellipse's bounding box on which a whole block fits."""
        scale = self.reach / sqrt(self.xx * self.yy - self.xy * self.xy)
        half = block // 2

        def span(centre: float, radius: float, size: int) -> range:
            first, last = ceil(centre - radius - 0.5), floor(centre + radius - 0.5)
            return range(max(first, half), min(last + 1, size - half))

        return (
            span(self.y, scale * sqrt(self.xx), shape[0]),
            span(self.x, scale * sqrt(self.yy), shape[1]),
        )


class Peak(NamedTuple):
    """The block that a search chose."""

    x: float
    y: float
    response: float  # The detectors' mean. They are fitted to give 1 on an eye and 0 elsewhere.
    elected: bool  # False when no block won a majority, and this is merely the highest mean.


class Ensemble:
    """B detectors of one odd block size. Detector b answers `filters[b] . block + biases[b]`.

    A bias is its filter's answer to minus the mean of its own bootstrap set.
    """

    def __init__(self, filters: NDArray[Any], biases: NDArray[Any]) -> None:
        self.filters = np.array(filters, np.float32, order="C")  # (B, block, block)
        self.biases = np.array(biases, np.float32)  # (B,)
        bags, self.block, width = self.filters.shape
        if not bags or self.biases.shape != (bags,) or width != self.block or width % 2 == 0:
            raise ValueError(f"filters {self.filters.shape} with biases {self.biases.shape}")
        if not (np.isfinite(self.filters).all() and np.isfinite(self.biases).all()):
            raise ValueError("the filters are not finite")
        # The mean of linear filters is one filter, so Equation 6 costs one correlation.
        self.mean_filter: Floats = self.filters.mean(0)
        self.mean_bias = float(self.biases.mean())

    def pack(self) -> dict[str, Any]:
        filters = self.filters.astype("<f4").tobytes()
        return {"block": self.block, "filters": filters, "biases": self.biases.tolist()}

    @classmethod
    def unpack(cls, parts: Mapping[str, Any]) -> "Ensemble":
        filters = np.frombuffer(parts["filters"], "<f4").reshape(-1, parts["block"], parts["block"])
        return cls(filters, np.array(parts["biases"]))

    def search(self, image: Floats, roi: Roi) -> Peak | None:
        """The block in the RoI with the highest mean among those that most detectors accept.

        None if no block of the RoI fits in the (height, width) image.
        """
        window = _window(roi, image.shape, self.block)
        if not window:
            return None
        row, column, response, elected = _search(
            np.ascontiguousarray(image, np.float32),
            self.filters,
            self.biases,
            self.mean_filter,
            window,
            tuple(roi),
        )
        if row < 0:
            return None
        return Peak(column + 0.5, row + 0.5, response + self.mean_bias, elected)


@lru_cache(maxsize=16)
def _window(roi: Roi, shape: tuple[int, ...], block: int) -> tuple[int, int, int, int] | None:
    """The top, left, height and width of the positions to search, if there are any."""
    rows, columns = roi.pixels(shape, block)
    return (rows.start, columns.start, len(rows), len(columns)) if rows and columns else None


@kernel
def correlate(image: Floats, taps: Floats, top: int, left: int, rows: int, columns: int) -> Floats:
    """out[r, c] = taps . the block whose top-left pixel is image[top + r, left + c].

    The caller sees to it that every block is inside the image.
    """
    height, width = taps.shape
    out = np.zeros(-(-rows * columns // LANES) * LANES, np.float32)
    strip = np.zeros((height - 1) * columns + out.size, np.float32)
    weights = np.empty(TAPS, np.float32)
    for x in range(width):
        # With one tap column's pixels packed side by side, each tap is one long flat loop.
        for y in range(rows + height - 1):
            row, start, packed = np.uintp(top + y), np.uintp(left + x), np.uintp(y * columns)
            for i in range(np.uintp(columns)):
                strip[packed + i] = image[row, start + i]
        whole = height - height % TAPS
        for y in range(0, whole, TAPS):
            for k in range(TAPS):
                weights[k] = taps[y + k, x]
            first, step = np.uintp(y * columns), np.uintp(columns)
            for i in range(np.uintp(out.size)):
                total = out[i]
                for k in range(np.uintp(TAPS)):
                    total += weights[k] * strip[first + k * step + i]
                out[i] = total
        for y in range(whole, height):
            a, ta = strip[y * columns :], taps[y, x]
            for i in range(out.size):
                out[i] += ta * a[i]
    return out[: rows * columns].reshape(rows, columns)


@kernel
def _has_majority(image: Floats, filters: Floats, biases: Floats, top: int, left: int) -> bool:
    """Whether more than half of the detectors answer above zero: Equation 3."""
    bags, size, _ = filters.shape
    block = np.ascontiguousarray(image[top : top + size, left : left + size]).reshape(-1)
    votes = 0
    for bag in range(bags):
        taps, answer = filters[bag].reshape(-1), biases[bag]
        for i in range(block.size):
            answer += taps[i] * block[i]
        if answer > 0:
            votes += 1
    return bool(2 * votes > bags)


@kernel
def _search(
    image: Floats,
    filters: Floats,
    biases: Floats,
    mean_filter: Floats,
    window: tuple[int, int, int, int],
    roi: tuple[float, ...],
) -> tuple[int, int, float, bool]:
    """Equation 6: (row, column, mean filter's answer, elected), with row -1 for an empty RoI."""
    top, left, rows, columns = window
    x, y, xx, xy, yy, reach = roi
    half = mean_filter.shape[0] // 2
    means = correlate(image, mean_filter, top - half, left - half, rows, columns)
    untried = np.ones((rows, columns), np.bool_)
    highest = (-1, -1, 0.0, False)
    while True:  # Votes are counted from the best block down; the first nearly always wins.
        row, column, best = -1, -1, 0.0
        for r in range(rows):
            for c in range(columns):
                if untried[r, c] and (row < 0 or means[r, c] > best):
                    dx, dy = left + c + 0.5 - x, top + r + 0.5 - y
                    if xx * dx * dx + 2 * xy * dx * dy + yy * dy * dy <= reach * reach:
                        row, column, best = r, c, float(means[r, c])
        if row < 0:
            return highest
        if _has_majority(image, filters, biases, top + row - half, left + column - half):
            return top + row, left + column, best, True
        if highest[0] < 0:
            highest = (top + row, left + column, best, False)
        untried[row, column] = False
