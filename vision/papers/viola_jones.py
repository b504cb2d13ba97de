"""Viola-Jones face detection with OpenCV's trained frontal cascade.

The cascade is run here, not by `cv2.CascadeClassifier`. OpenCV 5 has that class only in its contrib
build, and installing opencv-python afterwards replaces the library but leaves the cascade's file.
"""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import cv2
import numpy as np
from numpy.typing import NDArray

from eyestream.shared.errors import EyestreamError
from eyestream.tracks.schema import Box
from eyestream.vision.jit import kernel
from eyestream.vision.models import Luma

CASCADE = Path(cv2.__file__).with_name("data") / "haarcascade_frontalface_alt2.xml"
WINDOW = 20  # The cascade's own size.
# OpenCV's defaults, from here to GROUPING.
SCALE_STEP = 1.1
MIN_NEIGHBOURS = 3
MIN_DEVIATION = 10.0  # Of a window's grey levels.
GROUPING = 0.2  # Windows whose edges agree within this part of their size show one face.
# How many of a window's pixels may hang over the image's edge, for faces that the edge cuts.
OVERHANG = 3
# A followed face need pass only these of the 20 stages, so that it can turn a little further.
FOLLOWING_STAGES = 16
SEARCH_PATCH = WINDOW + 6  # Lets a followed face move 15% of its width in a frame.


class Cascade(NamedTuple):
    """Stages of two-node trees. A node compares a weighted sum of three rectangles with a limit."""

    stage_ends: NDArray[np.int64]  # (stages,) one past the last tree.
    stage_limits: NDArray[np.float32]  # (stages,)
    rectangles: NDArray[np.int64]  # (trees, 2, 3, 4) x, y, width, height.
    weights: NDArray[np.float32]  # (trees, 2, 3)
    limits: NDArray[np.float32]  # (trees, 2)
    leaves: NDArray[np.float32]  # (trees, 2, 2) by whether each node reaches its limit.


@cache
def _cascade() -> Cascade:
    try:
        root = ElementTree.parse(CASCADE)
    except OSError:
        raise EyestreamError(
            f"{CASCADE} is missing, and 'ipd' and 'bayes' models need it: run "
            "pip install --force-reinstall --no-deps opencv-contrib-python-headless, "
            "without -headless if your own programs open windows"
        ) from None

    def numbers(parent: Any, path: str) -> list[list[float]]:
        return [[float(word) for word in found.text.split()] for found in parent.iterfind(path)]

    rectangles = [numbers(feature, "rects/_") for feature in root.iterfind(".//features/_")]
    features = np.array([found + [[0.0] * 5] * (3 - len(found)) for found in rectangles])
    # A node is: the child below its limit, the child above, its feature, its limit.
    nodes = np.reshape(numbers(root, ".//internalNodes"), (-1, 2, 4))
    # A child is 1 for the second node, or else minus the number of a leaf.
    first, second = nodes[:, 0, :2, None].astype(int), nodes[:, 1, None, :2].astype(int)
    reached = -np.where(first == 1, second, first).reshape(-1, 4)
    leaves = np.take_along_axis(np.array(numbers(root, ".//leafValues")), reached, 1)
    used = features[nodes[..., 2].astype(int)]
    return Cascade(
        np.cumsum(numbers(root, ".//stages/_/maxWeakCount")).astype(np.int64),
        np.array(numbers(root, ".//stageThreshold"), np.float32).ravel(),
        used[..., :4].astype(np.int64),
        used[..., 4].astype(np.float32),
        nodes[..., 3].astype(np.float32),
        leaves.reshape(-1, 2, 2).astype(np.float32),
    )


def find_faces(image: Luma, min_size: float, overhang: int = OVERHANG) -> list[Box]:
    """The square boxes of frontal faces that are at least `min_size` wide, largest first."""
    height, width = image.shape
    hits = [np.empty((0, 3))]
    scale = 1.0
    while min(height, width) / scale + 2 * overhang >= WINDOW:
        if WINDOW * scale >= min_size:
            size = max(round(width / scale), 1), max(round(height / scale), 1)
            level = cv2.resize(image, size, interpolation=cv2.INTER_LINEAR_EXACT)
            step = 1 if scale >= 2 else 2  # As in OpenCV: no finer than two of the image's pixels.
            x, y = _windows(level, overhang, step, _cascade())
            x, y = x * (width / size[0]), y * (height / size[1])
            hits.append(np.stack([x, y, np.full(len(x), WINDOW * scale)], axis=1))
        scale *= SCALE_STEP
    return _group(np.concatenate(hits))


def face_offset(patch: Luma) -> tuple[float, float] | None:
    """The face's x and y offset from the patch's middle, in face widths; None if there is no face.

    The patch is SEARCH_PATCH pixels a side, and a face fills WINDOW of them.
    """
    cascade = _cascade()
    first_stages = cascade._replace(stage_ends=cascade.stage_ends[:FOLLOWING_STAGES])
    x, y = _windows(patch, 0, 1, first_stages)
    if not len(x):
        return None
    middle = (SEARCH_PATCH - WINDOW) / 2
    return float(x.mean() - middle) / WINDOW, float(y.mean() - middle) / WINDOW


