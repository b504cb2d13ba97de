"""When to detect and when to follow, for any model."""

from collections.abc import Sequence
from math import hypot
from typing import NamedTuple
from zlib import crc32

import msgpack
import numpy as np
from numpy.typing import NDArray

from eyestream.shared.errors import InputError
from eyestream.shared.options import FACE_LIMIT, Options
from eyestream.tracks.identities import hamming_distance
from eyestream.tracks.schema import FACE, Face, Sighting
from eyestream.vision.cuts import detect_cut
from eyestream.vision.jit import read_only
from eyestream.vision.models import Luma, Model

# Frames between detections, so that a newcomer is seen within half a second at 25 frames a second.
INTERVAL = 12
# In a run a newcomer is followed back to its first frame, so it need only stay half a second.
RUN_INTERVAL = 16
# A face just lost is often back soon, so the interval then starts from this and doubles.
EAGER_INTERVAL = 2
# Eye distances within which two findings are one face: two heads cannot be so close.
SAME_FACE = 0.8
# A face whose signature changes by less than this share has not been through a cut.
UNCHANGED = 0.15


class TrackerState(NamedTuple):
    """What one frame hands to the next."""

    shape: tuple[int, ...]
    thumbnail: bytes
    faces: Sequence[Face]
    wait: int  # Frames until the next detection.
    interval: int  # Between that one and the last.

    def pack(self) -> bytes:
        fields = self._asdict() | {"faces": [*map(FACE.values, self.faces)]}
        return bytes(msgpack.packb((_STATE_VERSION, fields)))

    @classmethod
    def unpack(cls, data: bytes) -> "TrackerState | None":
        """None if another release packed it: the next frame then starts with a detection."""
        version, *fields = msgpack.unpackb(data, use_list=False)
        if version != _STATE_VERSION:
            return None
        faces = [*map(FACE.builder(FACE.names), fields[0]["faces"])]
        return cls(**fields[0] | {"faces": faces})


# Changes by itself whenever the state or a face gains or loses a field.
_STATE_VERSION = crc32(repr((TrackerState._fields, FACE.names)).encode())


def step(
    model: Model,
    image: Luma,
    state: TrackerState | None,
    options: Options,
    time: float | None = None,
    scan: bool | None = None,
    longest: int = INTERVAL,
) -> tuple[Sighting, TrackerState]:
    """The faces in the frame at `time` seconds, going on from the state after an earlier one.

    `scan` True searches the whole frame now, and False only follows the known faces.
    """
    image = read_only(image)
    if state is None or state.shape != image.shape:
        state = TrackerState(image.shape, b"", (), 0, longest)
    shape, thumbnail, before, wait, interval = state
    thumbnail, cut = (thumbnail, False) if scan is False else detect_cut(image, thumbnail)
    followed = model.follow(image, before) if before and (options.reuse or cut) else ()
    # A flash, a fast pan or a change in one tile of a mosaic is no cut for a face that goes on.
    cut = cut and not any(map(_unchanged, before, followed))
    faces = [] if cut or not options.reuse else _distinct([face for face in followed if face])
    wait -= 1
    lost = len(faces) < len(before)
    if scan or (scan is None and (wait <= 0 or lost or cut or not options.reuse)):
        faces = _detect(model, image, faces, options)
        interval = longest if len(faces) > len(before) else min(2 * interval, longest)
        wait = interval = EAGER_INTERVAL if len(faces) < len(before) else interval
    return Sighting(faces, cut), TrackerState(shape, thumbnail, faces, wait, interval)


def track_run(
    model: Model,
    frames: NDArray[np.uint8],
    lead: int,
    options: Options,
    times: Sequence[float] | None = None,
) -> list[Sighting]:
    """The faces in `frames[lead:]`. The frames before them end the previous run.

    Faces are followed forwards, then each is followed back from the frame that found it. The last
    frame always has a detection, which the next run repeats, so the two runs agree on who is there.
    """
    frames = read_only(frames)
    sightings: list[Sighting] = []
    state = None
    for index, image in enumerate(frames):
        if state and index == len(frames) - 1:
            state = state._replace(wait=0)
        sighting, state = step(model, image, state, options, longest=RUN_INTERVAL)
        sightings.append(sighting)
    del sightings[:lead]
    if options.reuse:
        _follow_back(model, frames[lead:], sightings, options)
    return sightings


def _follow_back(
    model: Model, frames: NDArray[np.uint8], sightings: list[Sighting], options: Options
) -> None:
    """Add each detected face to the earlier frames that missed it."""
    added: list[Face] = []
    for index in range(len(frames) - 1, 0, -1):
        later, earlier = sightings[index], sightings[index - 1]
        seeds = [face for face in later.faces if face.status == "detected"] + added
        seeds = [] if later.cut else [seed for seed in seeds if not _among(seed, earlier.faces)]
        added = []
        if seeds:
            followed = [face for face in model.follow(frames[index - 1], seeds) if face]
            faces = _limited(_distinct([*earlier.faces, *followed]), options)
            added = faces[len(earlier.faces) :]
            sightings[index - 1] = Sighting(faces, earlier.cut)


def _detect(model: Model, image: Luma, known: list[Face], options: Options) -> list[Face]:
    """The known faces, renewed where a detection finds them again, and then the newcomers."""
    smallest = options.smallest_face(min(image.shape))
    if len(known) == options.max_faces and not model.drifts:
        return known
    found = model.detect(image, smallest, known)
    renewed = [next((new for new in found if _among(new, [old])), old) for old in known]
    return _limited(_distinct(renewed + found), options)


def _limited(faces: list[Face], options: Options) -> list[Face]:
    if options.max_faces is None and len(faces) > FACE_LIMIT:
        raise InputError(
            f"a frame shows {len(faces)} faces, and the limit is {FACE_LIMIT}: "
            "set max faces to keep the largest"
        )
    return faces[: options.max_faces]


def _distinct(faces: list[Face]) -> list[Face]:
    """The faces without those that repeat an earlier one."""
    kept = faces[:1]
    for face in faces[1:]:
        if not _among(face, kept):
            kept.append(face)
    return kept


def _among(face: Face, others: Sequence[Face]) -> bool:
    x, y = face.left.x + face.right.x, face.left.y + face.right.y
    size = face.interocular_distance
    return any(
        hypot(other.left.x + other.right.x - x, other.left.y + other.right.y - y) / 2
        < SAME_FACE * max(size, other.interocular_distance)
        for other in others
    )


def _unchanged(before: Face, after: Face | None) -> bool:
    if after is None or not after.signature:
        return False
    return hamming_distance(before.signature, after.signature) < UNCHANGED
