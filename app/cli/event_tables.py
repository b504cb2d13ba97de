"""The tables that `track --events` and `--blinks` write: the events of the track, in its order."""

import logging
import time
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from eyestream.collector.outputs import Output
from eyestream.collector.row_file import RowFile
from eyestream.collector.set_aside import convert_set_aside, set_aside
from eyestream.collector.source import Source
from eyestream.shared.errors import UsageError, require_extra
from eyestream.shared.messages import Job
from eyestream.tracks.events import BLINK_COLUMNS, BLINK_KINDS, EVENT, Event, events
from eyestream.tracks.fields import Column
from eyestream.tracks.reading import read_frames
from eyestream.tracks.tables import FORMATS, Format, format_of

log = logging.getLogger(__name__)

# Events after a camera's checkpoint are found again. They lie within this much of a table's end.
REPEATED_BYTES = 1 << 20


class TablePaths(NamedTuple):
    blinks: Path | None = None
    events: Path | None = None

    def check(self, taken: Iterable[Path | None], may_exist: bool) -> None:
        """Refuse a table's name that is unfit, or one of those that are `taken`."""
        others = {path.resolve() for path in taken if path}
        for kind, path in self._asdict().items():
            if not path:
                continue
            if path.suffix.lower()[1:] not in FORMATS or (path.exists() and not path.is_file()):
                raise UsageError(f"{path}: name the table of {kind} .csv, .jsonl or .parquet")
            if path.resolve() in others:
                raise UsageError(f"{path} is another output: give the {kind} another name")
            if path.exists() and not may_exist:
                raise UsageError(f"{path} exists: give --overwrite to replace it")
            if format_of(path) == "parquet":
                require_extra("parquet", "pyarrow", "Parquet")
            others.add(path.resolve())


class _Table:
    """A cameras' table grows under its name, as their track does. Any other is named at the end."""

    def __init__(
        self, path: Path, columns: Sequence[Column], kinds: Sequence[str], live: bool
    ) -> None:
        self._file, self._kinds, self._live = (
            RowFile(path, format_of(path), columns, live),
            kinds,
            live,
        )
        self._row = EVENT.getter([column.name for column in columns])
        self._written: Counter[str] = Counter()
        self._file.lock()

    def begin(self, goes_on: bool) -> None:
        file = self._file
        if not self._live:
            return file.cut(0)
        self._set_aside([file.path] if file.path != file.working and file.path.exists() else [])
        if not goes_on:
            self._set_aside([file.working] if file.has_rows else [])
            file.lock()
            file.cut(0)
        file.cut_torn_line()
        end = file.read(max(0, file.size - REPEATED_BYTES))
        self._written = Counter(end.decode(errors="replace").splitlines())
        return file.append("")

    def write(self, found: Iterable[Event]) -> None:
        file, lines = self._file, []
        for event in found:
            if not event.ongoing and (not self._kinds or event.kind in self._kinds):
                if self._written[line := file.table.line(self._row(event))]:
                    self._written[line] -= 1
                else:
                    lines.append(line + "\n")
        if lines and self._live and not file.is_in_place(file.size):  # As after logrotate.
            file.lock()
        if lines:
            file.append("".join(lines))

    def finish(self) -> None:
        self._file.publish(None)

    def close(self) -> None:
        if not self._live:
            self._file.discard()
        self._file.close()

    def _set_aside(self, paths: list[Path]) -> None:
        for path, moved in zip(paths, set_aside(self._file.path, time.time(), paths), strict=True):
            log.warning("%s holds an earlier run's events; it is now %s", path, moved.name)
            if self._file.format == "parquet":
                convert_set_aside(self._file.path)


class EventTables:
    """Takes the events that the collector finds, and reads those of an earlier run's rows."""

    def __init__(
        self, output: Output, format: Format, jobs: Sequence[Job], one_table: bool
    ) -> None:
        self._output, self._format, self._one_table = output, format, one_table
        self._live = any(job.live for job in jobs)
        self._goes_on = any(output.went_on(job) for job in jobs if job.live)
        self._jobs = deque(job for job in jobs if not job.live)
        self._tables: list[_Table] = []
        self._cut_off: list[tuple[float, Sequence[Event]]] = []

    def open(self, paths: TablePaths) -> None:
        for path, columns, kinds in (
            (paths.blinks, BLINK_COLUMNS, BLINK_KINDS),
            (paths.events, EVENT.columns, ()),
        ):
            if path:
                self._tables.append(_Table(path, columns, kinds, self._live))
                self._tables[-1].begin(self._goes_on)

    def add(self, source: Source, found: Sequence[Event]) -> None:
        if not source.job.live:
            self._read_tracks_before(source.job)
            if self._is_read(source.job):
                return
        if source.ended and self._one_table:
            # A reader of one table learns that a source has ended only at the table's end.
            self._cut_off.append((source.appeared, found))
        else:
            self._write(found)

    def finish(self) -> None:
        """Call it once the tracks have their names."""
        self._read_tracks_before(None)
        for _, found in sorted(self._cut_off, key=lambda each: each[0]):
            self._write(found)
        for table in self._tables:
            table.finish()

    def close(self) -> None:
        for table in self._tables:
            table.close()

    def _is_read(self, job: Job) -> bool:
        """Whether the job's events are taken from its finished track, as no chain saw all of it."""
        return self._output.went_on(job) and not (self._live and self._one_table)

    def _read_tracks_before(self, until: Job | None) -> None:
        paths: dict[Path | None, None] = {}
        while self._jobs and not (until and (self._one_table or self._jobs[0].id == until.id)):
            if self._is_read(job := self._jobs.popleft()):
                paths[self._output.path(job.name)] = None
        for path in paths:
            found = events(read_frames(path, self._format)) if path and path.exists() else iter(())
            while some := list(islice(found, 1000)):
                self._write(some)

    def _write(self, found: Sequence[Event]) -> None:
        for table in self._tables:
            table.write(found)