def _windows(level: Any, overhang: int, step: int, cascade: Cascade) -> tuple[Any, Any]:
    """The x and y of the top-left corner of each window in which the cascade sees a face."""
    padded = cv2.copyMakeBorder(level, overhang, overhang, overhang, overhang, cv2.BORDER_REPLICATE)
    # Sums that wrap past 32 bits still give the right differences.
    sums, squares = cv2.integral2(padded, sdepth=cv2.CV_32S, sqdepth=cv2.CV_64F)
    y, x = np.divmod(_scan(sums, squares, step, *cascade).astype(int), sums.shape[1])
    return x - overhang, y - overhang


def _group(hits: NDArray[np.float64]) -> list[Box]:
    """The mean of each large enough cluster of (n, 3) windows, unless it lies in a stronger one."""
    labels = _cluster(hits)
    names, counts = np.unique(labels, return_counts=True)
    boxes: list[Box] = []
    for index in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts > MIN_NEIGHBOURS)]:
        x, y, size = hits[labels == names[index]].mean(0).tolist()
        box = Box(x, y, size, size)
        if not any(_centred_in(box, other) or _centred_in(other, box) for other in boxes):
            boxes.append(box)
    return sorted(boxes, key=lambda box: -box.w)


def _centred_in(box: Box, other: Box) -> bool:
    return 0 < box.x + box.w / 2 - other.x < other.w and 0 < box.y + box.h / 2 - other.y < other.h


@kernel
def _cluster(hits: NDArray[np.float64]) -> NDArray[np.int64]:
    """A label for each window, the same for all that a chain of similar windows joins."""
    labels = np.arange(len(hits))
    for i in range(len(hits)):
        for j in range(i):
            dx, dy, grown = (
                hits[i, 0] - hits[j, 0],
                hits[i, 1] - hits[j, 1],
                hits[i, 2] - hits[j, 2],
            )
            apart = max(abs(dx), abs(dy), abs(dx + grown), abs(dy + grown))
            if labels[i] != labels[j] and apart <= GROUPING * min(hits[i, 2], hits[j, 2]):
                old, new = labels[i], labels[j]
                for k in range(i + 1):
                    if labels[k] == old:
                        labels[k] = new
    return labels


@kernel
def _scan(
    sums: NDArray[Any],
    squares: NDArray[Any],
    step: int,
    stage_ends: NDArray[np.int64],
    stage_limits: NDArray[np.float32],
    rectangles: NDArray[np.int64],
    weights: NDArray[np.float32],
    limits: NDArray[np.float32],
    leaves: NDArray[np.float32],
) -> NDArray[np.uint32]:
    """The flat places in the integral image `sums` of the windows that pass every stage."""
    height, stride = sums.shape
    flat = sums.reshape(-1)
    places = np.empty(sums.size, np.uint32)  # Unsigned, so that indexing needs no sign test.
    norms = np.empty(sums.size, np.float32)
    count, inner = 0, WINDOW - 2
    for y in range(1, height - WINDOW + 1, step):
        for x in range(1, stride - WINDOW + 1, step):
            y2, x2 = y + inner, x + inner
            total = float(np.int32(sums[y, x] - sums[y, x2] - sums[y2, x] + sums[y2, x2]))
            energy = squares[y, x] - squares[y, x2] - squares[y2, x] + squares[y2, x2]
            norm = np.sqrt(max(inner * inner * energy - total * total, 0.0))
            if norm > MIN_DEVIATION * inner * inner:
                places[count], norms[count] = (y - 1) * stride + x - 1, norm
                count += 1
    # One rectangle at a time over all surviving windows: no branch for the processor to guess.
    scores, values = np.empty(count, np.float32), np.empty((2, count), np.float32)
    for stage in range(len(stage_ends)):
        scores[:count] = 0
        for tree in range(stage_ends[stage - 1] if stage else 0, stage_ends[stage]):
            for node in range(2):
                value = values[node]
                for i in range(count):
                    value[i] = -limits[tree, node] * norms[i]
                for part in range(3 if weights[tree, node, 2] else 2):
                    x, y, w, h = rectangles[tree, node, part]
                    a, b = flat[y * stride + x :], flat[y * stride + x + w :]
                    c, d = flat[(y + h) * stride + x :], flat[(y + h) * stride + x + w :]
                    weight = weights[tree, node, part]
                    for i in range(count):
                        at = places[i]
                        value[i] += weight * np.float32(np.int32(a[at] - b[at] - c[at] + d[at]))
            (neither, second), (first, both) = leaves[tree]
            for i in range(count):
                low = second if values[1, i] >= 0 else neither
                high = both if values[1, i] >= 0 else first
                scores[i] += high if values[0, i] >= 0 else low
        kept = 0
        for i in range(count):
            places[kept], norms[kept] = places[i], norms[i]
            kept += int(scores[i] >= stage_limits[stage])
        count = kept
        if not count:
            break
    return places[:count]
