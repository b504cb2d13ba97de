"""The refiner's two networks, and what their answers mean.

The face network confirms a face and places both eyes roughly, even covered ones. The eye network
then finds each pupil's centre and the eye's state.
"""

from collections.abc import Sequence
from math import exp
from typing import Literal, NamedTuple

import numpy as np

from eyestream.tracks.schema import Box, Eye, EyeState, Face
from eyestream.vision.default.detector import Pose
from eyestream.vision.default.network import Network
from eyestream.vision.default.patches import Floats, standardise
from eyestream.vision.default.views import (
    EYE_SHAPE,
    FACE,
    FACE_EYE_DISTANCE,
    REACH,
    UNIT,
    eye_patch,
    signature,
)
from eyestream.vision.models import Luma

# Confidence is the chance of being within this many eye distances: a pupil's width.
TOLERANCE = 0.05
# Lid gap over eye width: of a shut eye, below which it is called closed, and of a wide open one.
SHUT, CLOSED, WIDE = 0.04, 0.15, 0.38
# The logit from which an eye is hidden. One in view is far below it, and a half-covered one near 0.
HIDDEN = -1.0
# An average face's box in eye distances: its half width and height, and its centre below the eyes.
BOX_HALF_WIDTH, BOX_HALF_HEIGHT, BOX_DROP = 1.1, 1.3, 0.45
# Logits and logs are held within this, so that no model's answer overflows.
LOG_LIMIT = 30.0


class Alignment(NamedTuple):
    """The face network's answer: a logit for a face, then its eyes, their scales and cover."""

    logit: float
    left: complex
    right: complex
    left_scale: float = 0.0  # The log of the likely error, in UNITs.
    right_scale: float = 0.0
    left_hidden: float | None = None  # A logit.
    right_hidden: float | None = None

    def pose(self) -> Pose:
        return Pose((self.left + self.right) / 2, self.left - self.right)


class Reading(NamedTuple):
    """The eye network's answer for one eye. Lengths are in UNITs."""

    outwards: float
    down: float
    scale: float  # The log of the likely error.
    aspect: float
    hidden: float  # A logit, as is the next.
    eye_like: float


def look(network: Network, window: Floats, pose: Pose, shift: complex) -> Alignment:
    """Show the face network the part of a pose's window that is `shift` pixels off its middle."""
    top, left = REACH + int(shift.imag), REACH + int(shift.real)
    (crop,), run, answers = network.bound(1, (FACE, FACE))
    crop[:] = window[top : top + FACE, left : left + FACE]
    run()
    logit, lx, ly, rx, ry, *rest = answers.tolist()[0]
    centre, axis = pose
    centre += shift * axis / FACE_EYE_DISTANCE
    return Alignment(
        logit,
        centre + axis * (complex(lx, ly) * UNIT + 0.5),
        centre + axis * (complex(rx, ry) * UNIT - 0.5),
        *rest,
    )


def face_logits(network: Network, windows: Sequence[Floats]) -> list[float]:
    """The face network's logit for the middle of each window."""
    crops = np.array([window[None, REACH:-REACH, REACH:-REACH] for window in windows])
    return network(crops)[:, 0].tolist() if windows else []


def read(network: Network, image: Luma, at: Alignment) -> tuple[Reading, Reading]:
    """Show the eye network the left eye and the right."""
    patches, run, answers = network.bound(2, EYE_SHAPE)
    for patch, eye, side in ((patches[0], at.left, 1), (patches[1], at.right, -1)):
        eye_patch(image, eye, at.left - at.right, side, patch)
        standardise(patch)
    run()
    left, right = answers.tolist()
    return Reading._make(left), Reading._make(right)


def compose(
    image: Luma,
    at: Alignment,
    readings: tuple[Reading, Reading],
    status: Literal["detected", "tracked"],
) -> Face:
    """The face that the two networks' answers describe."""
    axis, shape = at.left - at.right, image.shape
    left = _eye(readings[0], at.left, axis, 1, at.left_scale, at.left_hidden, shape)
    right = _eye(readings[1], at.right, axis, -1, at.right_scale, at.right_hidden, shape)
    centre = complex(left.x + right.x, left.y + right.y) / 2
    axis = complex(left.x - right.x, left.y - right.y)
    return Face(left, right, _box(centre, axis, shape), status, 0, signature(image, centre, axis))


def _eye(
    reading: Reading,
    start: complex,
    axis: complex,
    side: int,
    start_scale: float,
    start_hidden: float | None,
    shape: tuple[int, ...],
) -> Eye:
    """One eye from both networks. The more surely it is hidden, the more the face's view counts."""
    outwards, down, scale, aspect, hidden, _ = reading
    if start_hidden is not None:
        hidden = (hidden + start_hidden) / 2
    seen = _clip((1 - hidden) / 2, 0.0, 1.0)
    point = start + axis * complex(outwards * side, down) * (UNIT * seen)
    x, y = point.real, point.imag
    if not (0 <= x <= shape[1] and 0 <= y <= shape[0]):
        return Eye(x, y, 0.0, "hidden")
    # The networks fit errors r with a density of exp(-r / scale); this is its share within reach.
    scale = seen * scale + (1 - seen) * start_scale
    reach = TOLERANCE / UNIT * exp(-scale if scale > -LOG_LIMIT else LOG_LIMIT)
    confidence = 1 - (1 + reach) * exp(-reach)
    confidence /= 1 + exp(hidden if hidden < LOG_LIMIT else LOG_LIMIT)
    if hidden > HIDDEN:
        return Eye(x, y, confidence, "hidden")
    aspect *= UNIT
    state: EyeState = "closed" if aspect < CLOSED else "open"
    return Eye(x, y, confidence, state, _clip((aspect - SHUT) / (WIDE - SHUT), 0.0, 1.0))


def _box(centre: complex, axis: complex, shape: tuple[int, ...]) -> Box:
    """The part of an average face's box that is inside the image."""
    middle, size = centre + axis * 1j * BOX_DROP, abs(axis)
    height, width = float(shape[0]), float(shape[1])
    left = _clip(middle.real - BOX_HALF_WIDTH * size, 0.0, width)
    top = _clip(middle.imag - BOX_HALF_HEIGHT * size, 0.0, height)
    right = _clip(middle.real + BOX_HALF_WIDTH * size, 0.0, width)
    bottom = _clip(middle.imag + BOX_HALF_HEIGHT * size, 0.0, height)
    return Box(left, top, right - left, bottom - top)


def _clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value
