"""Where the collector's frames go: a folder of files, one table, or a function."""

import os
from collections.abc import Callable, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any

from eyestream.collector.order import Outage
from eyestream.collector.track_file import Occupied, Rotation, TrackFile
from eyestream.shared.durable import writing
from eyestream.shared.errors import EyestreamError, UsageError
from eyestream.shared.messages import Job, digest
from eyestream.shared.names import alternatives, check_name
from eyestream.tracks.metadata import SourceRecord, describe, read_metadata
from eyestream.tracks.rows import rows_of
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import Format

Commit = Callable[[], None]


class Sink:
    """Takes one job's frames. This one hands them to a function and keeps nothing."""

    def __init__(self, name: str, write: Callable[[Sequence[Frame]], None]) -> None:
        self.name, self.write = name, write
        self.state: Any = None  # What the last checkpoint of this job was given.

    def note_outage(self, outage: Outage) -> None:
        pass

    def checkpoint(self, state: Any, summary: SourceRecord) -> Commit:
        """Mark the frames so far. The function returned, which may be slow, makes them safe."""
        return lambda: None

    def finish(self, state: Any, summary: SourceRecord) -> None:
        pass

    def close(self) -> None:
        pass


class Destination:
    """Hands every job's frames to one function."""

    one_at_a_time = True  # Files must come whole and in their order.

    def __init__(self, write: Callable[[Sequence[Frame]], None]) -> None:
        self._write = write

    def finished(self, job: Job) -> SourceRecord | None:
        """The job's summary, if an earlier run has already written it here."""
        return None

    def open(self, job: Job) -> Sink | SourceRecord:
        return Sink(job.name, self._write)

    def finish(self) -> None:
        """Every job has ended."""

    def paths(self, names: Sequence[str]) -> list[Path]:
        """The finished files that hold these sources."""
        return []

    def close(self) -> None:
        pass


class _FileSink(Sink):
    def __init__(self, job: Job, name: str, file: TrackFile, rotation: Rotation) -> None:
        super().__init__(name, lambda frames: file.write(r for f in frames for r in rows_of(f)))
        self.state = file.state
        self._job, self._file, self._rotation = job, file, rotation

    def note_outage(self, outage: Outage) -> None:
        self._file.note_outage(self.name, outage)

    def checkpoint(self, state: Any, summary: SourceRecord) -> Commit:
        if self._file.due(self._rotation):
            self._file.rotate(state, self._describe(summary))
        # Nothing resumes `track`'s cameras.
        return (
            (lambda: None) if self._job.live and self._job.private else self._file.checkpoint(state)
        )

    def finish(self, state: Any, summary: SourceRecord) -> None:
        if summary.frames:
            self._file.finish(state, self._describe(summary))
        else:
            self._file.discard()

    def close(self) -> None:
        self._file.close()

    def _describe(self, summary: SourceRecord) -> bytes:
        return describe(self._job.identity, self._job.model, self._job.options, [summary])


class Folder(Destination):
    """One file for each source. The service numbers a name that is taken; `track` refuses it."""

    one_at_a_time = False

    def __init__(self, folder: Path, format: Format, overwrite: bool, rotation: Rotation) -> None:
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise EyestreamError(f"cannot write {folder}: Permission denied")
        self._folder, self._format = folder, format
        self._overwrite, self._rotation = overwrite, rotation

    def paths(self, names: Sequence[str]) -> list[Path]:
        return [self._folder / f"{name}.{self._format}" for name in names]

    def finished(self, job: Job) -> SourceRecord | None:
        return self._finished(job, self._file(job, job.name))

    def open(self, job: Job) -> Sink | SourceRecord:
        check_name(job.name)
        for name in alternatives(job.name):
            try:
                file = self._file(job, name)
                if summary := self._finished(job, file):
                    return summary
                with writing(file.path):
                    file.path.parent.mkdir(parents=True, exist_ok=True)
                file.open()
                return _FileSink(job, name, file, self._rotation)
            except Occupied:
                if job.private:
                    raise
        raise AssertionError("the names never run out")

    def _file(self, job: Job, name: str) -> TrackFile:
        service = not job.private
        [path] = self.paths([name])
        return TrackFile(path, self._format, job.identity, live=job.live, service=service)

    def _finished(self, job: Job, file: TrackFile) -> SourceRecord | None:
        ours = job.live and file.owner == job.identity
        if self._overwrite or ours or not file.path.exists():
            return None
        metadata = read_metadata(file.path, self._format)
        if job.live or metadata.get("identity") != job.identity:
            raise Occupied(
                f"{file.path} exists, from another video or other settings: "
                "give --overwrite to replace it"
            )
        file.forget_checkpoint()
        return SourceRecord(**metadata["sources"][0])


class Table(Destination):
    """One file for all of `track`'s sources."""

    def __init__(
        self, path: Path, format: Format, jobs: Sequence[Job], overwrite: bool, rotation: Rotation
    ) -> None:
        if path.exists() and not overwrite:
            raise UsageError(f"{path} exists: give --overwrite to replace it")
        identity = digest(*(job.identity for job in jobs))
        self._file = TrackFile(path, format, identity, live=any(job.live for job in jobs))
        self._file.open()
        self._jobs, self._identity, self._rotation = jobs, identity, rotation
        self._current: tuple[str | None, Any]
        done, self._current = self._file.state or ((), (None, None))
        self._summaries = {job: SourceRecord(*fields) for job, fields in done}
        self._done = list(done)

    def finished(self, job: Job) -> SourceRecord | None:
        return self._summaries.get(job.identity) if job.identity != self._current[0] else None

    def open(self, job: Job) -> Sink | SourceRecord:
        sink = _TableSink(job, self)
        sink.state = self._current[1] if self._current[0] == job.identity else None
        return sink

    def finish(self) -> None:
        if any(summary.frames for summary in self._summaries.values()):
            self._file.finish(None, self._describe())
        else:
            self._file.discard()

    def paths(self, names: Sequence[str]) -> list[Path]:
        return [self._file.path] if names else []

    def close(self) -> None:
        if self._file.empty and not self._summaries:
            self._file.discard()
        self._file.close()

    def _describe(self) -> bytes:
        first = self._jobs[0]
        return describe(self._identity, first.model, first.options, list(self._summaries.values()))


class _TableSink(_FileSink):
    def __init__(self, job: Job, table: Table) -> None:
        super().__init__(job, job.name, table._file, table._rotation)
        self._table = table

    def checkpoint(self, state: Any, summary: SourceRecord) -> Commit:
        self._table._summaries[self._job.identity] = summary
        return super().checkpoint((self._table._done, (self._job.identity, state)), summary)

    def finish(self, state: Any, summary: SourceRecord) -> None:
        self._table._summaries[self._job.identity] = summary
        self._table._done.append((self._job.identity, astuple(summary)))

    def close(self) -> None:
        pass

    def _describe(self, summary: SourceRecord) -> bytes:
        return self._table._describe()
