"""The track of cameras. Their rows cannot be made again, so none is ever deleted.

The file grows under its final name. Rows after its checkpoint are kept, and a file that is not as
it was left is set aside under the time that it began.
"""

import json
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eyestream.collector.order import Outage
from eyestream.collector.positions import Positions
from eyestream.collector.row_file import Mark, RowFile
from eyestream.collector.set_aside import convert_set_aside, set_aside
from eyestream.collector.source import Source
from eyestream.collector.track_file import COLUMNS_DIGEST, Commit, Owner, TrackFile
from eyestream.shared.durable import replace_file, writing
from eyestream.shared.messages import Job
from eyestream.tracks.events import Event
from eyestream.tracks.metadata import metadata_path
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import Format

log = logging.getLogger(__name__)

# How much of a changed file's end is searched for rows that came after its checkpoint.
DOUBTFUL_TAIL_BYTES = 1 << 20


@dataclass(frozen=True, slots=True)
class Rotation:
    """When a live file is set aside and a new one begun."""

    seconds: float | None = None
    bytes: int | None = None


def goes_on(saved: dict[str, Any], inputs: str, afresh: bool = False) -> bool:
    """Whether cameras go on from this checkpoint. Only a finished track can be begun `afresh`."""
    ours = saved.get("live", False) and saved["owner"].inputs == inputs
    return bool(ours and not (afresh and saved["finished"]))


