"""Fitting the Bayesian locator: its two classes, then its thresholds on held-out people."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyestream.shared.progress import Progress, silent
from eyestream.training.papers.face_crops import FaceCrops
from eyestream.vision.models import Luma
from eyestream.vision.papers.arbitration import project
from eyestream.vision.papers.bayes import FEATURES, Floats, Gaussian
from eyestream.vision.papers.bayes_model import WINDOWS, BayesLocator, eye_views, window_features
from eyestream.vision.papers.face_crop import CROP

# Window pixels between the pupils at the scale that the eye class is learned at.
EYE_DISTANCE = 22.5
# Principal components of each class; more gained nothing on held-out people.
COMPONENTS = 32
# An axis estimated from fewer samples than this is mostly noise.
SAMPLES_PER_COMPONENT = 4
# Eye distances: a window centred beyond the eye's corner is no eye.
NON_EYE_BEYOND = 0.25
# Non-eyes drawn from each side of a face: at random, and then from its most eye-like windows.
RANDOM_NON_EYES, HARD_NON_EYES, MOST_EYE_LIKE = 8, 12, 100
# The share of the people held out to set the thresholds, and the most of their faces used.
HELD_OUT, MAX_HELD_OUT = 0.2, 1000
# Candidates for the thresholds, as quantiles over held-out eyes.
THETA_QUANTILES = (0.9, 0.97, 0.99, 1.0)
TAU_QUANTILES = (0.0, 0.002, 0.005, 0.01, 0.02, 0.04, 0.07, 0.1, 0.15, 0.2, 0.3)
SIGMAS = (1.0, 1.5, 2.0, 2.5, 3.0, 4.0)
# Eye distances. The thresholds are tuned for the paper's error limit, the projection for a pupil's.
THRESHOLD_ERROR, PROJECTION_ERROR = 0.14, 0.05
# Features have unit variance, so this only keeps identical images from dividing by zero.
MIN_VARIANCE = 1e-4


class EyeView(NamedTuple):
    """A crop in which one labelled eye is on the image's left: see `eye_views`."""

    image: Luma
    eye: NDArray[np.float64]
    eye_distance: float

    def errors(self, points: NDArray[Any]) -> NDArray[np.float64]:
        return np.asarray(np.linalg.norm(points - self.eye, axis=-1) / self.eye_distance)

    def eye_window(self) -> int:
        """The window nearest to the eye, at the scale that suits the face."""
        misfit = np.abs(np.log(WINDOWS[:, 2] * EYE_DISTANCE / self.eye_distance))
        return int(np.where(misfit == misfit.min(), self.errors(WINDOWS[:, :2]), np.inf).argmin())

    def non_eye_windows(self) -> NDArray[np.bool_]:
        return self.errors(WINDOWS[:, :2]) > NON_EYE_BEYOND


