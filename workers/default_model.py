"""The default model: our detector, Bagging IPD's search, then a refiner of two small networks.

The face network confirms the face and places both eyes roughly, even covered ones. The eye network
then finds each pupil's centre and the eye's state.
"""

from collections.abc import Mapping, Sequence
from math import exp
from typing import Any, Literal, NamedTuple

import numpy as np

from eyestream.shared.faces import Box, Eye, EyeState, Face
from eyestream.workers.detector import Pose, propose
from eyestream.workers.ipd import Ensemble, Roi
from eyestream.workers.jit import read_only
from eyestream.workers.models import Luma
from eyestream.workers.network import Network
from eyestream.workers.patches import Floats, even_out, standardise
from eyestream.workers.views import (
    EYE_SHAPE,
    FACE,
    FACE_EYE_DISTANCE,
    MIDPOINT,
    REACH,
    UNIT,
    eye_patch,
    face_window,
    signature,
)

# The detector's logit from which a proposal is worth the face network's time.
PROPOSE = -1.5
# Refused proposals after which the weaker ones are not tried; each face found allows one more.
PATIENCE = 6
# The face network's logits: to start a track, to keep one, and to need no second opinion.
ACCEPT, KEEP, SURE = 3.0, -1.0, 4.0
# Eye distances. After a larger correction the face was badly framed, and is looked at again.
WELL_FRAMED = 0.15
# A turned head's eyes draw together, so a face is kept a little below the smallest size asked for.
SIZE_SLACK = 0.8
# Pixels. Eyes closer than this are no face, whatever the networks say.
MIN_EYE_DISTANCE = 4.0
# Confidence is the chance of being within this many eye distances: a pupil's width.
TOLERANCE = 0.05
# Lid gap over eye width: of a shut eye, below which it is called closed, and of a wide open one.
SHUT, CLOSED, WIDE = 0.04, 0.15, 0.38
# An average face's box in eye distances: its half width and height, and its centre below the eyes.
BOX_HALF_WIDTH, BOX_HALF_HEIGHT, BOX_DROP = 1.1, 1.3, 0.45

AROUND_LAST = Roi.circle(MIDPOINT.real, MIDPOINT.imag, REACH)


class Alignment(NamedTuple):
    """The face network's view: each eye with the log of its likely error and a logit for hidden."""

    logit: float
    left: complex
    right: complex
    left_scale: float
    right_scale: float
    left_hidden: float
    right_hidden: float

    def pose(self) -> Pose:
        return Pose((self.left + self.right) / 2, self.left - self.right)


class DefaultModel:
    def __init__(self, parts: Mapping[str, Any]) -> None:
        self.detector = Network(parts["detector"])
        self.ensemble = Ensemble.unpack(parts["search"])
        self.roi = Roi(*map(float, parts["roi"]))
        self.face_network = Network(parts["face"])
        self.eye_network = Network(parts["eye"])

    def detect(self, image: Luma, min_eye_distance: float) -> list[Face]:
        return self.newcomers(image, min_eye_distance, ())

    def newcomers(self, image: Luma, min_eye_distance: float, known: Sequence[Face]) -> list[Face]:
        image = read_only(image)
        taken, faces = [_pose(face) for face in known], []
        refused: list[Pose] = []
        for _, pose in propose(self.detector, image, min_eye_distance, PROPOSE):
            if _on_a_face(pose, taken) or any(_repeats(pose, other) for other in refused):
                continue
            face = self._confirm(image, pose)
            if face and not _on_a_face(_pose(face), taken):
                taken.append(_pose(face))
                faces.append(face)
            else:
                refused.append(pose)
                if len(refused) >= PATIENCE + len(faces):
                    break
        faces = [f for f in faces if f.interocular_distance >= SIZE_SLACK * min_eye_distance]
        return sorted(faces, key=lambda face: -face.interocular_distance)

    def follow(self, image: Luma, faces: Sequence[Face]) -> list[Face | None]:
        image = read_only(image)
        found = (self.align(image, _pose(face), AROUND_LAST) for face in faces)
        return [self.refine(image, at, "tracked") if at.logit > KEEP else None for at in found]

    def _confirm(self, image: Luma, pose: Pose) -> Face | None:
        """The proposal as a face, if it holds when looked at again from its own eyes.

        That second look is the one that tracking takes, so a detection does not jolt a track.
        """
        first = self.align(image, pose, self.roi)
        if first.logit < KEEP:
            return None
        second = self.align(image, _pose(self.refine(image, first, "detected")), None)
        return self.refine(image, second, "detected") if second.logit > ACCEPT else None

    def align(self, image: Luma, pose: Pose, roi: Roi | None) -> Alignment:
        """Search the RoI around a pose, and show the face network what is found there."""
        if not abs(pose.axis) >= MIN_EYE_DISTANCE:
            return Alignment(-np.inf, 0j, 0j, 0, 0, 0, 0)
        window = face_window(image, pose)
        even_out(window)
        shift = self.search(window, roi) if roi else 0j
        found = self._look(window, pose, shift)
        if shift and found.logit < SURE:  # IPD's rare wrong peak.
            unmoved = self._look(window, pose, 0j)
            if unmoved.logit > found.logit:
                found, shift = unmoved, 0j
        centre = pose.centre + shift * pose.axis / FACE_EYE_DISTANCE
        miss = max(
            abs(found.left - centre - pose.axis / 2), abs(found.right - centre + pose.axis / 2)
        )
        if roi and miss > WELL_FRAMED * abs(pose.axis) and found.logit > KEEP - 2:
            return self.align(image, found.pose(), None)
        return found

    def search(self, window: Floats, roi: Roi) -> complex:
        """Bagging IPD: the whole pixels by which the eyes' midpoint is off its place."""
        peak = self.ensemble.search(window, roi)
        if peak is None:
            return 0j
        shift = complex(peak.x, peak.y) - MIDPOINT
        return shift if max(abs(shift.real), abs(shift.imag)) <= REACH else 0j

    def _look(self, window: Floats, pose: Pose, shift: complex) -> Alignment:
        top, left = REACH + int(shift.imag), REACH + int(shift.real)
        crop = window[None, None, top : top + FACE, left : left + FACE].copy()
        logit, lx, ly, rx, ry, *rest = self.face_network(crop).tolist()[0]
        centre, axis = pose
        centre += shift * axis / FACE_EYE_DISTANCE
        return Alignment(
            logit,
            centre + axis * (complex(lx, ly) * UNIT + 0.5),
            centre + axis * (complex(rx, ry) * UNIT - 0.5),
            *rest,
        )

    def refine(self, image: Luma, at: Alignment, status: Literal["detected", "tracked"]) -> Face:
        """The face with its pupils, from the eye network."""
        axis = at.left - at.right
        patches = np.empty((2, 1, *EYE_SHAPE), np.float32)
        for patch, eye, side in ((patches[0, 0], at.left, 1), (patches[1, 0], at.right, -1)):
            eye_patch(image, eye, axis, side, patch)
            standardise(patch)
        answers = self.eye_network(patches).tolist()
        height, width = image.shape
        left = _eye(answers[0], at.left, axis, 1, at.left_scale, at.left_hidden, width, height)
        right = _eye(answers[1], at.right, axis, -1, at.right_scale, at.right_hidden, width, height)
        centre = complex(left.x + right.x, left.y + right.y) / 2
        axis = complex(left.x - right.x, left.y - right.y)
        box = _box(centre, axis, width, height)
        return Face(left, right, box, status, 0, signature(image, centre, axis))


