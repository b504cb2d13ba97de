"""From a decoded frame to the upright, square-pixelled 8-bit luma that workers analyse."""

import re
import struct
from collections.abc import Callable
from fractions import Fraction
from functools import partial
from math import sqrt
from typing import Any, NamedTuple

import av
import av.filter
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from eyestream.shared.errors import InputError
from eyestream.shared.messages import MAX_FRAME_BYTES
from eyestream.shared.options import MAX_SIDE, Options

# Larger frames are reduced to this short side, unless the smallest face wanted would then have
# fewer pixels between its eyes than the model needs.
SHORT_SIDE, LEAST_EYE_DISTANCE = 1080, 18
# Where only large faces are wanted, frames are halved while those keep this many, which is as
# many as the model looks at.
AMPLE_EYE_DISTANCE = 48
# A smaller reduction, such as that of 1440p, costs more time than it saves.
WORTH_REDUCING = 0.7
# Formats whose first plane is luma alone. Deep samples have their bits at the low end of a
# 16-bit word, but at the high end in the formats that cards use.
_PLANAR = re.compile(r"(?:yuv[aj]?\d{3}p|gray|nv12|nv16|nv21|nv24)(?:(9|10|12|14|16)le)?")
_HIGH_BITS = re.compile(r"p[024]1\dle|yuv444p1\dmsble")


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

    def apply(self, image: Any, out: Any = None) -> Any:
        """The upright image. It is written to `out`, if that is given and anything is to do."""
        import cv2

        if self.transpose:
            image = cv2.transpose(image, out if self.flip is None else None)
        return image if self.flip is None else cv2.flip(image, self.flip, out)


class Converter:
    """Converts the frames of one size, format and orientation.

    `size` is the upright frame's width and height, which the rows' coordinates refer to. `shape`
    is the height and width of what is analysed. It follows from the frame and the options alone.
    """

    def __init__(
        self, frame: av.VideoFrame, pixel_aspect: Fraction | None, options: Options
    ) -> None:
        check_size(frame.width, frame.height)
        self._kind = _kind(frame)
        planar = _PLANAR.fullmatch(frame.format.name)
        high_bits = _HIGH_BITS.fullmatch(frame.format.name)
        self._bits = int(planar[1] or 8) if planar else 16 if high_bits else 8
        self._reformatter = None if planar or high_bits else VideoReformatter()
        self._orientation = Orientation.of(frame)
        self._field_order: _FieldOrder | None = None

        aspect = float(pixel_aspect or 1)
        width, height = frame.width * max(aspect, 1), frame.height * max(1 / aspect, 1)
        scale = _scale(width, height, options)
        self._resized = (max(int(width * scale + 1e-6), 1), max(int(height * scale + 1e-6), 1))
        self.size = self._orientation.size(frame.width, frame.height)
        self.shape = self._orientation.size(*self._resized)[::-1]

        self._steps: list[Callable[[Any, Any], Any]] = []
        if self._resized != (frame.width, frame.height):
            self._steps.append(self._resize)
        if self._orientation != Orientation():
            self._steps.append(self._orientation.apply)

    def fits(self, frame: av.VideoFrame) -> bool:
        return _kind(frame) == self._kind

    def convert(self, frame: av.VideoFrame, out: NDArray[np.uint8]) -> None:
        """Write the frame into `out`, which is contiguous and has `self.shape`."""
        steps = self._steps
        if frame.interlaced_frame and frame.height > 2:
            self._field_order = self._field_order or _FieldOrder(frame)
            steps = [partial(_from_one_field, first_row=self._field_order.first_row(frame)), *steps]
        if self._bits > 8:
            steps = [self._to_eight_bits, *steps]
        if self._reformatter:
            frame = self._reformatter.reformat(frame, format="gray", threads=1)
        plane: Any = frame.planes[0]
        depth = np.dtype(np.uint8 if self._bits == 8 else "<u2")
        strides = (plane.line_size, depth.itemsize)
        luma: Any = np.ndarray((frame.height, frame.width), depth, plane, 0, strides)
        if not steps:
            np.copyto(out, luma)
        # Each step takes an image and where to put its result, so the last needs no copy.
        for step in steps:
            luma = step(luma, out if step is steps[-1] else None)

    def _to_eight_bits(self, luma: Any, out: Any) -> Any:
        import cv2  # Takes 50 ms, and most videos never need it.

        return cv2.convertScaleAbs(luma, out, alpha=2.0 ** (8 - self._bits))

    def _resize(self, luma: Any, out: Any) -> Any:
        import cv2

        width, height = self._resized
        # Halving averages every pixel and is fast; what is left is too little to alias.
        while luma.shape[1] >= 2 * width and luma.shape[0] > 2 * height:
            half = (luma.shape[1] // 2, luma.shape[0] // 2)
            luma = cv2.resize(luma, half, interpolation=cv2.INTER_LINEAR)
        return cv2.resize(luma, self._resized, out, interpolation=cv2.INTER_LINEAR)


class _FieldOrder:
    """Which field of an interlaced frame was taken first. PyAV does not say, but a filter does."""

    def __init__(self, frame: av.VideoFrame) -> None:
        self._graph = av.filter.Graph()
        self._graph.link_nodes(
            self._graph.add_buffer(
                width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1)
            ),
            self._graph.add("select", "eq(interlace_type,BOTTOMFIRST)"),
            self._graph.add("buffersink"),
        ).configure()

    def first_row(self, frame: av.VideoFrame) -> int:
        self._graph.push(frame)
        try:
            self._graph.pull()
        except BlockingIOError:
            return 0
        return 1


def _from_one_field(luma: Any, out: Any, first_row: int) -> Any:
    """Keep every other row from `first_row`, and put the mean of its neighbours in each between.

    The two fields show different moments, so together they give a moving eye two outlines.
    """
    import cv2

    out = np.empty(luma.shape, np.uint8) if out is None else out
    field = luma[first_row::2]
    out[0], out[-1], out[first_row::2] = field[0], field[-1], field
    cv2.addWeighted(field[:-1], 0.5, field[1:], 0.5, 0, out[first_row + 1 : -1 : 2])
    return out


def _scale(width: float, height: float, options: Options) -> float:
    short_side = min(width, height)
    face = options.smallest_face(short_side)
    scale = max(SHORT_SIDE / short_side, LEAST_EYE_DISTANCE / face)
    scale = scale if scale < WORTH_REDUCING else 1
    while face * scale / 2 >= AMPLE_EYE_DISTANCE:
        scale /= 2
    return min(scale, sqrt(MAX_FRAME_BYTES / width / height))


def _kind(frame: av.VideoFrame) -> tuple[int, int, str, int]:
    return frame.width, frame.height, frame.format.name, frame.rotation
