"""The Bayesian locator with merging and arbitration, as published."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from eyestream.tracks.schema import Eye
from eyestream.vision.models import Luma, Model
from eyestream.vision.papers.arbitration import arbitrate, merge, project
from eyestream.vision.papers.bayes import FEATURES, HEIGHT, WIDTH, Floats, Gaussian, haar_features
from eyestream.vision.papers.face_crop import CROP, CropModel, Eyes

# Reductions of the crop, in the paper's steps of 1.2. They cover eye distances of 30 to 50 pixels.
SCALES = (1.2**2, 1.2**3, 1.2**4)
# The upper face: the crop pixels, on one side of the nose, on which a window may be centred.
UPPER_X, UPPER_Y = (15, 48), (22, 55)


class Level(NamedTuple):
    """One scale of the search."""

    side: int  # Of the reduced crop.
    corners: NDArray[np.int64]  # (n, 2) each window's top row and left column there.
    windows: NDArray[np.float64]  # (n, 3) each window's centre x and y in the crop, and scale.


def _level(scale: float) -> Level:
    side = round(CROP / scale)
    corners = np.mgrid[: side - HEIGHT + 1, : side - WIDTH + 1].reshape(2, -1).T
    y, x = ((corners + np.array([HEIGHT, WIDTH]) / 2) * (CROP / side)).T
    upper = (UPPER_X[0] <= x) & (x <= UPPER_X[1]) & (UPPER_Y[0] <= y) & (y <= UPPER_Y[1])
    windows = np.stack([x, y, np.full(len(x), CROP / side)], axis=1)
    return Level(side, corners[upper], windows[upper])


LEVELS = [_level(scale) for scale in SCALES]
WINDOWS = np.concatenate([level.windows for level in LEVELS])


def eye_views(crop: Luma) -> tuple[Luma, Luma]:
    """The crop mirrored, for the left eye, and as it is, for the right: one class serves both."""
    return np.ascontiguousarray(crop[:, ::-1]), crop


def window_features(view: Luma) -> Floats:
    """The feature vector of each of WINDOWS."""
    curved = 16 * np.sqrt(view, dtype=np.float32)  # The pre-processing: a gamma that lifts shadows.
    # One array: with several this large, the allocator would return and fault in pages each time.
    features, start = np.empty((len(WINDOWS), FEATURES), np.float32), 0
    for size, corners, _ in LEVELS:
        reduced = cv2.resize(curved, (size, size), interpolation=cv2.INTER_AREA)
        haar_features(reduced, corners, features[start : (start := start + len(corners))])
    return features


class BayesLocator(NamedTuple):
    """The two classes, and the numbers that turn their distances into a point."""

    eye: Gaussian
    non_eye: Gaussian
    theta: float  # The largest distance from an accepted window to the eye class.
    tau: float  # The least by which its distance to the non-eye class exceeds that one.
    sigma: float  # Of the projection step's Gaussian, in crop pixels.
    typical_count: float  # Windows merged at the median held-out eye; it gives confidence 1.
    arbitration: bool = True  # Off only to measure what it adds.

    def distances(self, view: Luma) -> tuple[Floats, Floats]:
        """Each window's distance to the eye class, and how much further the non-eye class is."""
        features = window_features(view)
        to_eye = self.eye.distances(features)
        return to_eye, self.non_eye.distances(features) - to_eye

    def decide(self, to_eye: Floats, margin: Floats) -> tuple[float, float, int]:
        """Classify, merge and arbitrate: the eye's x and y, and how many windows were merged.

        The paper gives no eye where nothing is merged. A row needs one, so this then gives the
        most eye-like window, with a count of 0.
        """
        merged = merge(WINDOWS[(to_eye < self.theta) & (margin > self.tau)])
        if not len(merged):
            x, y, _ = WINDOWS[margin.argmax()].tolist()
            return x, y, 0
        kept = merged if self.arbitration else merged[:1]
        return *arbitrate(kept), int(kept[0, 3] / len(kept))

    def find(self, view: Luma) -> Eye:
        x, y, count = self.decide(*self.distances(view))
        return Eye(*project(view, x, y, self.sigma), min(count / self.typical_count, 1.0))

    def locate(self, crop: Luma) -> Eyes:
        left, right = map(self.find, eye_views(crop))
        return left._replace(x=CROP - left.x), right

    def relocate(self, crop: Luma, last: Eyes) -> Eyes:
        """Arbitration needs the whole upper face, so only the face's box is reused."""
        return self.locate(crop)

    def pack(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in _NUMBERS}
        return {"eye": self.eye.pack(), "non_eye": self.non_eye.pack(), **numbers}


_NUMBERS = ("theta", "tau", "sigma", "typical_count")


def load(parts: Mapping[str, Any]) -> Model:
    """The model in a `bayes` file's parts, with its kernels compiled."""
    theta, tau, sigma, typical_count = (float(parts[name]) for name in _NUMBERS)
    if not (1 <= sigma < CROP and typical_count > 0):
        raise ValueError(f"sigma {sigma} with the typical count {typical_count}")
    classes = Gaussian.unpack(parts["eye"]), Gaussian.unpack(parts["non_eye"])
    return CropModel(BayesLocator(*classes, theta, tau, sigma, typical_count))
