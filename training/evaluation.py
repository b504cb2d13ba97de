"""Accuracy against labels, with errors as parts of the labelled distance between the eyes."""

from collections.abc import Sequence
from math import dist, inf
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyestream.shared.options import Options
from eyestream.shared.progress import Progress, silent
from eyestream.tracks.schema import Face
from eyestream.training.datasets import Sample
from eyestream.training.papers.face_crops import labelled_box
from eyestream.vision.jit import read_only
from eyestream.vision.models import Model

# Half a pupil, the pupil, the iris, the Bayesian paper's limit, and the eye's corner.
LIMITS = (0.025, 0.05, 0.10, 0.14, 0.25)


class Outcome(NamedTuple):
    """What a model made of one sample. `face` is None if it missed the labelled face."""

    sample: Sample
    face: Face | None

    @property
    def errors(self) -> tuple[float, float]:
        """Of the left eye and the right; infinite for a missed face."""
        sample, face = self
        if face is None:
            return inf, inf
        left, right = dist(face.left[:2], sample.left), dist(face.right[:2], sample.right)
        return left / sample.interocular_distance, right / sample.interocular_distance


def evaluate(
    model: Model, samples: Sequence[Sample], options: Options, progress: Progress = silent
) -> list[Outcome]:
    """Run the model on each whole image. The labels only say which face's box is the one meant."""
    advance = progress("Locating eyes", len(samples))
    outcomes = []
    for sample in samples:
        image = read_only(sample.image())
        faces = model.detect(image, options.smallest_face(min(image.shape)))
        index = labelled_box((face.box for face in faces), sample)
        outcomes.append(Outcome(sample, None if index is None else faces[index]))
        advance()
    return outcomes


def by_eye(errors: NDArray[Any]) -> dict[str, NDArray[Any]]:
    """(n, 2) errors as those of the left, the right and the worse eye."""
    return {"left": errors[:, 0], "right": errors[:, 1], "worse": errors.max(1)}


def accuracy(errors: NDArray[Any], limit: float) -> float | None:
    """The percentage of errors that are at most the limit; None of none."""
    return 100 * float(np.mean(errors <= limit)) if len(errors) else None


def summarise(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    """Accuracy by eye and limit, over `all` faces (a miss is a failure) and over those `found`."""
    errors = np.reshape([outcome.errors for outcome in outcomes], (-1, 2))
    groups = {"all": errors, "found": errors[np.isfinite(errors[:, 0])]}
    table = {
        group: {
            eye: {f"{limit:g}": accuracy(values, limit) for limit in LIMITS}
            for eye, values in by_eye(kept).items()
        }
        for group, kept in groups.items()
    }
    return {"faces": len(errors), "found": len(groups["found"]), "accuracy": table}
