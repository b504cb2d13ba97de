"""What both papers' methods share: Viola-Jones finds a face, and eyes are sought in its crop."""

from collections.abc import Sequence
from typing import Protocol

import cv2
import numpy as np

from eyestream.tracks.schema import Box, Eye, Face
from eyestream.vision.models import Luma
from eyestream.vision.papers.viola_jones import SEARCH_PATCH, WINDOW, face_offset, find_faces

CROP = 100  # Pixels a side, as in the Bagging IPD paper.
# The usual distance between the pupils, as a fraction of a Viola-Jones box's width.
EYE_DISTANCE_PER_WIDTH = 0.38
# Windows down to this fraction of a face's width also fire on it, and count towards its box.
MIN_WINDOW_PER_WIDTH = 0.8
# A large face is sampled at up to this many times CROP, then averaged down.
MAX_OVERSAMPLING = 4

Eyes = tuple[Eye, Eye]  # The person's left, then right.


class Locator(Protocol):
    """Finds eyes in a (CROP, CROP) face, in the crop's coordinates."""

    def locate(self, crop: Luma) -> Eyes:
        """The eyes, by the method as published."""

    def relocate(self, crop: Luma, last: Eyes) -> Eyes:
        """The eyes, knowing where they were in a neighbouring frame."""


def find_boxes(image: Luma, min_eye_distance: float) -> list[Box]:
    """The boxes of faces with eyes about `min_eye_distance` or more apart, largest first."""
    width = min_eye_distance / EYE_DISTANCE_PER_WIDTH
    return [box for box in find_faces(image, MIN_WINDOW_PER_WIDTH * width) if box.w >= width]


def crop_face(image: Luma, box: Box, size: int = CROP) -> Luma:
    """The box scaled to (size, size), with the image's edge repeated where the box passes it."""
    side = size * min(max(round(box.w / size), 1), MAX_OVERSAMPLING)
    x, y = box.w / side, box.h / side
    # OpenCV puts a pixel's centre on the whole number.
    matrix = np.array([[x, 0, box.x + (x - 1) / 2], [0, y, box.y + (y - 1) / 2]])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    crop = cv2.warpAffine(image, matrix, (side, side), flags=flags, borderMode=cv2.BORDER_REPLICATE)
    return np.asarray(cv2.resize(crop, (size, size), interpolation=cv2.INTER_AREA), np.uint8)


def to_crop(box: Box, x: float, y: float) -> tuple[float, float]:
    """An image's point in the coordinates of the box's crop."""
    return (x - box.x) * CROP / box.w, (y - box.y) * CROP / box.h


def to_image(box: Box, eye: Eye) -> Eye:
    """An eye of the box's crop in the image's coordinates."""
    return eye._replace(x=box.x + eye.x * box.w / CROP, y=box.y + eye.y * box.h / CROP)


class CropModel:
    """The `Model` that runs a locator on Viola-Jones' faces.

    Making one compiles all its kernels, or loads them from the cache, so that no face waits.
    """

    drifts = True
    finds_small_faces = False  # Viola-Jones' time grows with the square of how small a face may be.

    def __init__(self, locator: Locator) -> None:
        self.locator = locator
        # Each stage is called on its own: no face is found in a blank image to reach the locator.
        blank = np.zeros((CROP, CROP), np.uint8)
        find_faces(blank, CROP)
        locator.relocate(blank, locator.locate(blank))

    def detect(
        self, image: Luma, min_eye_distance: float, known: Sequence[Face] = ()
    ) -> list[Face]:
        return [self.locate(image, box) for box in find_boxes(image, min_eye_distance)]

    def locate(self, image: Luma, box: Box) -> Face:
        """The face in a box that the detector gave."""
        left, right = self.locator.locate(crop_face(image, box))
        return Face(left=to_image(box, left), right=to_image(box, right), box=box)

    def follow(self, image: Luma, faces: Sequence[Face]) -> list[Face | None]:
        return [self._follow(image, face) for face in faces]

    def _follow(self, image: Luma, face: Face) -> Face | None:
        # The cascade moves the box. The eyes cannot: in a blink both may slip to the brows, and
        # an eye detector also fires on clutter, so it cannot tell when the face has gone.
        x, y, w, h = face.box
        grown = SEARCH_PATCH / WINDOW
        around = Box(x - w * (grown - 1) / 2, y - h * (grown - 1) / 2, w * grown, h * grown)
        if (shift := face_offset(crop_face(image, around, SEARCH_PATCH))) is None:
            return None
        box = Box(x + shift[0] * w, y + shift[1] * h, w, h)
        left, right = (Eye(*to_crop(box, eye.x, eye.y)) for eye in (face.left, face.right))
        left, right = self.locator.relocate(crop_face(image, box), (left, right))
        return Face(left=to_image(box, left), right=to_image(box, right), box=box, status="tracked")
