"""Frames as the rows of a track, and back."""

from collections.abc import Iterator, Sequence
from operator import itemgetter

from eyestream.tracks.fields import Values
from eyestream.tracks.schema import FACE, FIRST_COLUMNS, FRAME, Frame, status_of

Row = Values

# `status` is in both layouts. A row with a face has that face's.
_DECLARED = {column.name: column for column in (*FACE.columns, *FRAME.columns)}
_LATER = sorted(
    (column for name, column in _DECLARED.items() if name not in FIRST_COLUMNS),
    key=lambda column: column.since,
)
COLUMNS = (*map(_DECLARED.__getitem__, FIRST_COLUMNS), *_LATER)
NAMES = tuple(column.name for column in COLUMNS)

_FACE_NAMES = [name for name in NAMES if name in FACE.names]
_FRAME_NAMES = [name for name in NAMES if name not in FACE.names]
assert (*_FRAME_NAMES, *_FACE_NAMES) == NAMES
_of_frame, _of_face = FRAME.getter(_FRAME_NAMES), FACE.getter(_FACE_NAMES)
_build_face = FACE.builder(NAMES)
_frame_cells = itemgetter(*map(NAMES.index, _FRAME_NAMES))
_STATUS, _FACE_ID = NAMES.index("status"), NAMES.index("face_id")
_NO_FACE = (None,) * (len(_FACE_NAMES) - 1)


def rows_of(frame: Frame) -> Iterator[Row]:
    """One row for each face, or one with empty face columns."""
    shared = _of_frame(frame)
    if not frame.faces:
        yield (*shared, frame.status, *_NO_FACE)
    for face in frame.faces:
        yield shared + _of_face(face)


def frame_of(rows: Sequence[Row]) -> Frame:
    """The frame that `rows_of` made these rows from."""
    faces = [_build_face(row) for row in rows if row[_FACE_ID] is not None]
    status = status_of(faces) if faces else rows[0][_STATUS]
    shared = dict(zip(_FRAME_NAMES, _frame_cells(rows[0]), strict=True))
    return Frame(**shared, status=status, faces=faces)
