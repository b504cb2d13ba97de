"""From a decoded frame to the upright, square-pixelled 8-bit luma that workers analyse."""

import re
import struct
from fractions import Fraction
from math import sqrt
from typing import Any, NamedTuple

import av
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from eyestream.shared.errors import InputError
from eyestream.shared.messages import MAX_FRAME_BYTES
from eyestream.shared.options import MAX_SIDE, Options

# A frame sent through Redis is reduced until the smallest face wanted has this eye distance.
SENT_EYE_DISTANCE = 24
# Shared memory is cheap enough to leave 1080p whole.
SHARED_SHORT_SIDE = 1080
# A smaller reduction costs more time than it saves.
WORTH_REDUCING = 0.8
# Formats whose first plane is luma alone, with their bits if over eight.
_PLANAR = re.compile(r"(?:yuv[aj]?\d{3}p|gray|nv12|nv21)(?:(9|10|12|14|16)le)?")


def check_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise InputError(f"its frames are {width}x{height}, and the limit is {MAX_SIDE} a side")


class Orientation(NamedTuple):
    """What makes a frame upright."""

    transpose: bool = False
    flip: int | None = None  # OpenCV's code, applied after the transposition.

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Orientation":
        # The whole matrix is read, because `frame.rotation` gives a mirror image as a half turn.
        # `frame.side_data` would tie the frame into a cycle that only the garbage collector frees.
        matrix = SideDataContainer(frame).get("DISPLAYMATRIX")  # type: ignore[call-arg]
        a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix)) if matrix else (1, 0, 0, 0, 1)
        transpose = abs(b) > abs(a)
        across, down = (c < 0, b < 0) if transpose else (a < 0, d < 0)
        return cls(transpose, (-1 if down else 1) if across else (0 if down else None))

    def size(self, width: int, height: int) -> tuple[int, int]:
        return (height, width) if self.transpose else (width, height)

    def apply(self, image: Any) -> Any:
        import cv2

        if self.transpose:
            image = cv2.transpose(image)
        return image if self.flip is None else cv2.flip(image, self.flip)


class Converter:
    """Converts the frames of one size, format and orientation."""

    def __init__(
        self,
        frame: av.VideoFrame,
        pixel_aspect: Fraction | None,
        options: Options,
        shared: bool = True,
    ) -> None:
        check_size(frame.width, frame.height)
        self._kind = _kind(frame)
        planar = _PLANAR.fullmatch(frame.format.name)
        self._bits = int(planar[1] or 8) if planar else 8
        self._reformatter = None if planar else VideoReformatter()
        self._orientation = Orientation.of(frame)

        aspect = float(pixel_aspect or 1)
        width, height = frame.width * max(aspect, 1), frame.height * max(1 / aspect, 1)
        short_side = (
            SENT_EYE_DISTANCE * min(width, height) / options.smallest_face(min(width, height))
        )
        scale = max(short_side, SHARED_SHORT_SIDE if shared else 0) / min(width, height)
        scale = min(scale if scale < WORTH_REDUCING else 1, sqrt(MAX_FRAME_BYTES / width / height))
        self._resized = (max(int(width * scale + 1e-6), 1), max(int(height * scale + 1e-6), 1))

        self.size = self._orientation.size(frame.width, frame.height)
        self.shape = self._orientation.size(*self._resized)[::-1]
        resized = self._resized != (frame.width, frame.height)
        self._plain = not (resized or self._bits > 8 or self._orientation != Orientation())

    def fits(self, frame: av.VideoFrame) -> bool:
        return _kind(frame) == self._kind

    def convert(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        """Write the frame into `out`, which has `self.shape`."""
        if self._reformatter:
            frame = self._reformatter.reformat(frame, format="gray", threads=1)
        plane: Any = frame.planes[0]
        depth = np.dtype(np.uint8 if self._bits == 8 else "<u2")
        strides = (plane.line_size, depth.itemsize)
        luma: Any = np.ndarray((frame.height, frame.width), depth, plane, 0, strides)
        np.copyto(out, luma if self._plain else self._reshape(luma))

    def _reshape(self, luma: Any) -> Any:
        import cv2  # Takes 50 ms, and most videos never need it.

        width, height = self._resized
        # Halving averages every pixel and is fast; what is left is too little to alias.
        while luma.shape[1] >= 2 * width and luma.shape[0] >= 2 * height:
            half = (luma.shape[1] // 2, luma.shape[0] // 2)
            luma = cv2.resize(luma, half, interpolation=cv2.INTER_LINEAR)
        if luma.shape != (height, width):
            luma = cv2.resize(luma, self._resized, interpolation=cv2.INTER_LINEAR)
        if self._bits > 8:
            luma = cv2.convertScaleAbs(luma, alpha=2.0 ** (8 - self._bits))
        return self._orientation.apply(luma)


def _kind(frame: av.VideoFrame) -> tuple[int, int, str, int]:
    return frame.width, frame.height, frame.format.name, frame.rotation
