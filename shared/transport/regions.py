"""A camera's frame for a worker on another host: JPEG patches of only what will be looked at."""

from collections.abc import Iterable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from eyestream.shared.errors import InputError

QUALITY = 92
# For each patch of a face: how many eye distances it reaches from between the eyes, and the fewest
# pixels that are left between them when it is reduced. The later patch covers the earlier.
SURROUNDINGS, EYES = (4.0, 32), (1.25, 96)

Image = NDArray[np.uint8]
Patch = dict[str, Any]


def whole(image: Image) -> list[Patch]:
    return [_patch(image, (0, 0, image.shape[1], image.shape[0]), 1)]


def around(image: Image, faces: Iterable[Sequence[float]]) -> list[Patch]:
    """Each face is the x and y between its eyes, and their distance."""
    height, width = image.shape
    wanted = set()
    for x, y, distance in faces:
        steps = [max(1, int(distance // fewest)) for _, fewest in (SURROUNDINGS, EYES)]
        for (reach, _), step in zip((SURROUNDINGS, EYES)[: len(set(steps))], steps, strict=False):
            # A grid that stays in place keeps the losses alike from frame to frame.
            grid, side = 8 * step, reach * distance
            left, top = (max(0, int(middle - side) // grid * grid) for middle in (x, y))
            right = left + (min(width, int(x + side) + grid) - left) // step * step
            bottom = top + (min(height, int(y + side) + grid) - top) // step * step
            if right > left and bottom > top:
                wanted.add((step, (left, top, right, bottom)))
    if sum((r - x) * (b - y) / step**2 for step, (x, y, r, b) in wanted) > image.size:
        return whole(image)
    return [_patch(image, box, step) for step, box in sorted(wanted, reverse=True)]


def assemble(patches: Iterable[Patch], shape: tuple[int, int]) -> Image:
    """The frame, black where no patch covers it."""
    image = np.zeros(shape, np.uint8)
    try:
        for patch in patches:
            left, top, right, bottom = patch["box"]
            room = image[top:bottom, left:right]
            pixels: Any = cv2.imdecode(np.frombuffer(patch["jpeg"], np.uint8), cv2.IMREAD_GRAYSCALE)
            room[:] = pixels if pixels.shape == room.shape else cv2.resize(pixels, room.shape[::-1])
    except (cv2.error, AttributeError, LookupError, TypeError, ValueError):
        raise InputError("a frame's message is malformed: a patch cannot be decoded") from None
    return image


def _patch(image: Image, box: tuple[int, int, int, int], step: int) -> Patch:
    left, top, right, bottom = box
    pixels: Any = image[top:bottom, left:right]
    if step > 1:
        size = ((right - left) // step, (bottom - top) // step)
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA)
    _, jpeg = cv2.imencode(".jpg", pixels, (cv2.IMWRITE_JPEG_QUALITY, QUALITY))
    return {"box": box, "jpeg": jpeg.tobytes()}
