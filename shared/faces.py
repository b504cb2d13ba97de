"""What is found in a frame.

These are named tuples because thousands are made each second and msgpack packs them as they are.
Coordinates are pixels, with the centre of the top-left pixel at (0.5, 0.5).
"""

from collections.abc import Sequence
from math import hypot
from typing import Any, Literal, NamedTuple

EyeState = Literal["open", "closed", "hidden"]
Status = Literal["detected", "tracked", "no_face", "dropped", "error"]


class Eye(NamedTuple):
    """A pupil centre. A value that the model cannot give is None."""

    x: float
    y: float
    confidence: float | None = None
    state: EyeState | None = None
    openness: float | None = None


class Box(NamedTuple):
    """A face's box: its top-left corner and its size."""

    x: float
    y: float
    w: float
    h: float


class Face(NamedTuple):
    """One face. `left` is the person's left eye, which is on the image's right."""

    left: Eye
    right: Eye
    box: Box
    status: Literal["detected", "tracked"] = "detected"
    id: int = 0
    signature: bytes = b""  # Bits that describe its looks, until it has an id. May be empty.

    @property
    def interocular_distance(self) -> float:
        return hypot(self.left.x - self.right.x, self.left.y - self.right.y)

    def scaled(self, x: float, y: float) -> "Face":
        """The same face in an image `x` times as wide and `y` times as high."""
        left, right, box = self[:3]
        return Face(
            Eye(left.x * x, left.y * y, *left[2:]),
            Eye(right.x * x, right.y * y, *right[2:]),
            Box(box.x * x, box.y * y, box.w * x, box.h * y),
            *self[3:],
        )

    def mirrored(self) -> "Face":
        """The same face with its eyes' names exchanged, as a mirror image needs."""
        return self._replace(left=self.right, right=self.left)

    @classmethod
    def unpack(cls, fields: Sequence[Any]) -> "Face":
        """Rebuild a face that msgpack turned into nested lists."""
        left, right, box, *rest = fields
        return cls(Eye(*left), Eye(*right), Box(*box), *rest)


class Sighting(NamedTuple):
    """A worker's findings in one frame, before faces have ids."""

    faces: Sequence[Face]
    cut: bool = False  # The scene changed between the frame before and this one.

    def scaled(self, x: float, y: float) -> "Sighting":
        return self._replace(faces=[face.scaled(x, y) for face in self.faces])

    @classmethod
    def unpack(cls, fields: Sequence[Any]) -> "Sighting":
        faces, *rest = fields
        return cls([Face.unpack(face) for face in faces], *rest)


class Frame(NamedTuple):
    """One finished frame of a source, with its faces in the order of their ids."""

    source: str
    frame: int
    time: float
    wall_time: float | None
    status: Status  # With faces, "detected" if any of them is.
    faces: Sequence[Face]


def status_of(faces: Sequence[Face]) -> Status:
    """The status of a frame that was analysed."""
    if not faces:
        return "no_face"
    return "detected" if any(face.status == "detected" for face in faces) else "tracked"
