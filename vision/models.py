"""The one interface behind which every method finds eyes."""

from collections.abc import Sequence
from importlib import import_module
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from eyestream.shared.errors import InputError
from eyestream.tracks.schema import Face
from eyestream.vision.model_file import ModelFile

Luma = NDArray[np.uint8]  # (height, width), C-contiguous, possibly read-only.
_MODULES = {"default": "default.model", "ipd": "papers.ipd_model", "bayes": "papers.bayes_model"}


class Model(Protocol):
    """Finds eyes in arrays. A model keeps nothing from one call to the next."""

    drifts: bool  # A followed face strays over time, so each detection renews it.

    def detect(
        self, image: Luma, min_eye_distance: float, known: Sequence[Face] = ()
    ) -> list[Face]:
        """Every face whose eyes are at least `min_eye_distance` pixels apart, largest first.

        A model that does not drift leaves out the faces that are `known` in this frame already.
        """

    def follow(self, image: Luma, faces: Sequence[Face]) -> list[Face | None]:
        """Each of a neighbouring frame's faces found again near its eyes, or None if lost."""


def load_model(data: bytes) -> Model:
    """Build the model in a model file's bytes, importing only the method that it needs."""
    file = ModelFile.unpack(data)
    method = import_module(f"eyestream.vision.{_MODULES[file.method]}")
    try:
        model: Model = method.load(file.parts)
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"the '{file.method}' model is damaged: {error!r}") from None
    return model
