"""A track that survives its writer: its rows, its events, and a checkpoint of its sources."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from itertools import count
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple

from eyestream.collector.row_file import Mark, RowFile
from eyestream.collector.set_aside import convert_set_aside, set_aside
from eyestream.collector.source import Source
from eyestream.shared.durable import replace_file, writing
from eyestream.shared.errors import EyestreamError, InputError
from eyestream.shared.messages import Job
from eyestream.shared.packing import digest, pack, unpacking
from eyestream.tracks.events import EVENT, Event
from eyestream.tracks.metadata import SourceRecord, describe
from eyestream.tracks.rows import NAMES, rows_of
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import Format

Commit = Callable[[], None]  # The slow part of a step, which any thread may do.
event_row = EVENT.getter([column.name for column in EVENT.columns])
# Rows with other columns cannot go into the same file.
COLUMNS_DIGEST = digest(NAMES, [column.name for column in EVENT.columns])


class Disturbed(EyestreamError):
    """Someone else moved or changed an unfinished track."""


class Owner(NamedTuple):
    """Whose rows a file holds."""

    inputs: str  # Names its inputs.
    identity: str  # Names them with their settings.
    job: str = ""  # The service's job, whose next collector may take the file from a frozen one.


def checkpoint_path(track: Path) -> Path:
    return track.with_name(f".{track.name}.checkpoint")


def events_path(track: Path) -> Path:
    return track.with_stem(f"{track.stem}.events")


def read_checkpoint(track: Path) -> dict[str, Any]:
    """Empty if there is none, or another release wrote it."""
    with (
        writing(track),
        suppress(FileNotFoundError, NotADirectoryError, InputError),
        unpacking("checkpoint", checkpoint_path(track).read_bytes()) as saved,
    ):
        return {**saved, "owner": Owner(**saved["owner"])}
    return {}


class TrackFile:
    """The track of recorded videos, whose rows can be made again. It has its name once finished."""

    live = False

    def __init__(
        self, path: Path, format: Format, owner: Owner, job: Job, with_events: bool = False
    ) -> None:
        self.path, self.owner = path, owner
        self._job = job  # Has the settings that the rows are made with.
        self.sources: dict[str, Source] = {}  # Unfinished ones, by name.
        self.done: dict[str, SourceRecord] = {}
        self.went_on = False
        self._rows = RowFile(path, format, in_place=self.live)
        self._events = (
            RowFile(events_path(path), format, EVENT.columns, self.live) if with_events else None
        )
        self._files = [file for file in (self._rows, self._events) if file]
        self._states: dict[str, Any] = {}  # Of sources that have not been added yet.
        self._numbers, self._committed, self._committing = count(), -1, Lock()

    @property
    def has_rows(self) -> bool:
        return self._rows.has_rows

    def lock(self) -> dict[str, Any]:
        """Returns the checkpoint. Raises Occupied if another job is writing here."""
        owner = read_checkpoint(self.path).get("owner")
        try:
            for file in self._files:
                file.lock(take_over=bool(owner and owner.job and owner.job == self.owner.job))
        except BaseException:
            self.close()
            raise
        return read_checkpoint(self.path)

    def resume(self, saved: dict[str, Any]) -> None:
        """Cut the file back to its checkpoint, or to nothing if that is not of this work."""
        if saved.get("live") and self._rows.size:  # A camera's rows that were not yet Parquet.
            set_aside(self.path, saved["began"], [self._rows.working])
            convert_set_aside(self.path)
            self._rows.lock()
        marks = [Mark(*mark) for mark in saved.get("marks", ())][: len(self._files)]
        self.went_on = (
            saved.get("columns") == COLUMNS_DIGEST
            and saved["owner"].identity == self.owner.identity
            and len(marks) == len(self._files)
            and all(map(RowFile.matches, self._files, marks))
        )
        for index, file in enumerate(self._files):
            file.cut(marks[index].offset if self.went_on else 0)
        if self.went_on:
            self._take_states(saved)

    def add(self, source: Source) -> Source:
        """The source is given the state that it had at the checkpoint."""
        source.restore(self._states.pop(source.name, {}))
        self.sources[source.name] = source
        return source

    def write(self, source: Source, frames: Sequence[Frame], events: Sequence[Event]) -> None:
        self._rows.write(row for frame in frames for row in rows_of(frame))
        if self._events and events:
            self._events.write(event_row(event) for event in events if not event.ongoing)

    def checkpoint(self, synced: bool = True) -> Commit:
        """Mark the rows so far. The function returned puts them and the states on the disk."""
        self._check_undisturbed()
        record, number = pack(self._snapshot()), next(self._numbers)

        def commit() -> None:
            with self._committing:
                # A later checkpoint may have overtaken this one, or another collector taken over.
                if number > self._committed and self._rows.is_in_place():
                    for file in self._files if synced else ():
                        file.sync()
                    replace_file(checkpoint_path(self.path), record, synced=synced)
                    self._committed = number

        return commit

    def leave(self) -> None:
        """Close the file, with a last checkpoint unless another collector has it now."""
        try:
            if all(file.is_in_place(file.size) for file in self._files):
                self.checkpoint()()
        finally:
            self.close()

    def end_source(self, source: Source) -> None:
        self.done[source.name] = self.sources.pop(source.name).record()

    def finish(self) -> None:
        """Give the file its final name, or delete it if it has no rows."""
        self._check_undisturbed()
        if self._rows.has_rows:
            for file in reversed(
                self._files
            ):  # The track comes last, as the sign that all is done.
                file.publish(self.metadata() if file is self._rows else None)
        self.discard()

    def discard(self) -> None:
        self._end_checkpoints()
        with writing(self.path):
            checkpoint_path(self.path).unlink(missing_ok=True)
        for file in self._files:
            file.discard()

    def abandon(self) -> None:
        """Keep the rows and whose they are, but no state: it describes the heads last seen."""
        self._end_checkpoints()
        if self._rows.is_in_place() and self._rows.has_rows:
            owner = Owner(self.owner.inputs, identity="")
            replace_file(checkpoint_path(self.path), pack({"owner": owner._asdict()}))
        elif self._rows.is_in_place():
            self.discard()
        self.close()

    def close(self) -> None:
        self._end_checkpoints()
        for file in self._files:
            file.close()

    def metadata(self) -> bytes:
        records = [*self.done.values(), *(source.record() for source in self.sources.values())]
        return describe(self.owner.identity, self._job.model, self._job.options, records)

    def _take_states(self, saved: dict[str, Any]) -> None:
        self._states = dict(saved["states"])
        self.done = {name: SourceRecord.from_fields(done) for name, done in saved["done"].items()}

    def _snapshot(self) -> dict[str, Any]:
        states = {name: source.state() for name, source in self.sources.items()}
        return {
            "owner": self.owner._asdict(),
            "columns": COLUMNS_DIGEST,
            "marks": [file.mark() for file in self._files],
            "states": self._states | states,
            "done": {name: asdict(record) for name, record in self.done.items()},
        }

    def _end_checkpoints(self) -> None:
        with self._committing:
            self._committed = next(self._numbers)

    def _check_undisturbed(self) -> None:
        for file in self._files:
            if not file.is_in_place(file.size):
                raise Disturbed(f"{file.working} was moved or changed while it was being written")
