"""The default model: our detector, Bagging IPD's search, then the refiner."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from math import hypot, inf
from typing import Any

import numpy as np

from eyestream.shared.options import MAX_SIDE
from eyestream.tracks.schema import Face
from eyestream.vision.default.detector import ANSWERS, CELL, Pose, Proposal, propose
from eyestream.vision.default.network import Network
from eyestream.vision.default.patches import Floats, normalise_local_contrast
from eyestream.vision.default.refiner import Alignment, Reading, compose, face_logits, look, read
from eyestream.vision.default.views import (
    EYE_SHAPE,
    FACE,
    FACE_EYE_DISTANCE,
    MIDPOINT,
    REACH,
    UNIT,
    face_window,
)
from eyestream.vision.ipd import Ensemble, Roi
from eyestream.vision.jit import read_only
from eyestream.vision.models import Luma

# The detector's logit from which a proposal is worth the face network's time, and the refusals
# after which weaker ones are not tried; each face found allows one more. A first look is thorough.
# While faces are followed it is a glance, since a newcomer gets another twice a second.
THOROUGH, GLANCE = (-2.0, 20), (-0.5, 6)
# The detector's logit below which most proposals are false, so they are first screened in one call,
# and the face network's logit that dismisses one there.
STRONG, DISMISS = 1.0, -3.0
# The face network's logits: below which it is not asked again, to keep a track, and from which
# IPD's peak is taken without a look at the place before.
HOPELESS, KEEP, SURE = -4.0, -1.0, 4.0
# The evidence that starts a track: the sum of the detector's logit, the face network's, and the
# clearer eye's with this weight. Two held-out backgrounds in a thousand have as much.
ACCEPT, EYES_WEIGHT = 8.0, 0.5
# Eye distances. After a larger correction the face was badly framed, and is looked at again.
WELL_FRAMED = 0.15
# The confidence from which an eye is clear. Clear eyes with this evidence, the detector's aside,
# settle a face; short of that, other proposals on it may frame it better.
CLEAR, CERTAIN = 0.8, 12.0
# While IPD finds the face within a pixel of its place, clear eyes need no face network: the most
# they may have moved in eye distances, and the logit by which they are eyes and in view.
STEADY_SHIFT, STEADY_MOVE, STEADY_LOGIT = 1.5, 0.08, 2.0
# A turned head's eyes draw together, so a face is kept a little below the smallest size asked for.
SIZE_SLACK = 0.8
# Pixels. Eyes closer than this are no face, whatever the networks say.
MIN_EYE_DISTANCE = 4.0
# Eye distances: a head's half width and height around the eyes, and between repeated proposals.
HEAD_WIDTH, HEAD_HEIGHT, SAME_PROPOSAL = 1.1, 1.55, 0.4

AROUND_LAST = Roi.circle(MIDPOINT.real, MIDPOINT.imag, REACH)
NO_FACE = Alignment(-inf, 0j, 0j)


class DefaultModel:
    drifts = False

    def __init__(self, parts: Mapping[str, Any]) -> None:
        self.detector = Network(parts["detector"]).expect((CELL, CELL), ANSWERS)
        self.face_network = Network(parts["face"]).expect((FACE, FACE), len(Alignment._fields) + 2)
        self.eye_network = Network(parts["eye"]).expect(EYE_SHAPE, len(Reading._fields))
        self.ensemble = Ensemble.unpack(parts["search"])
        self.roi = Roi(*map(float, parts["roi"]))
        self._load_kernels()

    def _load_kernels(self) -> None:
        """Run the stages that only a face reaches, so that the first face need not wait."""
        image = read_only(np.zeros((FACE, FACE), np.uint8))
        at = Alignment(SURE, MIDPOINT + FACE_EYE_DISTANCE, MIDPOINT)
        self.search(image, at.pose(), self.roi)
        compose(image, at, self.read(image, at), "detected")

    def detect(
        self, image: Luma, min_eye_distance: float, known: Sequence[Face] = ()
    ) -> list[Face]:
        image = read_only(image)
        taken = [_pose(face) for face in known]
        faces = []
        for _, face in sorted(self._candidates(image, min_eye_distance, taken), key=_by_evidence):
            if not _on_a_face(pose := _pose(face), taken):
                taken.append(pose)
                faces.append(face)
        least = SIZE_SLACK * min_eye_distance
        faces = [f for f in _without_features(faces) if f and f.interocular_distance >= least]
        return sorted(faces, key=lambda face: -face.interocular_distance)

    def _candidates(
        self, image: Luma, min_eye_distance: float, known: Sequence[Pose]
    ) -> Iterator[tuple[float, Face]]:
        """Confirmed proposals with their evidence. One face may come several times."""
        weakest, patience = GLANCE if known else THOROUGH
        settled, doubted = list(known), list[Pose]()

        def is_new(proposal: Proposal) -> bool:
            pose = proposal[1]
            return not (_on_a_face(pose, settled) or any(_repeats(pose, old) for old in doubted))

        def room() -> int:
            return patience + len(settled) - len(known) - len(doubted)

        def worth_confirming(proposals: Iterator[Proposal]) -> Iterator[Proposal]:
            for proposal in proposals:
                if proposal[0] < STRONG:
                    weak = [proposal, *islice(proposals, room() - 1)]
                    yield from filter(is_new, self.screen(image, weak))
                    return
                yield proposal

        proposals = filter(is_new, propose(self.detector, image, min_eye_distance, weakest))
        for logit, pose in worth_confirming(proposals):
            evidence, face = self.confirm(image, pose)
            if face and logit + evidence > ACCEPT:
                yield evidence, face
            if face and evidence > CERTAIN and _clear(face):
                settled.append(_pose(face))
            else:
                doubted.append(pose)
                if not room():
                    return

    def screen(self, image: Luma, proposals: Sequence[Proposal]) -> list[Proposal]:
        """Those that the face network, seeing all at once where they lie, does not dismiss."""
        seen = [(one, self.search(image, one[1], None)[0]) for one in proposals]
        windows = [(one, window) for one, window in seen if window is not None]
        logits = face_logits(self.face_network, [window for _, window in windows])
        return [one for (one, _), logit in zip(windows, logits, strict=True) if logit > DISMISS]

    def follow(self, image: Luma, faces: Sequence[Face]) -> list[Face | None]:
        image = read_only(image)
        followed = [self._follow(image, face) for face in faces]
        return _without_features(followed) if len(faces) > 1 else followed

    def confirm(self, image: Luma, pose: Pose) -> tuple[float, Face | None]:
        """A proposal as a face, and the evidence for it when seen again from its own eyes."""
        at = self.align(image, pose, *self.search(image, pose, self.roi))
        if not at.logit > KEEP:
            return at.logit, None
        pose = _pose(compose(image, at, self.read(image, at), "detected"))
        at = self.align(image, pose, *self.search(image, pose, None))
        if not at.logit > KEEP:
            return at.logit, None
        readings = self.read(image, at)
        eyes = max(reading.eye_like for reading in readings)
        return at.logit + EYES_WEIGHT * eyes, compose(image, at, readings, "detected")

    def _follow(self, image: Luma, face: Face) -> Face | None:
        pose = centre, axis = _pose(face)
        window, shift = self.search(image, pose, AROUND_LAST)
        if _clear(face) and abs(shift) < STEADY_SHIFT and window is not None:
            at = Alignment(SURE, centre + axis / 2, centre - axis / 2)
            readings = self.read(image, at)
            if _steady(readings[0]) and _steady(readings[1]):
                return compose(image, at, readings, "tracked")
        at = self.align(image, pose, window, shift)
        return compose(image, at, self.read(image, at), "tracked") if at.logit > KEEP else None

    def search(self, image: Luma, pose: Pose, roi: Roi | None) -> tuple[Floats | None, complex]:
        """A pose's window, and the pixels by which Bagging IPD finds the face off its place."""
        if not _plausible(pose):
            return None, 0j
        window = face_window(image, pose)
        normalise_local_contrast(window)
        peak = self.ensemble.search(window, roi) if roi else None
        shift = complex(peak.x, peak.y) - MIDPOINT if peak else 0j
        return window, shift if abs(shift) <= REACH else 0j

    def align(self, image: Luma, pose: Pose, window: Floats | None, shift: complex) -> Alignment:
        """The face network's answer at IPD's peak."""
        if window is None:
            return NO_FACE
        at = look(self.face_network, window, pose, shift)
        if shift and at.logit < SURE:  # IPD's rare wrong peak.
            unmoved = look(self.face_network, window, pose, 0j)
            if unmoved.logit > at.logit:
                at, shift = unmoved, 0j
        found = at.pose()
        moved = found.centre - pose.centre - shift * pose.axis / FACE_EYE_DISTANCE
        correction = abs(moved) + abs(found.axis - pose.axis) / 2
        if correction > WELL_FRAMED * abs(pose.axis) and at.logit > HOPELESS:
            window, _ = self.search(image, found, None)
            at = NO_FACE if window is None else look(self.face_network, window, found, 0j)
        return at if _plausible(at.pose()) else NO_FACE

    def read(self, image: Luma, at: Alignment) -> tuple[Reading, Reading]:
        return read(self.eye_network, image, at)


