"""Labelled faces as the papers' methods see them: Viola-Jones' crops, with the eyes marked."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from eyestream.shared.errors import InputError
from eyestream.shared.progress import Progress, silent
from eyestream.tracks.schema import Box
from eyestream.training.datasets import Sample
from eyestream.vision.papers.face_crop import CROP, Locator, crop_face, find_boxes, to_crop

# A box more than this many eye distances wide belongs to a larger face, or to no face.
MAX_BOX_WIDTH = 5.0
# Training need not look for faces of less than half the labelled size.
MIN_SIZE_OF_LABELLED = 0.5
# Crop pixels. Eyes further from their usual place mean a wrong label or box, and the RoI, which
# reaches to the furthest eye, would grow to most of the face.
OUTLIER_DISTANCE = 15.0
# With fewer, a 27x27 detector has about as many unknowns as independent blocks to learn from.
MIN_FACES = 20


@dataclass(frozen=True, slots=True)
class FaceCrops:
    """Labelled faces. Index it as an array, and join two with `+`."""

    images: NDArray[np.uint8]  # (n, CROP, CROP)
    eyes: NDArray[np.float64]  # (n, 2, 2) left and right, as x and y in the crop.
    people: NDArray[np.str_]  # (n,) The subject, or else the image.

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: Any) -> "FaceCrops":
        return FaceCrops(self.images[index], self.eyes[index], self.people[index])

    def __add__(self, other: "FaceCrops") -> "FaceCrops":
        return FaceCrops(
            images=np.concatenate([self.images, other.images]),
            eyes=np.concatenate([self.eyes, other.eyes]),
            people=np.concatenate([self.people, other.people]),
        )

    def displacements(self) -> NDArray[np.float64]:
        """Each face's larger distance from an eye to that eye's median place, in pixels."""
        if not len(self):
            return np.empty(0)
        return np.asarray(np.linalg.norm(self.eyes - np.median(self.eyes, 0), axis=2).max(1))

    def without_outliers(self, limit: float = OUTLIER_DISTANCE) -> "FaceCrops":
        return self[self.displacements() <= limit]

    def errors(self, locator: Locator) -> NDArray[np.float64]:
        """The locator's (n, 2) errors for the left eye and the right, in eye distances."""
        points = [[(eye.x, eye.y) for eye in locator.locate(crop)] for crop in self.images]
        misses = np.linalg.norm(np.reshape(points, (-1, 2, 2)) - self.eyes, axis=2)
        return np.asarray(misses / np.linalg.norm(self.eyes[:, :1] - self.eyes[:, 1:], axis=2))


def labelled_box(boxes: Iterable[Box], sample: Sample) -> int | None:
    """The index of the first box that is the labelled face's: it holds both pupils."""
    for index, box in enumerate(boxes):
        inside = all(
            0 <= x - box.x <= box.w and 0 <= y - box.y <= box.h
            for x, y in (sample.left, sample.right)
        )
        if inside and box.w <= MAX_BOX_WIDTH * sample.interocular_distance:
            return index
    return None


def crop_faces(
    samples: Sequence[Sample], progress: Progress = silent, *, min_eye_distance: float | None = None
) -> FaceCrops:
    """The samples in which the detector finds the labelled face.

    `min_eye_distance` is a fraction of the image's short side, as in `locate`. Without it, the
    search skips faces much smaller than the labelled one, to save time.
    """
    advance = progress("Finding faces", len(samples))
    images, eyes, people = [], [], []
    for sample in samples:
        image = sample.image()
        if min_eye_distance:
            boxes = find_boxes(image, min_eye_distance * min(image.shape))
        else:
            boxes = find_boxes(image, MIN_SIZE_OF_LABELLED * sample.interocular_distance)
        if (index := labelled_box(boxes, sample)) is not None:
            images.append(crop_face(image, boxes[index]))
            eyes.append([to_crop(boxes[index], *eye) for eye in (sample.left, sample.right)])
            person = sample.path.parent / sample.subject if sample.subject else sample.path
            people.append(str(person))
        advance()
    return FaceCrops(
        images=np.array(images, np.uint8).reshape(-1, CROP, CROP),
        eyes=np.array(eyes, float).reshape(-1, 2, 2),
        people=np.array(people, str),
    )


def training_faces(samples: Sequence[Sample], name: str, progress: Progress = silent) -> FaceCrops:
    """The faces to learn from, refusing too few. `name` is the datasets', for the message."""
    if len(samples) < MIN_FACES:
        raise InputError(f"{name}: only {len(samples)} labelled faces; training needs {MIN_FACES}")
    faces = crop_faces(samples, progress).without_outliers()
    if len(faces) < MIN_FACES:
        raise InputError(
            f"{name}: a frontal face was found around the labelled eyes in only {len(faces)} of "
            f"{len(samples)} images, and training needs {MIN_FACES}; check that the labels are "
            "pixels of these images"
        )
    return faces
