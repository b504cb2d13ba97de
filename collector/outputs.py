"""Where the collector's frames go: to a function, one table, or a folder of files."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from eyestream.collector.order import Outage
from eyestream.collector.source import Source
from eyestream.collector.track_file import Occupied, Rotation, TrackFile
from eyestream.shared.durable import writing
from eyestream.shared.errors import EyestreamError, UsageError
from eyestream.shared.messages import Job
from eyestream.shared.names import alternatives, check_name
from eyestream.shared.packing import digest
from eyestream.tracks.metadata import SourceRecord, describe, read_metadata
from eyestream.tracks.rows import rows_of
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import Format

Commit = Callable[[], None]


class Output:
    """The writer's interface, in the order of its use. This one hands frames to a function."""

    in_order = True  # Files must come whole and in their order.
    went_on = False  # It holds rows of an earlier run.

    def __init__(self, write: Callable[[Sequence[Frame]], None]) -> None:
        self._write = write

    def finished(self, job: Job) -> SourceRecord | None:
        """The job's record, if an earlier run has already written it here."""
        return None

    def open(self, job: Job) -> tuple[str, Any] | SourceRecord:
        """The source's name here and its state at the last checkpoint, unless it is finished."""
        return job.name, None

    def write(self, source: Source, frames: Sequence[Frame]) -> None:
        self._write(frames)

    def note_outages(self, source: Source, outages: Sequence[Outage]) -> None:
        pass

    def checkpoint(self, source: Source) -> Commit:
        """Mark the frames so far. The function returned, which may be slow, makes them safe."""
        return lambda: None

    def finish(self, source: Source) -> None:
        """The source has had its last frame."""

    def release(self, source: Source) -> None:
        """Leave the source unfinished."""

    def complete(self) -> None:
        """Every job has ended."""

    def paths(self, names: Sequence[str]) -> list[Path]:
        """The finished files that hold these sources."""
        return []

    def close(self) -> None:
        pass


class _Files(Output):
    def __init__(self, rotation: Rotation) -> None:
        self._rotation = rotation
        self._files: dict[str, TrackFile] = {}  # By job.

    def write(self, source: Source, frames: Sequence[Frame]) -> None:
        self._files[source.job.id].write(row for frame in frames for row in rows_of(frame))

    def note_outages(self, source: Source, outages: Sequence[Outage]) -> None:
        for outage in outages:
            self._files[source.job.id].note_outage(source.name, outage)

    def _checkpoint(self, job: Job, state: Any, metadata: Callable[[], bytes]) -> Commit:
        if (file := self._files[job.id]).due(self._rotation):
            file.rotate(state, metadata())
        # Nothing resumes `track`'s cameras.
        return (lambda: None) if job.live and job.private else file.checkpoint(state)


class Folder(_Files):
    """One file for each source. The service numbers a name that is taken; `track` refuses it."""

    in_order = False

    def __init__(self, folder: Path, format: Format, overwrite: bool, rotation: Rotation) -> None:
        super().__init__(rotation)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise EyestreamError(f"cannot write {folder}: Permission denied")
        self._folder, self._format, self._overwrite = folder, format, overwrite

    def finished(self, job: Job) -> SourceRecord | None:
        return self._finished(job, self._file(job, job.name))

    def open(self, job: Job) -> tuple[str, Any] | SourceRecord:
        check_name(job.name)
        for name in alternatives(job.name):
            try:
                file = self._file(job, name)
                if record := self._finished(job, file):
                    return record
                with writing(file.path):
                    file.path.parent.mkdir(parents=True, exist_ok=True)
                file.open()
                self._files[job.id] = file
                self.went_on |= bool(file.state)
                return name, file.state
            except Occupied:
                if job.private:
                    raise
        raise AssertionError("the names never run out")

    def checkpoint(self, source: Source) -> Commit:
        return self._checkpoint(source.job, source.state(), lambda: self._describe(source))

    def finish(self, source: Source) -> None:
        file = self._files.pop(source.job.id)
        if source.order.next:
            file.finish(source.state(), self._describe(source))
        else:
            file.discard()

    def release(self, source: Source) -> None:
        self._files.pop(source.job.id).close()

    def paths(self, names: Sequence[str]) -> list[Path]:
        return [self._folder / f"{name}.{self._format}" for name in names]

    def _describe(self, source: Source) -> bytes:
        job = source.job
        return describe(job.identity, job.model, job.options, [source.record()])

    def _file(self, job: Job, name: str) -> TrackFile:
        [path] = self.paths([name])
        return TrackFile(path, self._format, job.identity, live=job.live, service=not job.private)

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
        self.went_on = True
        return SourceRecord(**metadata["sources"][0])


class Table(_Files):
    """One file for all of `track`'s sources."""

    def __init__(
        self, path: Path, format: Format, jobs: Sequence[Job], overwrite: bool, rotation: Rotation
    ) -> None:
        super().__init__(rotation)
        if path.exists() and not overwrite:
            raise UsageError(f"{path} exists: give --overwrite to replace it")
        self._first, self._identity = jobs[0], digest(*(job.identity for job in jobs))
        self._file = TrackFile(path, format, self._identity, live=any(job.live for job in jobs))
        self._file.open()
        self._files = {job.id: self._file for job in jobs}
        self._saved = self._file.state or {"done": {}, "open": {}}
        self.went_on = bool(self._file.state)
        self._records = {name: SourceRecord(**done) for name, done in self._saved["done"].items()}

    def finished(self, job: Job) -> SourceRecord | None:
        return self._records.get(job.name)

    def open(self, job: Job) -> tuple[str, Any] | SourceRecord:
        return job.name, self._saved["open"].get(job.name)

    def checkpoint(self, source: Source) -> Commit:
        self._records[source.name] = source.record()
        state = {"done": self._saved["done"], "open": {source.name: source.state()}}
        return self._checkpoint(source.job, state, self._describe)

    def finish(self, source: Source) -> None:
        self._records[source.name] = source.record()
        self._saved["done"][source.name] = asdict(source.record())

    def complete(self) -> None:
        if any(record.frames for record in self._records.values()):
            self._file.finish(None, self._describe())
        else:
            self._file.discard()

    def paths(self, names: Sequence[str]) -> list[Path]:
        return [self._file.path] if names else []

    def close(self) -> None:
        if self._file.empty and not self._records:
            self._file.discard()
        self._file.close()

    def _describe(self) -> bytes:
        first = self._first
        return describe(self._identity, first.model, first.options, list(self._records.values()))