class CameraFile(TrackFile):
    """`in_background` is given the conversions to Parquet, which may take minutes."""

    live = True

    def __init__(
        self,
        path: Path,
        format: Format,
        owner: Owner,
        job: Job,
        rotation: Rotation,
        in_background: Callable[[Commit], object],
        with_events: bool = False,
    ) -> None:
        super().__init__(path, format, owner, job, with_events)
        self.intact = False  # It was found as its last writer left it.
        self._rotation, self._in_background = rotation, in_background
        self._began, self._positions = time.time(), Positions(path, ())
        self._begun = False  # Until a frame comes, what an earlier run left stays where it is.
        self._described = self._finished = False
        self._events_end: Mark | None = None  # Before the events that the source's end cut off.

    def go_on(self, saved: dict[str, Any], sources: Sequence[Source], afresh: bool) -> None:
        """Add the sources, each with its state as of the last row that the file has of it."""
        self.went_on = goes_on(saved, self.owner.inputs, afresh)
        self._began = saved.get("began", self._began)
        self._positions = Positions(self.path, (source.name for source in sources))
        self._convert()
        if self.went_on:
            self._take_states(saved)
        for source in sources:
            if source.name not in self.done:
                self.add(source)
        if self.went_on:
            self._job = next(source.job for source in self.sources.values() if source.job.live)
            self.owner = self.owner._replace(identity=saved["owner"].identity)
            self._recover([Mark(*mark) for mark in saved["marks"]], saved["columns"])

    def skip_removed_rows(self) -> None:
        """Go on after the last rows that were written, if the file no longer has them."""
        for source in self.sources.values() if self.went_on and not self.intact else ():
            if position := self._positions.read(source.name):
                source.skip_to(position)

    def use_settings(self, job: Job, identity: str) -> None:
        """The next rows are made with this job's settings. If they are new, so is the file."""
        self._begin()
        if identity != self.owner.identity:
            self.rotate()
            self._job, self.owner = job, self.owner._replace(identity=identity)

    def write(self, source: Source, frames: Sequence[Frame], events: Sequence[Event]) -> None:
        if frames:
            self._begin()
        if frames or (events and self._events):
            undisturbed = self._repair()
            if source.ended and self._events:
                self._events_end = self._events.mark()
            super().write(source, frames, events)
            if source.job.live:
                self._positions.write(source.name, source.position())
            if not undisturbed:
                self.checkpoint()()

    def note_outage(self, source: Source, outage: Outage) -> None:
        path = self.path.with_name(self.path.name + ".outages.jsonl")
        line = (json.dumps({"source": source.name, **outage._asdict()}) + "\n").encode()
        with writing(path), path.open("a+b") as file:
            # A crash before the next checkpoint has this written again.
            file.seek(max(0, file.tell() - len(line)))
            if file.read() != line:
                file.write(line)

    def rotate_if_due(self) -> None:
        old = self._rotation.seconds and time.time() - self._began >= self._rotation.seconds
        if old or (self._rotation.bytes and self._rows.size >= self._rotation.bytes):
            self.rotate()

    def rotate(self) -> None:
        """Finish the rows so far under a name with the time that they began, and begin again."""
        if self._rows.has_rows and not self._foreign:
            self._described = False
            self.checkpoint()()
            self._set_aside(self._files)
            self.checkpoint()()

    def checkpoint(self, synced: bool = True) -> Commit:
        if self._foreign:
            return lambda: None
        commit = super().checkpoint(synced)
        if self._described or not self._rows.has_rows:
            return commit
        self._described = True
        replace_file(metadata_path(self._rows.working), self.metadata())
        return commit

    def leave(self) -> None:
        self._described = False
        super().leave()

    def end_source(self, source: Source) -> None:
        if not source.job.live:
            super().end_source(source)

    def finish(self) -> None:
        """The checkpoint stays, so that the same cameras can go on."""
        if not (self._begun or self.went_on):
            return self.close() if self._foreign else self.discard()
        self._described, self._finished = False, True
        self.checkpoint()()
        self._positions.delete()
        if self._rows.format == "parquet" and self._rows.has_rows:
            if self.owner.job:  # The service's Parquet files all have their time in their name.
                self._set_aside(self._files)
            else:
                self._begin()
                self._rows.publish(self.metadata())
        return self.close()

    def abandon(self) -> None:
        self.finish()

    def close(self) -> None:
        self._positions.close()
        for file in self._files:
            if not file.size:
                file.discard()
        super().close()

    @property
    def _foreign(self) -> bool:
        """Whether the name still has rows that this track does not go on from."""
        earlier = any(file.size for file in self._files) or self._finished_files()
        return not (self._begun or self.went_on) and bool(earlier)

    def _finished_files(self) -> list[Path]:
        return [
            file.path for file in self._files if file.path != file.working and file.path.exists()
        ]

    def _recover(self, marks: list[Mark], columns: str) -> None:
        rows, events = self._rows, self._events
        matches = rows.matches(marks[0])
        self.intact = matches and marks[0].offset > 0  # Any file matches an empty one's mark.
        start = min(marks[0].offset, rows.size) - (0 if matches else DOUBTFUL_TAIL_BYTES)
        for frame in rows.frames_from(max(0, start)):
            if frame.source in self.sources:
                self.sources[frame.source].replay(frame)
        if matches:
            rows.cut_torn_line()
        elif rows.size:
            self._set_aside([rows], "is not as it was left")
        if events and len(marks) > 1 and events.matches(marks[1]):
            events.cut(marks[1].offset)  # The replay has found the later ones again.
        elif events and events.size:
            self._set_aside([events], "is not as it was left")
        if columns != COLUMNS_DIGEST:
            self._set_aside(self._files, "has another release's columns")

    def _begin(self) -> None:
        if self._begun:
            return
        why = "holds an earlier run's rows"
        if finished := self._finished_files():
            log.warning(
                "%s %s; it is now %s",
                finished[0],
                why,
                set_aside(self.path, self._began, finished)[0].name,
            )
        if not self.went_on:
            self._positions.delete()
            self._set_aside(self._files, why)
        self._begun = True
        if not self._rows.size:
            self._began = time.time()

    def _snapshot(self) -> dict[str, Any]:
        fields: dict[str, Any] = super()._snapshot() | {
            "live": True,
            "began": self._began,
            "finished": self._finished,
        }
        if self._events_end and self._rows.format != "parquet":
            fields["marks"][1] = self._events_end
        return fields

    def _check_undisturbed(self) -> None:
        self._repair()

    def _repair(self) -> bool:
        """Go on in a new file if one was deleted, moved, emptied or edited. True if none was."""
        disturbed = [file for file in self._files if not file.is_in_place(file.size)]
        for file in disturbed:
            with writing(self.path):
                self.path.parent.mkdir(parents=True, exist_ok=True)
            file.lock()
            self._positions.close()
            if not file.size:
                log.warning("%s was moved, deleted or emptied; beginning it again", file.working)
            self._set_aside([file], "was changed by another program")
        return not disturbed

    def _set_aside(self, files: Sequence[RowFile], why: str = "") -> None:
        with self._committing:
            used = [file for file in files if file.size]
            moved = set_aside(self.path, self._began, [file.working for file in used])
            for file in used:
                file.lock()
            if self._rows in files:
                self._began, self._described = time.time(), False
        if why and moved:
            log.warning("%s %s; it is now %s", used[0].working, why, moved[0].name)
        self._convert()

    def _convert(self) -> None:
        if self._rows.format == "parquet":
            self._in_background(lambda: convert_set_aside(self.path))
