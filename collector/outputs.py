"""Where the collector's frames go: the writer's interface, and one table for all sources."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from eyestream.collector.camera_file import CameraFile, Rotation, goes_on
from eyestream.collector.order import Outage
from eyestream.collector.row_file import Occupied, is_locked
from eyestream.collector.source import Source
from eyestream.collector.track_file import Commit, Owner, TrackFile, read_checkpoint
from eyestream.shared.errors import UsageError
from eyestream.shared.messages import Job
from eyestream.shared.packing import digest
from eyestream.tracks.events import Event
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import Format


def _nothing() -> None:
    pass


class Output:
    """The writer's interface, in the order of its use. This one hands frames to a function."""

    in_order = True  # Files must come whole and in their order.

    def __init__(self, write: Callable[[Sequence[Frame]], None], find_events: bool = False) -> None:
        self._write, self.find_events = write, find_events

    def finished(self, job: Job) -> SourceRecord | None:
        """The job's record, if an earlier run has already written it here."""
        return None

    def open(self, job: Job) -> Source | SourceRecord:
        """The job's source, as far as it has been written; or its record, if that is all of it."""
        return Source(job, job.name, self.find_events)

    def path(self, name: str) -> Path | None:
        """The file that has the source of this name."""
        return None

    def went_on(self, job: Job) -> bool:
        """Whether the job's file has rows of an earlier run."""
        return False

    def use_settings(self, source: Source, job: Job) -> None:
        """A camera's next frames are analysed as `job` says."""

    def note_outage(self, source: Source, outage: Outage) -> None:
        pass

    def write(self, source: Source, frames: Sequence[Frame], events: Sequence[Event]) -> None:
        if frames:
            self._write(frames)

    def rotate_if_due(self, source: Source) -> None:
        pass

    def checkpoint(self, source: Source) -> Commit:
        """Mark the frames so far. The function returned makes them safe."""
        return _nothing

    def finish(self, source: Source) -> Commit:
        """The source has had its last frame. The function returned finishes its file."""
        return _nothing

    def release(self, source: Source, save: bool) -> None:
        """Leave the source for later, with a last checkpoint if `save`."""

    def abandon(self, source: Source, problem: str) -> None:
        """The job was cancelled, or failed before its end."""

    def complete(self) -> None:
        """Every job has ended."""

    def close(self) -> None:
        pass


class FileOutput(Output):
    """An output whose every source has a `TrackFile`."""

    def __init__(
        self, format: Format, overwrite: bool, rotation: Rotation, find_events: bool
    ) -> None:
        self.find_events = find_events
        self._format, self._overwrite, self._rotation = format, overwrite, rotation
        self._files: dict[str, TrackFile] = {}  # By job.
        self._conversions = ThreadPoolExecutor(1)

    def use_settings(self, source: Source, job: Job) -> None:
        self._camera_file(source).use_settings(job, job.identity)

    def note_outage(self, source: Source, outage: Outage) -> None:
        self._camera_file(source).note_outage(source, outage)

    def write(self, source: Source, frames: Sequence[Frame], events: Sequence[Event]) -> None:
        self._files[source.job.id].write(source, frames, events)

    def rotate_if_due(self, source: Source) -> None:
        self._camera_file(source).rotate_if_due()

    def checkpoint(self, source: Source) -> Commit:
        return self._files[source.job.id].checkpoint()

    def close(self) -> None:
        self._conversions.shutdown()

    def _new_file(self, path: Path, owner: Owner, job: Job, with_events: bool = False) -> TrackFile:
        if job.live:
            return CameraFile(
                path,
                self._format,
                owner,
                job,
                self._rotation,
                self._conversions.submit,
                with_events,
            )
        if is_locked(path):  # A camera's file has its final name while it grows.
            raise Occupied(f"{path} is being written by another eyestream")
        return TrackFile(path, self._format, owner, job, with_events)

    def _camera_file(self, source: Source) -> CameraFile:
        file = self._files[source.job.id]
        assert isinstance(file, CameraFile)
        return file


class Table(FileOutput):
    """One file for all of `track`'s sources."""

    def __init__(
        self,
        path: Path,
        format: Format,
        jobs: Sequence[Job],
        overwrite: bool,
        rotation: Rotation,
        find_events: bool = False,
    ) -> None:
        super().__init__(format, overwrite, rotation, find_events)
        self._identity = digest(*(job.identity for job in jobs))
        inputs = digest(
            *sorted(f"{job.name} {job.origin}" if job.live else job.identity for job in jobs)
        )
        cameras, saved = [job for job in jobs if job.live], read_checkpoint(path)
        if path.exists() and not (overwrite or goes_on(saved, inputs)):
            raise UsageError(f"{path} exists: give --overwrite to replace it")
        self._file = file = self._new_file(
            path, Owner(inputs, self._identity), (cameras or jobs)[0]
        )
        self._files = dict.fromkeys((job.id for job in jobs), file)
        if isinstance(file, CameraFile):
            file.go_on(file.lock(), [Source(job, job.name, find_events) for job in jobs], overwrite)
            file.skip_removed_rows()
        else:
            file.resume(file.lock())

    def finished(self, job: Job) -> SourceRecord | None:
        return self._file.done.get(job.name)

    def open(self, job: Job) -> Source:
        return self._file.sources.get(job.name) or self._file.add(
            Source(job, job.name, self.find_events)
        )

    def path(self, name: str) -> Path:
        return self._file.path

    def went_on(self, job: Job) -> bool:
        return self._file.went_on

    def use_settings(self, source: Source, job: Job) -> None:
        self._camera_file(source).use_settings(job, self._identity)

    def finish(self, source: Source) -> Commit:
        self._file.end_source(source)
        return _nothing

    def abandon(self, source: Source, problem: str) -> None:
        self._file.end_source(source)

    def complete(self) -> None:
        self._file.finish()

    def close(self) -> None:
        if not (self._file.live or self._file.has_rows):
            self._file.discard()
        self._file.close()
        super().close()
