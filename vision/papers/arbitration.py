"""From the Bayesian classifier's many windows to one point: merging, arbitration, projection."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from eyestream.vision.jit import kernel
from eyestream.vision.papers.bayes import HEIGHT, WIDTH

# The paper's best "size": pixels from a neighbourhood's centre to its edge.
SPREAD = 4.0
# The paper's best "threshold": the accepted windows that a neighbourhood needs to be an eye.
MIN_DETECTIONS = 4
# Standard deviations beyond which the projection's Gaussian is negligible.
GAUSSIAN_REACH = 2.5
# Darkness is raised to this power, so that the iris outweighs the shadows around the eye.
DARKNESS_POWER = 6


def merge(windows: NDArray[Any]) -> NDArray[np.float64]:
    """Merge (n, 3) accepted windows (centre x, y, scale) into (m, 4) rows (x, y, scale, count).

    Densest first, each neighbourhood with MIN_DETECTIONS windows becomes their centroid, and
    eliminates the windows that overlap it. A neighbourhood spans all the scales of the search.
    """
    return _merge(np.ascontiguousarray(windows, np.float64).reshape(-1, 3), WIDTH, HEIGHT)


def arbitrate(merged: NDArray[np.float64]) -> tuple[float, float]:
    """One side of a face has one eye, so several detections there become their centroid."""
    x, y = merged[:, :2].mean(0).tolist()
    return x, y


@kernel
def _merge(windows: NDArray[np.float64], width: int, height: int) -> NDArray[np.float64]:
    x, y, scale = windows[:, 0].copy(), windows[:, 1].copy(), windows[:, 2].copy()
    counts = np.zeros(len(x), np.int64)
    for i in range(len(x)):
        count = 0
        for j in range(len(x)):
            count += (abs(x[j] - x[i]) <= SPREAD) & (abs(y[j] - y[i]) <= SPREAD)
        counts[i] = count
    merged, found = np.zeros((len(x), 4)), 0
    while len(x) and counts.max() >= MIN_DETECTIONS:
        i = int(counts.argmax())
        point, count = merged[found], counts[i]
        for j in range(len(x)):
            if abs(x[j] - x[i]) <= SPREAD and abs(y[j] - y[i]) <= SPREAD:
                point[0] += x[j] / count
                point[1] += y[j] / count
                point[2] += scale[j] / count
        point[3] = count
        found += 1
        counts[i] = 0
        for j in range(len(x)):
            mean = (point[2] + scale[j]) / 2
            if abs(x[j] - point[0]) < mean * width and abs(y[j] - point[1]) < mean * height:
                counts[j] = 0
    return merged[:found]


def project(image: NDArray[np.uint8], x: float, y: float, sigma: float) -> tuple[float, float]:
    """The pupil near (x, y): the centres of the two projections of Gaussian-weighted darkness."""
    reach = GAUSSIAN_REACH * sigma
    left, top = max(round(x - reach), 0), max(round(y - reach), 0)
    patch = image[top : round(y + reach), left : round(x + reach)].astype(float)
    ys, xs = top + 0.5 + np.arange(patch.shape[0]), left + 0.5 + np.arange(patch.shape[1])
    weights = np.exp(-((ys[:, None] - y) ** 2 + (xs - x) ** 2) / (2 * sigma * sigma))
    darkness = weights * (patch.max() - patch) ** DARKNESS_POWER
    if not (total := darkness.sum()):
        return x, y
    return float(darkness.sum(0) @ xs / total), float(darkness.sum(1) @ ys / total)