def load(parts: Mapping[str, Any]) -> DefaultModel:
    return DefaultModel(parts)


def _eye(
    answer: list[float],
    start: complex,
    axis: complex,
    side: int,
    start_scale: float,
    start_hidden: float,
    width: int,
    height: int,
) -> Eye:
    """One eye from both networks. The more surely it is hidden, the more the face's view counts."""
    dx, dy, log_scale, aspect, hidden = answer[:5]
    hidden = (hidden + start_hidden) / 2
    seen = 1.0 if hidden < -1 else 0.0 if hidden > 1 else (1 - hidden) / 2
    point = start + axis * complex(dx * side, dy) * (UNIT * seen)
    x, y = point.real, point.imag
    if not (0 <= x <= width and 0 <= y <= height):
        return Eye(x, y, 0.0, "hidden", None)
    # The networks fit errors r with a density of exp(-r / scale); this is its share within reach.
    reach = TOLERANCE / UNIT * exp(-(seen * log_scale + (1 - seen) * start_scale))
    confidence = (1 - (1 + reach) * exp(-reach)) / (1 + exp(min(hidden, 30)))
    if hidden > 0:
        return Eye(x, y, confidence, "hidden", None)
    aspect *= UNIT
    state: EyeState = "closed" if aspect < CLOSED else "open"
    return Eye(x, y, confidence, state, min(max((aspect - SHUT) / (WIDE - SHUT), 0.0), 1.0))


def _box(centre: complex, axis: complex, width: int, height: int) -> Box:
    """The part of an average face's box that is inside the image."""
    middle, size = centre + axis * 1j * BOX_DROP, abs(axis)
    left = max(middle.real - BOX_HALF_WIDTH * size, 0.0)
    top = max(middle.imag - BOX_HALF_HEIGHT * size, 0.0)
    right = min(middle.real + BOX_HALF_WIDTH * size, width)
    bottom = min(middle.imag + BOX_HALF_HEIGHT * size, height)
    return Box(left, top, max(right - left, 0.0), max(bottom - top, 0.0))


def _pose(face: Face) -> Pose:
    left, right = complex(face.left.x, face.left.y), complex(face.right.x, face.right.y)
    return Pose((left + right) / 2, left - right)


def _on_a_face(pose: Pose, faces: Sequence[Pose]) -> bool:
    """Whether a proposal lies on a face found already, as that face again or as one feature."""
    return any(abs(pose.centre - centre - 0.4j * axis) < 1.1 * abs(axis) for centre, axis in faces)


def _repeats(pose: Pose, other: Pose) -> bool:
    return abs(pose.centre - other.centre) + abs(pose.axis - other.axis) < 0.4 * abs(other.axis)
