"""A folder with one track for each source, in sub-folders as the sources' names have them."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from eyestream.collector.camera_file import CameraFile, Rotation, goes_on
from eyestream.collector.outputs import FileOutput
from eyestream.collector.row_file import Occupied
from eyestream.collector.source import Source
from eyestream.collector.track_file import Commit, Owner, events_path, read_checkpoint
from eyestream.shared.durable import replace_file, writing
from eyestream.shared.errors import EyestreamError
from eyestream.shared.messages import Job
from eyestream.shared.names import alternatives, check_name
from eyestream.tracks.metadata import SourceRecord, describe, failure_path, read_metadata
from eyestream.tracks.tables import FORMATS, Format

# The inputs of one of the service's cameras, whatever its URL is.
LISTED = "listed camera"

T = TypeVar("T")


class Folder(FileOutput):
    """A name never passes from one input to another: the service numbers it, and `track` refuses.

    With `event_files`, each track has its events beside it.
    """

    in_order = False

    def __init__(
        self,
        folder: Path,
        format: Format,
        overwrite: bool,
        rotation: Rotation,
        *,
        find_events: bool = False,
        event_files: bool = False,
    ) -> None:
        super().__init__(format, overwrite, rotation, find_events or event_files)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        if not os.access(folder, os.W_OK):
            raise EyestreamError(f"cannot write {folder}: Permission denied")
        self.folder, self._event_files = folder, event_files
        self._went_on: set[str] = set()
        self._batch_mark: Path | None = None

    def begin_batch(self, identity: str) -> None:
        """Note when `--overwrite` began, so that the same command keeps what it finishes."""
        if self._overwrite:
            self._batch_mark = self.folder / f".overwriting-{identity}"
            with writing(self.folder):
                if not self._batch_mark.exists():
                    self._batch_mark.touch()

    def finished(self, job: Job) -> SourceRecord | None:
        return self._at_free_name(job, lambda name: self._finished(job, name))

    def open(self, job: Job) -> Source | SourceRecord:
        return self._at_free_name(
            job, lambda name: self._finished(job, name) or self._open(job, name)
        )

    def path(self, name: str) -> Path:
        return self.folder / f"{name}.{self._format}"

    def went_on(self, job: Job) -> bool:
        if not job.live:
            return job.id in self._went_on
        return goes_on(read_checkpoint(self.path(job.name)), _inputs(job), afresh=self._overwrite)

    def is_intact(self, source: Source) -> bool:
        """Whether a camera's file has every row that was written to it."""
        return self._camera_file(source).intact

    def skip_removed_rows(self, source: Source) -> None:
        self._camera_file(source).skip_removed_rows()

    def finish(self, source: Source) -> Commit:
        file, record = self._files.pop(source.job.id), source.record()

        def finish() -> None:
            try:
                file.finish()
            finally:
                file.close()
            self.note_outcome(source.job, record)

        return finish

    def release(self, source: Source, save: bool) -> None:
        if file := self._files.pop(source.job.id, None):
            (file.leave if save else file.close)()

    def abandon(self, source: Source, problem: str) -> None:
        self._files.pop(source.job.id).abandon()
        self.note_outcome(source.job, SourceRecord(source.name, problem, input=source.job.origin))

    def tidy_after(self, job: Job, problem: str) -> None:
        """Do for a job that ended while no collector had it what `abandon` would have done."""

        def tidy(name: str) -> None:
            if self._finished(job, name):
                return
            if read_checkpoint(path := self.path(name)):
                with suppress(Occupied):  # Its collector has it still, and will see to it.
                    file = self._new_file(path, Owner(job.origin, job.identity), job)
                    file.lock()
                    file.abandon()
            self.note_outcome(job, SourceRecord(name, problem, input=job.origin))

        self._at_free_name(job, tidy)

    def note_outcome(self, job: Job, record: SourceRecord) -> None:
        """A source without a track leaves its metadata, for `failed_sources`."""
        path = self.path(record.name)
        with writing(path):
            if record.frames or path.exists():
                failure_path(path).unlink(missing_ok=True)
            else:
                path.parent.mkdir(parents=True, exist_ok=True)
                metadata = describe(job.identity, job.model, job.options, [record])
                replace_file(failure_path(path), metadata, synced=False)

    def complete(self) -> None:
        if self._batch_mark:
            self._batch_mark.unlink(missing_ok=True)

    def _at_free_name(self, job: Job, use: Callable[[str], T]) -> T:
        """Call `use` with the first name for which it does not raise Occupied."""
        check_name(job.name)
        for name in alternatives(job.name):
            try:
                if job.private or not name.endswith(".events"):  # Such are the tables of events.
                    return use(name)
            except Occupied:
                if job.private:
                    raise
        raise AssertionError("the names never run out")

    def _finished(self, job: Job, name: str) -> SourceRecord | None:
        """Raises Occupied unless the name is free for the job."""
        path = self.path(name)
        for other in (path.with_suffix(f".{format}") for format in FORMATS):
            if (inputs := _inputs_of(other)) not in (None, "", job.origin, _inputs(job)):
                raise Occupied(f"{other} is the track of {inputs}: give another folder or --name")
        saved = read_checkpoint(path)
        if job.live and (saved.get("live") or not job.private):
            return None
        if not job.private and saved and saved["owner"].identity not in ("", job.identity):
            raise Occupied(f"{path} belongs to another job")
        if not (path.exists() and path.stat().st_size):
            return None
        metadata = read_metadata(path, self._format)
        if metadata.get("identity") != job.identity or job.live:
            if self._overwrite:
                return None
            raise Occupied(
                f"{path} exists, from other settings or an earlier input: "
                "give --overwrite to replace it"
            )
        record = SourceRecord.from_fields(metadata["sources"][0])
        if record.problem and not job.private:  # Submitting it again asks for another try.
            return None
        if self._batch_mark and path.stat().st_mtime_ns < self._batch_mark.stat().st_mtime_ns:
            return None
        if self._event_files and not events_path(path).exists():
            return None
        if job.private:
            self._went_on.add(job.id)
        return record

    def _open(self, job: Job, name: str) -> Source | SourceRecord:
        path = self.path(name)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
        owner = Owner(_inputs(job), job.identity, job="" if job.private else job.id)
        file = self._new_file(path, owner, job, self._event_files)
        # The service tells of every camera's events as they happen.
        source = Source(job, name, self.find_events or (job.live and not job.private))
        saved = file.lock()
        try:
            if record := self._finished(job, name):  # Another collector may have been quicker.
                file.discard()
                return record
            if isinstance(file, CameraFile):
                file.go_on(saved, [source], afresh=self._overwrite and job.private)
                if job.private:  # The service first looks for them in Redis.
                    file.skip_removed_rows()
            else:
                file.resume(saved)
                file.add(source)
            if not file.went_on:  # This reserves the name.
                file.checkpoint(synced=False)()
        except BaseException:
            file.close()
            raise
        self._files[job.id] = file
        if file.went_on and job.private:
            self._went_on.add(job.id)
        return source


def _inputs(job: Job) -> str:
    return LISTED if job.listed else job.origin


def _inputs_of(track: Path) -> str | None:
    """Whose the track is: None if there is none, and "" if it does not say."""
    saved, unfinished = read_checkpoint(track), track.with_name(track.name + ".partial").exists()
    # A camera's checkpoint also stands for its files that have been set aside.
    if saved and (saved.get("live") or unfinished):
        return str(saved["owner"].inputs)
    if not track.exists():
        return None
    with suppress(LookupError, TypeError, ImportError):
        [source] = read_metadata(track, track.suffix[1:])["sources"][:1]  # type: ignore[arg-type]
        return str(source["input"])
    return ""
