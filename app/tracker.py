"""Eyes in the caller's own arrays, in this process, by the code that the workers run."""

from functools import lru_cache
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from eyestream.shared.errors import UsageError
from eyestream.shared.options import MAX_SIDE, Options
from eyestream.tracks.chain import Chain
from eyestream.tracks.schema import Face
from eyestream.vision.jit import kernel, read_only
from eyestream.vision.model_file import read_model
from eyestream.vision.models import Luma, load_model
from eyestream.vision.tracking import TrackerState, step

_DEFAULTS = Options()
# Models keep no state, so trackers of the same file's bytes share one.
_load = lru_cache(maxsize=4)(load_model)


class Tracker:
    """Follows the faces of one video, given its frames in order.

    `model` is a file from `eyestream train`. `max_faces` keeps only the largest faces.
    `min_eye_distance` is the smallest face to look for, as a share of the frame's short side.
    `mirrored` says that the frames are mirror images, as a selfie preview is.
    """

    def __init__(
        self,
        *,
        model: str | PathLike[str] | None = None,
        max_faces: int | None = None,
        min_eye_distance: float = _DEFAULTS.min_eye_distance,
        mirrored: bool = False,
    ) -> None:
        self._options = Options(max_faces, min_eye_distance, mirrored)
        self._model = _load(read_model(model))
        self.reset()

    def reset(self) -> None:
        """Forget the faces and their ids, as after a seek or before another video."""
        self._state: TrackerState | None = None
        self._chain = Chain(self._options)

    def update(self, image: ArrayLike) -> list[Face]:
        """The faces in the next frame, by id. The frame is a grey, RGB or RGBA array."""
        sighting, self._state = step(self._model, _luma(image), self._state, self._options)
        return self._chain.faces(sighting, 0.0)


def locate(
    image: ArrayLike,
    *,
    model: str | PathLike[str] | None = None,
    max_faces: int | None = None,
    min_eye_distance: float = _DEFAULTS.min_eye_distance,
    mirrored: bool = False,
) -> list[Face]:
    """The faces in one still image, largest first. The options are those of `Tracker`."""
    return Tracker(
        model=model, max_faces=max_faces, min_eye_distance=min_eye_distance, mirrored=mirrored
    ).update(image)


def _luma(image: ArrayLike) -> Luma:
    pixels = np.asarray(image)
    if pixels.dtype.kind not in "uif" or not pixels.ndim:
        kind = f"an array of {pixels.dtype}" if pixels.ndim else type(image).__name__
        raise UsageError(f"the image is {kind}: give its pixels as an array of numbers")
    if pixels.ndim != 2 and (pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4)):
        raise UsageError(
            f"the image's shape is {pixels.shape}: give (height, width) for grey, "
            "or (height, width, 3) for RGB, or 4 for RGBA"
        )
    if not pixels.size or max(pixels.shape) > MAX_SIDE:
        raise UsageError(f"the image's shape is {pixels.shape}: give 1 to {MAX_SIDE} pixels a side")
    if pixels.dtype != np.uint8:
        pixels = _stretched(pixels[..., :3] if pixels.ndim == 3 else pixels)
    if pixels.ndim == 2 or pixels.shape[2] == 1:
        return np.ascontiguousarray(pixels if pixels.ndim == 2 else pixels[..., 0])
    grey = np.empty(pixels.shape[:2], np.uint8)
    _grey(read_only(np.ascontiguousarray(pixels).reshape(-1)), grey.reshape(-1))
    return grey


def _stretched(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """Any other range of values as bytes. Gain and offset mean nothing to the models."""
    low, high = float(pixels.min()), float(pixels.max())
    if not np.isfinite(high - low):
        raise UsageError("the image holds NaN or infinity: replace them, as np.nan_to_num does")
    stretched = (pixels - low) * (255 / (high - low or 1)) + 0.5
    return np.asarray(stretched, np.uint8)


@kernel
def _grey(colours: NDArray[np.uint8], out: NDArray[np.uint8]) -> None:
    """BT.601 luma of flat RGB or RGBA. Each loop needs a constant stride to vectorise."""
    if colours.size == 3 * out.size:
        for i in range(out.size):
            out[i] = _weigh(colours[3 * i], colours[3 * i + 1], colours[3 * i + 2])
    else:
        for i in range(out.size):
            out[i] = _weigh(colours[4 * i], colours[4 * i + 1], colours[4 * i + 2])


@kernel
def _weigh(red: int, green: int, blue: int) -> np.uint8:
    return np.uint8(np.uint16(77 * red + 150 * green + 29 * blue + 128) >> 8)
