"""Fitting Bagging IPD: the region of interest, and least-squares detectors on bootstrap sets."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from eyestream.shared.progress import Progress, silent
from eyestream.training.papers.augmentation import augment
from eyestream.training.papers.face_crops import FaceCrops
from eyestream.vision.ipd import Ensemble, Floats, Roi
from eyestream.vision.papers.illumination import normalise
from eyestream.vision.papers.ipd_model import EyeDetector, IpdLocator

# The paper's values.
BLOCK = 27
BAGS = 5
ROI_TOLERANCE = 1.05
BALANCED_NEGATIVES = 9
# A pixel's own variance, so that labels that all coincide still span an ellipse.
MIN_VARIANCE = 1 / 12
# Pixels. One person at one camera barely moves in the crop, and would leave no negatives to learn.
MIN_RADIUS = 6.0
# A fraction of the mean variance: enough to make the autocorrelation invertible, not to regularise.
RIDGE = 1e-6
# Blocks multiplied at a time: enough for BLAS's full speed, few enough to stay in the cache.
CHUNK = 4096
# Pixels from an eye's median place, beyond which a face is not learned from. The RoI reaches to the
# furthest label, and on held-out people a wider one lost more eyes to brows than it gained.
ROI_RADIUS = 8.0
# The radius grows to keep this share of the faces, for people who turn and tilt their heads.
ROI_SHARE = 0.95
# Each round of mining draws this many altered copies of a face, up to a total that bounds the time.
MINING_ROUNDS, COPIES, MAX_COPIES = 3, 3, 15_000
# A copy joins the training set if an eye is missed by more eye distances than this.
HARD_ERROR = 0.10


def fit_roi(points: NDArray[Any], min_radius: float = 1.0) -> Roi:
    """The ellipse through the furthest of (n, 2) points, plus the tolerance: Equations 4 and 5."""
    mean = points.mean(0)
    variances, axes = np.linalg.eigh(np.cov(points.T))
    variances = variances.clip(MIN_VARIANCE)
    furthest = np.sqrt((((points - mean) @ axes) ** 2 / variances).sum(1).max())
    reach = ROI_TOLERANCE * max(float(furthest), 1.0)
    variances = variances.clip((min_radius / reach) ** 2)
    (xx, xy), (_, yy) = ((axes / variances) @ axes.T).tolist()
    return Roi(float(mean[0]), float(mean[1]), xx, xy, yy, reach)


def choose_blocks(
    shape: tuple[int, ...],
    points: NDArray[Any],
    roi: Roi,
    block: int,
    balance: np.random.Generator | None = None,
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """The training set: the (N, 3) image, row and column of its blocks, and which are positive.

    Positives are the labelled pixel and its eight neighbours; negatives are the rest of the RoI,
    or nine of them if there is a generator to `balance` the classes with.
    """
    half = block // 2
    rows, columns = np.mgrid[half : shape[0] - half, half : shape[1] - half].reshape(2, -1)
    inside = roi.contains(columns + 0.5, rows + 0.5)
    places, classes = [], []
    for image, (x, y) in enumerate(np.floor(points)):
        near = (np.abs(columns - x) <= 1) & (np.abs(rows - y) <= 1)
        negatives = np.flatnonzero(inside & ~near)
        if balance is not None:
            negatives = balance.permutation(negatives)[:BALANCED_NEGATIVES]
        chosen = np.concatenate([np.flatnonzero(near), negatives])
        place = (np.full(len(chosen), image), rows[chosen], columns[chosen])
        places.append(np.stack(place, axis=1, dtype=np.int32))
        classes.append(near[chosen])
    return np.concatenate(places), np.concatenate(classes)


def fit_detector(
    images: Floats,
    places: NDArray[np.int32],
    positive: NDArray[np.bool_],
    counts: NDArray[Any],
    block: int,
) -> tuple[NDArray[np.float64], float]:
    """Equation 2 on a set that holds each block `counts` times, less its mean: (filter, bias)."""
    windows = sliding_window_view(images, (block, block), axis=(1, 2))
    size, half = block * block, block // 2
    products, total, total_positive = np.zeros((size, size)), np.zeros(size), np.zeros(size)
    drawn = np.flatnonzero(counts)
    for start in range(0, len(drawn), CHUNK):
        chunk = drawn[start : start + CHUNK]
        image, row, column = places[chunk].T
        # A block drawn n times is one row times the root of n, and X'X is then half the work.
        roots = np.sqrt(counts[chunk], dtype=np.float32)
        blocks = windows[image, row - half, column - half].reshape(-1, size)
        blocks *= roots[:, None]
        products += blocks.T @ blocks
        total += roots @ blocks
        total_positive += roots[positive[chunk]] @ blocks[positive[chunk]]
    n = counts.sum()
    mean = total / n
    autocorrelation = products / n - np.outer(mean, mean)
    autocorrelation += np.eye(size) * (RIDGE * np.trace(autocorrelation) / size)
    weighted_positive_mean = (total_positive - counts[positive].sum() * mean) / n
    detector = np.linalg.solve(autocorrelation, weighted_positive_mean)
    return detector.reshape(block, block), -float(detector @ mean)


def fit_ensemble(
    images: Floats,
    points: NDArray[Any],
    roi: Roi,
    rng: np.random.Generator,
    *,
    block: int = BLOCK,
    bags: int = BAGS,
    balanced: bool = False,
    advance: Callable[[], object] = lambda: None,
) -> Ensemble:
    """Detectors of the (n, 2) `points`, as x and y, in (n, height, width) normalised `images`.

    Each is fitted to its own bootstrap draw of the blocks, and `advance` is called after each.
    """
    images = np.asarray(images, np.float32)
    places, positive = choose_blocks(
        images.shape[1:], points, roi, block, rng if balanced else None
    )
    filters, biases = np.empty((bags, block, block)), np.empty(bags)
    for bag in range(bags):
        counts = np.bincount(rng.integers(len(places), size=len(places)), minlength=len(places))
        filters[bag], biases[bag] = fit_detector(images, places, positive, counts, block)
        advance()
    return Ensemble(filters, biases)


def fit_locator(
    faces: FaceCrops,
    rng: np.random.Generator,
    progress: Progress = silent,
    *,
    bags: int = BAGS,
    balanced: bool = False,
) -> IpdLocator:
    """The paper's method on exactly these faces: an RoI and an ensemble for each eye."""
    advance = progress("Fitting detectors", 2 * bags)
    images = np.empty(faces.images.shape, np.float32)
    for index, crop in enumerate(faces.images):
        images[index] = normalise(crop)
    detectors = []
    for points in faces.eyes.swapaxes(0, 1):
        roi = fit_roi(points, MIN_RADIUS)
        ensemble = fit_ensemble(
            images, points, roi, rng, bags=bags, balanced=balanced, advance=advance
        )
        peaks = filter(None, (ensemble.search(image, roi) for image in images))
        typical = float(np.median([peak.response for peak in peaks]))
        detectors.append(EyeDetector(ensemble, roi, typical))
    return IpdLocator(*detectors)


def fit_ipd(
    faces: FaceCrops, seed: int = 0, progress: Progress = silent, *, bags: int = BAGS
) -> IpdLocator:
    """The paper's method on the faces and altered copies, with more of those that it gets wrong."""
    rng = np.random.default_rng(seed)
    advance = progress("Mining hard examples", MINING_ROUNDS)
    training = faces + augment(faces, rng)
    radius = max(ROI_RADIUS, float(np.quantile(training.displacements(), ROI_SHARE)))
    training = training.without_outliers(radius)
    for _ in range(MINING_ROUNDS):
        locator = fit_locator(training, rng, bags=1)
        drawn = rng.integers(len(faces), size=min(COPIES * len(faces), MAX_COPIES))
        copies = augment(faces[drawn], rng).without_outliers(radius)
        training += copies[copies.errors(locator).max(1) > HARD_ERROR]
        advance()
    return fit_locator(training, rng, progress, bags=bags)
