"""A file of rows that one process appends to, and that notices when anyone else touches it."""

import fcntl
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple
from zlib import crc32

from eyestream.shared.durable import replace_file, replacing, sync, writing
from eyestream.shared.errors import InputError
from eyestream.tracks.fields import Column
from eyestream.tracks.metadata import metadata_path
from eyestream.tracks.rows import COLUMNS, Row
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import Format, TextTable

# Bytes before a mark by which it is known again, and the most that a line can have.
CHECKED_BYTES, LONGEST_LINE = 256, 1 << 16


class Occupied(InputError):
    """Another job's output is at this path."""


class Mark(NamedTuple):
    """A place between two rows. Its checksum shows whether the rows before it have moved."""

    offset: int = 0
    checksum: int = 0


class RowFile:
    """Rows go to NAME.partial, which becomes NAME when published, or `in_place` to NAME itself.

    Parquet cannot be appended to, so its rows are JSON Lines in NAME.partial until then.
    """

    def __init__(
        self,
        path: Path,
        format: Format,
        columns: Sequence[Column] = COLUMNS,
        in_place: bool = False,
    ) -> None:
        self.path, self.format, self.columns = path, format, columns
        self.table = TextTable(format, columns)
        in_place = in_place and format != "parquet"
        self.working = path if in_place else path.with_name(path.name + ".partial")
        self.size = 0
        self._name = os.fsencode(self.working)
        self._file: BinaryIO | None = None
        self._inode = -1

    @property
    def has_rows(self) -> bool:
        return self.size > len(self.table.header)

    def lock(self, take_over: bool = False) -> None:
        """Open the file as it is. Another's lock is an error, unless this is to `take_over`."""
        self.close()
        with writing(self.path):
            self._file = self.working.open("a+b", buffering=0)
            if not _try_lock(self._file):
                self.close()
                if not take_over:
                    raise Occupied(f"{self.path} is being written by another eyestream")
                # The holder is frozen, and may write when it wakes: leave it a file of its own.
                with replacing(self.working) as copy:
                    shutil.copyfile(self.working, copy)
                return self.lock()
            facts = os.fstat(self._file.fileno())
            self.size, self._inode = facts.st_size, facts.st_ino
        return None

    def is_in_place(self, size: int | None = None) -> bool:
        """Whether the name still leads to this file, and it has this size."""
        try:
            facts = os.stat(self._name)  # noqa: PTH116
        except (FileNotFoundError, NotADirectoryError):
            return False
        return facts.st_ino == self._inode and size in (None, facts.st_size)

    def mark(self) -> Mark:
        return self._mark_at(self.size)

    def matches(self, mark: Mark) -> bool:
        return mark.offset <= self.size and self._mark_at(mark.offset) == mark

    def cut(self, offset: int) -> None:
        with writing(self.path):
            os.ftruncate(self._descriptor, offset)
        self.size = offset

    def cut_torn_line(self) -> None:
        start = max(0, self.size - LONGEST_LINE)
        whole = self.read(start).rfind(b"\n") + 1
        if (whole or not start) and start + whole < self.size:
            self.cut(start + whole)

    def read(self, start: int, size: int | None = None) -> bytes:
        with writing(self.path):
            return os.pread(self._descriptor, self.size - start if size is None else size, start)

    def frames_from(self, offset: int) -> Iterator[Frame]:
        """The track's frames in the whole lines from here on, as far as they can be read."""
        data = self.read(max(0, offset - 1))
        header = (
            self.read(0, LONGEST_LINE).partition(b"\n")[0] + b"\n" if self.table.header else b""
        )
        lines = data[data.find(b"\n") + 1 if offset or header else 0 : data.rfind(b"\n") + 1]
        return frames_in(header + lines, "csv" if header else "jsonl") if lines else iter(())

    def write(self, rows: Iterable[Row]) -> None:
        self.append(self.table.lines(rows))

    def append(self, lines: str) -> None:
        """All of them or none. An empty file gets its header first."""
        data = memoryview((lines if self.size else self.table.header + lines).encode())
        done = 0
        try:
            while done < len(data):  # A nearly full disk takes a part.
                done += os.write(self._descriptor, data[done:])
        except OSError:
            with writing(self.path):
                if done:
                    os.ftruncate(self._descriptor, self.size)
                raise
        self.size += done

    def sync(self) -> None:
        with writing(self.path):
            sync(self.working)

    def publish(self, metadata: bytes | None) -> None:
        """Give the rows their final name and format, with their metadata."""
        self.append("")
        with writing(self.path):
            if self.format == "parquet":
                from eyestream.tracks.parquet import write_parquet

                write_parquet(self.working, self.path, metadata or b"{}", self.columns)
                self.working.unlink()
                metadata_path(self.working).unlink(missing_ok=True)
            else:
                self.sync()
                if self.path != self.working:  # Or a crash would leave old rows with new metadata.
                    self.path.unlink(missing_ok=True)
                if metadata:
                    replace_file(metadata_path(self.path), metadata)
                self.working.replace(self.path)
            sync(self.path.parent)

    def discard(self) -> None:
        """Delete the rows, unless they have been published, and close the file."""
        if self._file and self.is_in_place() and (self.working != self.path or not self.size):
            self.working.unlink()
        self.close()

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._file = None

    @property
    def _descriptor(self) -> int:
        assert self._file
        return self._file.fileno()

    def _mark_at(self, offset: int) -> Mark:
        start = max(0, offset - CHECKED_BYTES)
        return Mark(offset, crc32(self.read(start, offset - start)))


def frames_in(lines: bytes, format: Format) -> Iterator[Frame]:
    """The frames in a track's text, as far as they can be read."""
    from eyestream.tracks.reading import read_frames

    with tempfile.NamedTemporaryFile() as file, suppress(InputError):
        file.write(lines)
        file.flush()
        yield from read_frames(Path(file.name), format)


def is_locked(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return not _try_lock(file)
    return False


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
