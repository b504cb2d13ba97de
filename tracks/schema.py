"""What is found in a frame, and how each value is stored.

A field is declared once, here. Its column, precision, scaling, mirroring and place in messages
follow from the declaration. These are named tuples because thousands are made each second.
Coordinates are pixels, with the centre of the top-left pixel at (0.5, 0.5).
"""

from collections.abc import Sequence
from math import hypot
from typing import Annotated, Literal, NamedTuple

from eyestream.tracks.fields import Field, Layout, Part

FORMAT_VERSION = 1

EyeState = Literal["open", "closed", "hidden"]
Status = Literal["detected", "tracked", "no_face", "dropped", "error"]


class Eye(NamedTuple):
    """A pupil centre. A value that the model cannot give is None."""

    x: Annotated[float, Field(decimals=2, axis="x")]
    y: Annotated[float, Field(decimals=2, axis="y")]
    confidence: Annotated[float | None, Field(decimals=3)] = None
    state: Annotated[EyeState | None, Field()] = None
    openness: Annotated[float | None, Field(decimals=3)] = None


class Box(NamedTuple):
    """A face's box: its top-left corner and its size."""

    x: Annotated[float, Field(decimals=1, axis="x")]
    y: Annotated[float, Field(decimals=1, axis="y")]
    w: Annotated[float, Field(decimals=1, axis="x")]
    h: Annotated[float, Field(decimals=1, axis="y")]


class Face(NamedTuple):
    """One face. `left` is the person's left eye, which is on the image's right."""

    left: Annotated[Eye, Part(mirror="right")]
    right: Annotated[Eye, Part(mirror="left")]
    box: Annotated[Box, Part(prefix="face")]
    status: Annotated[Literal["detected", "tracked"], Field()] = "detected"
    id: Annotated[int, Field(column="face_id")] = 0
    signature: bytes = b""  # Describes the head's appearance until it has an id. Never written.

    @property
    def interocular_distance(self) -> float:
        """The pixels between the two pupils."""
        return hypot(self.left.x - self.right.x, self.left.y - self.right.y)

    def scaled(self, x: float, y: float) -> "Face":
        """The same face in an image `x` times as wide and `y` times as high."""
        return FACE.scale(self, x, y)

    def mirrored(self) -> "Face":
        """The same face with its eyes' names exchanged, as a mirror image needs."""
        return FACE.mirror(self)


class Sighting(NamedTuple):
    """A worker's findings in one frame, before faces have ids."""

    faces: Sequence[Face]
    cut: bool = False  # The scene changed between the frame before and this one.

    def scaled(self, x: float, y: float) -> "Sighting":
        return self._replace(faces=[face.scaled(x, y) for face in self.faces])


class Frame(NamedTuple):
    """One finished frame of a source, with its faces in the order of their ids."""

    source: Annotated[str, Field()]
    frame: Annotated[int, Field()]
    time: Annotated[float, Field(decimals=6)]
    wall_time: Annotated[float | None, Field(decimals=6)]
    status: Annotated[Status, Field()]  # With faces, "detected" if any of them is.
    faces: Sequence[Face]


FACE: Layout[Face] = Layout(Face)
FRAME: Layout[Frame] = Layout(Frame)

# Format version 1 fixed this order. Later columns follow in the order of their declarations.
FIRST_COLUMNS = (
    *("source", "frame", "time", "wall_time", "status", "face_id"),
    *("left_x", "left_y", "right_x", "right_y", "left_confidence", "right_confidence"),
    *("left_state", "right_state", "left_openness", "right_openness"),
    *("face_x", "face_y", "face_w", "face_h"),
)


def status_of(faces: Sequence[Face]) -> Status:
    """The status of a frame that was analysed."""
    if not faces:
        return "no_face"
    return "detected" if any(face.status == "detected" for face in faces) else "tracked"