def load(parts: Mapping[str, Any]) -> DefaultModel:
    return DefaultModel(parts)


def _pose(face: Face) -> Pose:
    left, right = complex(face.left.x, face.left.y), complex(face.right.x, face.right.y)
    return Pose((left + right) / 2, left - right)


def _plausible(pose: Pose) -> bool:
    """Whether patches can be cut around a pose. This also keeps NaN from the kernels."""
    return MIN_EYE_DISTANCE <= abs(pose.axis) <= MAX_SIDE and abs(pose.centre) <= 2 * MAX_SIDE


def _by_evidence(candidate: tuple[float, Face]) -> float:
    return -candidate[0]


def _clear(face: Face) -> bool:
    return min(face.left.confidence or 0, face.right.confidence or 0) > CLEAR


def _steady(reading: Reading) -> bool:
    outwards, down, _, _, hidden, eye_like = reading
    return hypot(outwards, down) * UNIT < STEADY_MOVE and min(eye_like, -hidden) > STEADY_LOGIT


def _on_a_face(pose: Pose, faces: Sequence[Pose]) -> bool:
    """Whether a proposal lies on a face found already, as that face again or as one feature."""
    offsets = ((pose.centre - centre) / axis for centre, axis in faces)
    return any(hypot(at.real / HEAD_WIDTH, at.imag / HEAD_HEIGHT) < 1 for at in offsets)


def _without_features(faces: Sequence[Face | None]) -> list[Face | None]:
    """None for each face on one twice its size: a pattern in its hair, or someone behind it."""
    poses = [_pose(face) for face in faces if face]
    return [
        face
        if face
        and not _on_a_face(
            _pose(face), [p for p in poses if abs(p.axis) > 2 * face.interocular_distance]
        )
        else None
        for face in faces
    ]


def _repeats(pose: Pose, other: Pose) -> bool:
    apart = abs(pose.centre - other.centre) + abs(pose.axis - other.axis)
    return apart < SAME_PROPOSAL * abs(other.axis)
