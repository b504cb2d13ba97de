"""Tracks read back as frames, also after a trip through a spreadsheet or pandas."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from math import isinf, isnan
from operator import itemgetter
from pathlib import Path
from typing import Any

from eyestream.shared.errors import InputError, UsageError, require_extra
from eyestream.tracks.fields import Column
from eyestream.tracks.rows import COLUMNS, NAMES, Row, frame_of
from eyestream.tracks.schema import FACE, FRAME, Frame
from eyestream.tracks.spreadsheets import read_records
from eyestream.tracks.tables import FORMULA, Format, format_of

# Every version has these columns. Where a later one is missing, its values are None.
_REQUIRED = [column.name for column in COLUMNS if column.since == 1]
_IN_EVERY_ROW, _WITH_A_FACE = (
    itemgetter(*(NAMES.index(column.name) for column in layout.columns if not column.optional))
    for layout in (FRAME, FACE)
)
_FACE_ID = NAMES.index("face_id")
_FRAME_KEY = itemgetter(NAMES.index("source"), NAMES.index("frame"))


def read_frames(path: Path, format: Format | None = None) -> Iterator[Frame]:
    format = format or format_of(path.with_suffix("") if path.suffix == ".partial" else path)
    records = {"csv": _csv, "jsonl": _json_lines, "parquet": _parquet}[format](path)
    try:
        rows = (_row(path, number, cells) for number, cells in records)
        for _, same in groupby(rows, _FRAME_KEY):
            yield frame_of(list(same))
    except OSError as error:
        raise InputError(f"{path}: {error.strerror or error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except ValueError as error:
        raise InputError(f"{path}: not a track in {format} format ({error})") from None


def read_source(path: Path, source: str | None, likely: str | None = None) -> Iterator[Frame]:
    """The frames of `source`; without one, of the table's only source, or else of `likely`."""
    if source is None and likely is not None:
        source = likely if any(frame.source == likely for frame in read_frames(path)) else None
    names: dict[str, None] = {}
    last = -1
    for frame in read_frames(path):
        names[frame.source] = None
        if source is None and len(names) > 1:
            raise UsageError(f"{path} has several sources, such as {_some(names)}: give --source")
        if source in (None, frame.source):
            if frame.frame <= last:
                raise InputError(f"{path}: frame {frame.frame} follows {last}; sort it by frame")
            last = frame.frame
            yield frame
    if not names:
        raise InputError(f"{path} has no rows")
    if last < 0:
        raise UsageError(f"{path} has no source {source}; it has {_some(names)}")


def _some(names: Mapping[str, None]) -> str:
    return ", ".join(list(names)[:5])


def _row(path: Path, number: int, cells: Sequence[Any]) -> Row:
    try:
        row = tuple(
            None if cell is None or cell == "" else _value(column, cell)
            for column, cell in zip(COLUMNS, cells, strict=True)
        )
    except InputError as error:
        raise InputError(f"{path}, row {number}: {error}") from None
    if None in _IN_EVERY_ROW(row) or (row[_FACE_ID] is not None and None in _WITH_A_FACE(row)):
        raise InputError(f"{path}, row {number}: a value that it needs is empty")
    return row


def _value(column: Column, cell: Any) -> Any:
    if words := column.words:
        if (word := str(cell).lower()) not in words:
            raise InputError(f"{column.name} is {cell!r}, not one of {', '.join(words)}")
        return word
    if column.kind is str:
        return str(cell)
    with suppress(ValueError, TypeError, OverflowError):
        number = float(cell)  # pandas writes a column of ids with gaps as 0.0.
        if not isinf(number):
            return None if isnan(number) else column.kind(number)
    raise InputError(f"{column.name} is {cell!r}, which is not a plain number")


def _csv(path: Path) -> Iterator[tuple[int, Sequence[Any]]]:
    for number, record in read_records(path, _REQUIRED):
        source, *cells = (record.get(name, "") for name in NAMES)
        guarded = source.startswith("'") and FORMULA.match(source)
        # Some spreadsheets write decimal commas, and none adds thousands separators unasked.
        cells = [cell.strip().replace(",", ".") for cell in cells]
        yield number, (source[1:] if guarded else source, *cells)


def _json_lines(path: Path) -> Iterator[tuple[int, Sequence[Any]]]:
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                if not isinstance(record := json.loads(line), dict):
                    raise ValueError(f"line {number} is not an object")
                yield number, [record.get(name) for name in NAMES]


def _parquet(path: Path) -> Iterator[tuple[int, Sequence[Any]]]:
    require_extra("parquet", "pyarrow", "Parquet")
    import pyarrow.parquet

    with path.open("rb") as file:
        table = pyarrow.parquet.ParquetFile(file)
        if missing := [name for name in _REQUIRED if name not in table.schema_arrow.names]:
            raise InputError(f"{path}: not a track, as it has no column {missing[0]}")
        records = (record for batch in table.iter_batches(8192) for record in batch.to_pylist())
        yield from enumerate(([record.get(name) for name in NAMES] for record in records), 1)
