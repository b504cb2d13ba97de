"""What the search and the refiner see of a face. Training cuts its patches with the same code."""

import numpy as np

from eyestream.vision.default.detector import Pose
from eyestream.vision.default.patches import Floats, describe, sample
from eyestream.vision.models import Luma

# The face network sees FACE pixels square, with the eyes' midpoint on pixel (FACE_ROW, FACE // 2).
FACE, FACE_ROW, FACE_EYE_DISTANCE = 32, 12, 12.0
# Pixels that IPD searches around that: 0.4 eye distances, more than a head moves in a frame.
REACH = 5
WINDOW = FACE + 2 * REACH
# The eyes' midpoint in the window.
MIDPOINT = complex(REACH + FACE // 2 + 0.5, REACH + FACE_ROW + 0.5)
_TO_CENTRE = complex(WINDOW / 2, WINDOW / 2) - MIDPOINT
# The eye network sees one eye, with its lids and corners.
EYE_SHAPE, EYE_EYE_DISTANCE = (28, 36), 44.0
# A signature covers the head and its hair, too coarsely for a blink or a word to change it.
SIGNATURE_SIDE, SIGNATURE_EYE_DISTANCE = 16, 5.0
# Both networks give positions in this share of the eye distance, which keeps their answers near 1.
UNIT = 0.1


def face_window(image: Luma, pose: Pose, out: Floats | None = None) -> Floats:
    """The upright face with room to search around it."""
    window = np.empty((WINDOW, WINDOW), np.float32) if out is None else out
    across = pose.axis / FACE_EYE_DISTANCE
    sample(image, pose.centre + _TO_CENTRE * across, across, across * 1j, window)
    return window


def eye_patch(image: Luma, eye: complex, axis: complex, side: int, out: Floats) -> None:
    """An upright eye. The right one (`side` -1) is mirrored, so one network serves both."""
    across = axis / EYE_EYE_DISTANCE
    sample(image, eye, across * side, across * 1j, out)


def signature(image: Luma, centre: complex, axis: complex) -> bytes:
    """Bits that describe a head's looks, for telling one person from the next."""
    bits = np.empty(SIGNATURE_SIDE**2 // 4, np.uint8)
    describe(image, centre + axis * 0.2j, axis / SIGNATURE_EYE_DISTANCE, bits)
    return bits.tobytes()
