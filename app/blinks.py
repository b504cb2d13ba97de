"""Blinks: the spans in which a face shows a closed eye and no open one."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from eyestream.collector.track_file import writing
from eyestream.shared.errors import UsageError
from eyestream.shared.faces import Frame
from eyestream.shared.rows import Column
from eyestream.shared.tables import TextTable, format_of

COLUMNS = (
    *(Column("source", str), Column("face_id", int), Column("frame", int)),
    *(Column("start", float, 6), Column("duration", float, 6)),
)


class Blink(NamedTuple):
    source: str
    face_id: int
    frame: int
    start: float
    duration: float


class BlinkFinder:
    """Takes the frames of any number of sources, each source's in order."""

    def __init__(self) -> None:
        self._shut: dict[str, dict[int, Blink]] = {}
        self._times: dict[str, tuple[float, float]] = {}  # Of the last two frames.

    def add(self, frame: Frame) -> Iterator[Blink]:
        """Yields the blinks that this frame ends."""
        if frame.status in ("dropped", "error"):  # It says nothing of the eyes.
            return
        before = self._shut.get(frame.source, {})
        self._shut[frame.source] = shut = {}
        for face in frame.faces:
            states = (face.left.state, face.right.state)
            if "closed" in states and "open" not in states:
                started = Blink(frame.source, face.id, frame.frame, frame.time, 0.0)
                shut[face.id] = before.get(face.id, started)
        for face_id, blink in before.items():
            if face_id not in shut:
                yield blink._replace(duration=frame.time - blink.start)
        self._times[frame.source] = self._times.get(frame.source, (0, frame.time))[1], frame.time

    def finish(self) -> Iterator[Blink]:
        """Yields the blinks still going on, as lasting through their source's last frame."""
        for source, shut in self._shut.items():
            previous, last = self._times[source]
            for blink in shut.values():
                yield blink._replace(duration=2 * last - previous - blink.start)


class BlinkTable:
    """A table of blinks that gets its name only when the block ends well."""

    def __init__(self, path: Path, overwrite: bool) -> None:
        if path.suffix.lower() not in (".csv", ".jsonl"):
            raise UsageError(f"{path}: name the table of blinks .csv or .jsonl")
        if path.exists() and not overwrite:
            raise UsageError(f"{path} exists: give --overwrite to replace it")
        self._path, self._partial = path, path.with_name(path.name + ".partial")
        self._table, self._finder = TextTable(format_of(path), COLUMNS), BlinkFinder()
        with writing(path):
            self._file = self._partial.open("w", encoding="utf-8", newline="", buffering=1)
            self._file.write(self._table.header)

    def __enter__(self) -> "BlinkTable":
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with writing(self._path):
            with self._file:
                self._file.write(self._table.lines(self._finder.finish()))
            if error:
                self._partial.unlink()
            else:
                self._partial.replace(self._path)

    def add(self, frames: Iterable[Frame]) -> None:
        lines = self._table.lines(blink for frame in frames for blink in self._finder.add(frame))
        with writing(self._path):
            self._file.write(lines)
