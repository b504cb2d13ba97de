"""One output file that survives its writer: rows, a checkpoint, and an atomic finish."""

import fcntl
import json
import os
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from eyestream.collector.order import Outage
from eyestream.shared.durable import replace_file, sync, writing
from eyestream.shared.errors import InputError
from eyestream.shared.packing import pack, unpacking
from eyestream.tracks.metadata import metadata_path
from eyestream.tracks.rows import Row
from eyestream.tracks.tables import Format, TextTable


class Occupied(InputError):
    """Another job's output is at this path."""


@dataclass(frozen=True, slots=True)
class Rotation:
    """When a live file is set aside and a new one begun."""

    seconds: float | None = None
    bytes: int | None = None


class TrackFile:
    """Rows go to NAME.partial, which becomes NAME when finished. A live file is NAME throughout.

    A `service` file never displaces another job's unfinished one, and may be taken over from a
    collector that has lost its lease.
    """

    def __init__(
        self, path: Path, format: Format, identity: str, *, live: bool, service: bool = False
    ) -> None:
        self.path, self._format, self._identity, self._service = path, format, identity, service
        self._table = TextTable(format)
        in_place = live and format != "parquet"
        self._rows = path if in_place else path.with_name(path.name + ".partial")
        self._checkpoint = path.with_name(f".{path.name}.checkpoint")
        self._began = time.time()
        self._file: BinaryIO
        self.state: Any = None  # From the checkpoint, when this goes on from one.
        self._offset = 0
        self._live = live
        with writing(path):
            self.owner = self._read_checkpoint()

    def open(self) -> None:
        """Lock the file, and cut it back to its checkpoint."""
        with writing(self.path):
            if self._service and self.owner not in (None, self._identity):
                raise Occupied(f"{self.path} belongs to another job")
            self._lock()
            self.owner = self._read_checkpoint()
            if self.owner != self._identity or self._offset > self._rows.stat().st_size:
                # A camera's count goes on even if its file has been moved away.
                keep = self._live and self.owner == self._identity
                self.state, self._offset = self.state if keep else None, 0
            self._begin_at(self._offset)
            if self._service:
                self.checkpoint(self.state)()

    def write(self, rows: Iterable[Row]) -> None:
        self._append(self._table.lines(rows))

    def note_outage(self, source: str, outage: Outage) -> None:
        path = self.path.with_name(self.path.name + ".outages.jsonl")
        line = json.dumps({"source": source, **outage._asdict()}) + "\n"
        with writing(path), path.open("a+b") as file:
            # Rows after the last checkpoint are written again after a crash, and so is this.
            file.seek(max(0, file.tell() - 2 * len(line)))
            if not file.read().endswith(line.encode()):
                file.write(line.encode())

    def checkpoint(self, state: Any) -> Callable[[], None]:
        """Mark the rows so far. The function returned puts them and `state` on the disk."""
        record = pack(
            {
                "identity": self._identity,
                "offset": self._offset,
                "began": self._began,
                "state": state,
            }
        )

        def commit() -> None:
            with writing(self.path):
                os.fsync(self._file.fileno())
                replace_file(self._checkpoint, record)
                sync(self.path.parent)

        return commit

    @property
    def empty(self) -> bool:
        return self._offset <= len(self._table.header)

    def due(self, rotation: Rotation) -> bool:
        old = rotation.seconds and time.time() - self._began >= rotation.seconds
        large = rotation.bytes and self._offset >= rotation.bytes
        return self._live and not self.empty and bool(old or large)

    def rotate(self, state: Any, metadata: bytes) -> None:
        """Finish the rows so far under a name with the time that they began, and begin again."""
        self.checkpoint(state)()
        stamp = time.strftime("%Y%m%dT%H%M%S", time.gmtime(self._began))
        milliseconds = int(self._began * 1000) % 1000
        with writing(self.path):
            self._publish(
                self.path.with_stem(f"{self.path.stem}.{stamp}.{milliseconds:03}Z"), metadata
            )
            self.close()
            self._lock()
            self._begin_at(0)
        self.checkpoint(state)()

    def finish(self, state: Any, metadata: bytes) -> None:
        """Give the file its final name. A service's camera keeps its checkpoint, to go on from."""
        if self._live and self._service and self._format == "parquet":
            self.rotate(state, metadata)
        elif self._live and self._service:
            self.checkpoint(state)()
            with writing(self.path):
                self._publish(self.path, metadata)
        else:
            with writing(self.path):
                os.fsync(self._file.fileno())
                self._publish(self.path, metadata)
                self.forget_checkpoint()
                sync(self.path.parent)
        self.close()

    def discard(self) -> None:
        """Delete a file that has no rows."""
        self._rows.unlink(missing_ok=True)
        self.forget_checkpoint()
        self.close()

    def forget_checkpoint(self) -> None:
        self._checkpoint.unlink(missing_ok=True)

    def close(self) -> None:
        self._file.close()

    def _read_checkpoint(self) -> str | None:
        try:
            with unpacking("checkpoint", self._checkpoint.read_bytes()) as saved:
                owner, self.state = saved["identity"], saved["state"]
                self._offset, self._began = saved["offset"], saved["began"]
        except FileNotFoundError:
            return None
        except InputError:  # Another release wrote it.
            return ""
        return str(owner)

    def _lock(self) -> None:
        self._rows.touch()
        self._file = self._rows.open("r+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self.close()
            if not (self._service and self.owner == self._identity):
                raise Occupied(f"{self.path} is being written by another eyestream") from None
            # The holder is frozen, and may write again when it wakes: leave it a file of its own.
            copy = self._rows.with_name(f".{self._rows.name}.{os.getpid()}")
            self._read_checkpoint()
            shutil.copyfile(self._rows, copy)
            copy.replace(self._rows)
            self._lock()

    def _begin_at(self, offset: int) -> None:
        self._file.truncate(offset)
        self._offset = self._file.seek(offset)
        if not offset:
            self._began = time.time()
            self._append(self._table.header)

    def _append(self, text: str) -> None:
        data = memoryview(text.encode())
        with writing(self.path):
            while data:  # A nearly full disk takes a part.
                written = self._file.write(data)
                self._offset, data = self._offset + written, data[written:]

    def _publish(self, target: Path, metadata: bytes) -> None:
        if self._format == "parquet":
            from eyestream.tracks.parquet import write_parquet

            write_parquet(self._rows, target, metadata)
            self._rows.unlink()
            return
        if target != self._rows:
            target.unlink(missing_ok=True)  # Or a crash would leave old rows with new metadata.
        replace_file(metadata_path(target), metadata)
        self._rows.replace(target)
