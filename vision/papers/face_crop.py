"""What both papers' methods share: Viola-Jones finds a face, and eyes are sought in its crop."""

from collections.abc import Sequence
from typing import Protocol

import cv2
import numpy as np

from eyestream.tracks.schema import Box, Eye, Face
from eyestream.vision.models import Luma
from eyestream.vision.papers.viola_jones import PATCH, WINDOW, find_faces, recentre

CROP = 100  # Pixels a side, as in the Bagging IPD paper.
# Pupils are about this part of a Viola-Jones box apart.
EYE_SHARE = 0.38
# A face is found by windows down to this part of its own size.
SMALLER_WINDOWS = 0.8
# Samples a side for each pixel of a large face's crop; the methods blur away what more would add.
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
    width = min_eye_distance / EYE_SHARE
    return [box for box in find_faces(image, SMALLER_WINDOWS * width) if box.w >= width]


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
    return (x - box.x) * CROP / box.w, (y - box.y) * CROP / box.h


def to_image(box: Box, eye: Eye) -> Eye:
    return eye._replace(x=box.x + eye.x * box.w / CROP, y=box.y + eye.y * box.h / CROP)


class CropModel:
    """The `Model` that runs a locator on Viola-Jones' faces.

    Making one compiles all its kernels, or loads them from the cache, so that no face waits.
    """

    drifts = True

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
        return Face(to_image(box, left), to_image(box, right), box)

    def follow(self, image: Luma, faces: Sequence[Face]) -> list[Face | None]:
        return [self._follow(image, face) for face in faces]

    def _follow(self, image: Luma, face: Face) -> Face | None:
        # The cascade carries the box, as the eyes cannot: in a blink both may slip to the brows,
        # and an eye detector answers clutter too well to tell that the face has gone.
        x, y, w, h = face.box
        grown = PATCH / WINDOW
        around = Box(x - w * (grown - 1) / 2, y - h * (grown - 1) / 2, w * grown, h * grown)
        if (shift := recentre(crop_face(image, around, PATCH))) is None:
            return None
        box = Box(x + shift[0] * w, y + shift[1] * h, w, h)
        last = Eye(*to_crop(box, *face.left[:2])), Eye(*to_crop(box, *face.right[:2]))
        left, right = self.locator.relocate(crop_face(image, box), last)
        return Face(to_image(box, left), to_image(box, right), box, "tracked")
