"""Altered copies of labelled faces, with what portraits seldom show and video often does."""

import cv2
import numpy as np
from numpy.typing import NDArray

from eyestream.training.papers.face_crops import FaceCrops
from eyestream.vision.papers.face_crop import CROP

Floats = NDArray[np.float32]
Points = NDArray[np.float64]  # (2, 2) the left eye and the right, as x and y in the crop.

# Each range was chosen on held-out people, for whom blur, shadows and drawn rims gained nothing.
# Standard deviations of the roll, in degrees, and of the logarithm of the size.
ROLL, ZOOM = 5.0, 0.04
# The share of faces whose irises are blurred away, as in a blink, and the blur's widths in pixels.
NO_IRIS_SHARE, NO_IRIS_BLURS = 0.3, (7, 9, 11, 13)
# Half the width and height of an eye, in pixels.
EYE_RADII = np.array([8.0, 4.0])
# The share of faces with a reflection near each eye, as on spectacles.
GLARE_SHARE = 0.5
# Pixels: the standard deviation of a reflection's offset, and the range of its radius.
GLARE_OFFSET, GLARE_RADII = 4.0, (0.8, 3.0)
# The largest standard deviation of sensor noise, in grey levels.
MAX_NOISE = 6.0


def augment(faces: FaceCrops, rng: np.random.Generator) -> FaceCrops:
    """One copy of each face: perhaps mirrored, turned, resized, and with glare and noise."""
    images, labels = np.empty_like(faces.images), np.empty_like(faces.eyes)
    for index, (crop, eyes) in enumerate(zip(faces.images, faces.eyes, strict=True)):
        if rng.random() < 0.5:
            crop, eyes = crop[:, ::-1], eyes[::-1] * (-1, 1) + (CROP, 0)
        image = crop.astype(np.float32)
        if rng.random() < NO_IRIS_SHARE:
            _blur_irises(image, eyes, rng)
        image, labels[index] = _turn(image, eyes, rng)
        if rng.random() < GLARE_SHARE:
            _add_glare(image, labels[index], rng)
        image += rng.uniform(0, MAX_NOISE) * rng.standard_normal(image.shape, np.float32)
        images[index] = image.round().clip(0, 255)
    return FaceCrops(images=images, eyes=labels, people=faces.people)


def _gaussian(centre: Points, radii: Points) -> Floats:
    """A crop-sized spot with a peak of 1. Both arguments are an x and a y."""
    across, down = np.exp(-0.5 * ((np.arange(CROP)[:, None] + 0.5 - centre) / radii) ** 2).T
    return np.outer(down, across).astype(np.float32)


def _blur_irises(image: Floats, eyes: Points, rng: np.random.Generator) -> None:
    """In place: blur each eye sideways, which leaves the line of the lids."""
    blurred = cv2.blur(image, (int(rng.choice(NO_IRIS_BLURS)), 1))
    for eye in eyes:
        # Doubled and clipped, the spot is 1 over most of the eye and fades at its edge.
        image += (2 * _gaussian(eye, EYE_RADII / 2)).clip(max=1) * (blurred - image)


def _turn(image: Floats, eyes: Points, rng: np.random.Generator) -> tuple[Floats, Points]:
    """The image and its eyes, rotated and resized about the point between the eyes."""
    # OpenCV puts a pixel's centre on the whole number.
    middle = (eyes.mean(0) - 0.5).tolist()
    matrix = cv2.getRotationMatrix2D(middle, rng.normal(0, ROLL), np.exp(rng.normal(0, ZOOM)))
    turned = cv2.warpAffine(
        image, matrix, (CROP, CROP), flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return np.asarray(turned, np.float32), (eyes - 0.5) @ matrix[:, :2].T + matrix[:, 2] + 0.5


def _add_glare(image: Floats, eyes: Points, rng: np.random.Generator) -> None:
    """In place: a bright spot on or near each eye."""
    for eye in eyes:
        spot = _gaussian(rng.normal(eye, GLARE_OFFSET), rng.uniform(*GLARE_RADII, size=2))
        image += rng.uniform(0.2, 1) * spot * (255 - image)