class Moments:
    """Running sums, so that no class has to be held in memory."""

    def __init__(self) -> None:
        self.count = 0
        self.total = np.zeros(FEATURES)
        self.products = np.zeros((FEATURES, FEATURES))

    def add(self, features: Floats) -> None:
        self.count += len(features)
        self.total += features.sum(0)
        self.products += features.T @ features

    def gaussian(self) -> Gaussian:
        mean = self.total / self.count
        variances, axes = np.linalg.eigh(self.products / self.count - np.outer(mean, mean))
        variances, axes = variances[::-1].clip(MIN_VARIANCE), axes.T[::-1]
        kept = min(COMPONENTS, self.count // SAMPLES_PER_COMPONENT)
        return Gaussian(
            mean.astype(np.float32),
            axes[:kept].astype(np.float32, "C"),
            variances[:kept].astype(np.float32),
            float(variances[kept:].mean()),
        )


def split_people(faces: FaceCrops, rng: np.random.Generator) -> tuple[FaceCrops, FaceCrops]:
    """Faces to fit on, and faces of other people. With too few people, any other faces."""
    names, person = np.unique(faces.people, return_inverse=True)
    held = rng.permutation(len(names))[person] < HELD_OUT * len(names)
    if held.mean() > 2 * HELD_OUT:
        held = rng.permutation(len(faces)) < HELD_OUT * len(faces)
    return faces[~held], faces[rng.permutation(np.flatnonzero(held))[:MAX_HELD_OUT]]


def _labelled_views(faces: FaceCrops) -> Iterator[EyeView]:
    for crop, (left, right) in zip(faces.images, faces.eyes, strict=True):
        distance = float(np.linalg.norm(left - right))
        mirrored, plain = eye_views(crop)
        yield EyeView(mirrored, np.array([CROP - left[0], left[1]]), distance)
        yield EyeView(plain, right, distance)


def fit_classes(
    faces: FaceCrops, rng: np.random.Generator, progress: Progress = silent
) -> tuple[Gaussian, Gaussian]:
    """The eye class, and the class of the upper face's other windows."""
    advance = progress("Learning eyes and non-eyes", 4 * len(faces))
    eyes, non_eyes = Moments(), Moments()
    for view in _labelled_views(faces):
        features = window_features(view.image)
        eyes.add(features[[view.eye_window()]])
        non_eyes.add(rng.choice(features[view.non_eye_windows()], RANDOM_NON_EYES))
        advance()
    eye, non_eye = eyes.gaussian(), non_eyes.gaussian()
    for view in _labelled_views(faces):
        features = window_features(view.image)[view.non_eye_windows()]
        hardest = np.argsort(eye.distances(features) - non_eye.distances(features))[:MOST_EYE_LIKE]
        non_eyes.add(features[rng.choice(hardest, HARD_NON_EYES)])
        advance()
    return eye, non_eyes.gaussian()


def tune(eye: Gaussian, non_eye: Gaussian, faces: FaceCrops, progress: Progress) -> BayesLocator:
    """The thresholds, then the projection's width, that find most of these faces' eyes."""
    advance = progress("Setting thresholds", len(THETA_QUANTILES) * len(TAU_QUANTILES))
    untuned = BayesLocator(eye, non_eye, np.inf, -np.inf, SIGMAS[0], 1.0)
    views = list(_labelled_views(faces))
    distances = [untuned.distances(view.image) for view in views]
    at_eyes = np.array(
        [np.array(d)[:, s.eye_window()] for s, d in zip(views, distances, strict=True)]
    )
    thetas = np.quantile(at_eyes[:, 0], THETA_QUANTILES).tolist()
    taus = np.quantile(at_eyes[:, 1], TAU_QUANTILES).tolist()

    def merged_hits(locator: BayesLocator) -> int:
        # A guess where nothing was merged is no hit, or thresholds that accept nothing could win.
        decisions = (locator.decide(*pair) for pair in distances)
        advance()
        return sum(
            bool(count and view.errors(np.array([x, y])) < THRESHOLD_ERROR)
            for view, (x, y, count) in zip(views, decisions, strict=True)
        )

    candidates = (untuned._replace(theta=theta, tau=tau) for theta, tau in product(thetas, taus))
    locator = max(candidates, key=merged_hits)
    decisions = [locator.decide(*pair) for pair in distances]

    def projected_hits(sigma: float) -> int:
        return sum(
            bool(view.errors(np.array(project(view.image, x, y, sigma))) <= PROJECTION_ERROR)
            for view, (x, y, _) in zip(views, decisions, strict=True)
        )

    typical = max(float(np.median([count for _, _, count in decisions])), 1.0)
    return locator._replace(sigma=max(SIGMAS, key=projected_hits), typical_count=typical)


def fit_bayes(faces: FaceCrops, seed: int = 0, progress: Progress = silent) -> BayesLocator:
    """The paper's method, with what it leaves open set on held-out people."""
    rng = np.random.default_rng(seed)
    fitting, held_out = split_people(faces, rng)
    return tune(*fit_classes(fitting, rng, progress), held_out, progress)
