"""The columns of a track, defined once for every format and command."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from eyestream.shared.faces import Box, Eye, Face, Frame, status_of


class Column(NamedTuple):
    name: str
    kind: type[str] | type[int] | type[float]
    decimals: int = 0


def _per_eye(name: str, kind: type[str] | type[float], decimals: int = 0) -> list[Column]:
    return [Column(f"{side}_{name}", kind, decimals) for side in ("left", "right")]


FORMAT_VERSION = 1
COLUMNS = (
    Column("source", str),
    Column("frame", int),
    Column("time", float, 6),
    Column("wall_time", float, 6),
    Column("status", str),
    Column("face_id", int),
    *(Column(name, float, 2) for name in ("left_x", "left_y", "right_x", "right_y")),
    *_per_eye("confidence", float, 3),
    *_per_eye("state", str),
    *_per_eye("openness", float, 3),
    *(Column(name, float, 1) for name in ("face_x", "face_y", "face_w", "face_h")),
)
Row = tuple[Any, ...]
_NO_FACE = (None,) * (len(COLUMNS) - 5)


def rows_of(frame: Frame) -> Iterator[Row]:
    """One row for each face, or one with empty face columns."""
    if not frame.faces:
        yield (*frame[:5], *_NO_FACE)
    for face in frame.faces:
        left, right = face.left, face.right
        yield (
            *frame[:4],
            *(face.status, face.id, left.x, left.y, right.x, right.y),
            *(left.confidence, right.confidence, left.state, right.state),
            *(left.openness, right.openness, *face.box),
        )


def frame_of(rows: list[Row]) -> Frame:
    """The frame that `rows_of` made these rows from."""
    faces = [
        Face(
            Eye(*row[6:8], *row[10:16:2]), Eye(*row[8:10], *row[11:16:2]), Box(*row[16:]), *row[4:6]
        )
        for row in rows
        if row[5] is not None
    ]
    source, number, time, wall_time, status = rows[0][:5]
    return Frame(source, number, time, wall_time, status_of(faces) if faces else status, faces)
