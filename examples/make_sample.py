"""Make sample.mp4 from scikit-image's portrait of the astronaut Eileen Collins.

The portrait is NASA's and in the public domain. It sways along a known path, with two painted
blinks. Usage: python examples/make_sample.py   (needs scikit-image)
"""

from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import NDArray

WIDTH, HEIGHT, RATE, FRAMES = 640, 360, 30, 120
# The pupils in the portrait, left eye first, read from an enlargement by a model.
PUPILS = np.array([[246.9, 103.6], [203.7, 101.2]])
# How far the lids are down in the frames of each blink.
LIDS = {
    first + step: down for first in (38, 88) for step, down in enumerate((0.3, 1, 1, 1, 1, 0.3))
}
# Half the width and height of an eye in the portrait.
EYE = (11.0, 5.5)


def pose(frame: int) -> NDArray[np.float64]:
    """The affine map from the portrait to a frame, in eyestream's coordinates."""
    phase = 2 * np.pi * frame / FRAMES
    centre = PUPILS.mean(axis=0)
    matrix = cv2.getRotationMatrix2D(centre, 7 * np.sin(phase), 1.85 + 0.1 * np.cos(phase))
    matrix[:, 2] += (310 + 35 * np.sin(2 * phase), 150 + 10 * np.cos(phase)) - centre
    return np.asarray(matrix, np.float64)


def pupils(frame: int) -> NDArray[np.float64]:
    """Where the pupils are in a frame: (2, 2), left eye first."""
    matrix = pose(frame)
    return PUPILS @ matrix[:, :2].T + matrix[:, 2]


def lower_lids(portrait: NDArray[np.uint8], down: float) -> NDArray[np.uint8]:
    """Stretch the skin above each eye down over it, so that the lashes come along."""
    rows, columns = np.indices(portrait.shape[:2], np.float32)
    source = rows.copy()
    for x, y in PUPILS - 0.5:
        arch = np.sqrt(np.clip(1 - ((columns - x) / (EYE[0] + 2)) ** 2, 0, 1))
        top, lashes = y - 10, y + 1 - (EYE[1] + 0.5) * arch
        edge = lashes + down * 1.2 * EYE[1] * arch
        lid = (arch > 0) & (rows > top) & (rows <= edge)
        source[lid] = (top + (rows - top) * (lashes - 1.5 - top) / (edge - top))[lid]
        rim = (arch > 0) & (rows > edge) & (rows <= edge + 2.5)
        source[rim] = (lashes - 1.5 + rows - edge)[rim]
        under = (arch > 0) & (rows > edge + 2.5) & (rows < y + 6.5) & (down == 1)
        source[under] = y + 6.5
    return np.asarray(cv2.remap(portrait, columns, source, cv2.INTER_LINEAR), np.uint8)


def main() -> None:
    from skimage.data import astronaut

    portrait = astronaut()
    with av.open(
        Path(__file__).with_name("sample.mp4"), "w", options={"movflags": "faststart"}
    ) as out:
        stream = out.add_stream("libx264", RATE, {"crf": "24"}, width=WIDTH, height=HEIGHT)
        for frame in range(FRAMES):
            picture = lower_lids(portrait, LIDS[frame]) if frame in LIDS else portrait
            matrix = pose(frame)
            matrix[:, 2] += matrix[:, :2].sum(axis=1) / 2 - 0.5  # OpenCV's centres are whole.
            rgb = cv2.warpAffine(
                picture, matrix, (WIDTH, HEIGHT), None, cv2.INTER_CUBIC, cv2.BORDER_REFLECT
            )
            out.mux(stream.encode(av.VideoFrame.from_ndarray(np.asarray(rgb, np.uint8), "rgb24")))
        out.mux(stream.encode())


if __name__ == "__main__":
    main()
