"""How far each camera of a track has been written, for when the track itself has been taken away.

A checkpoint is some seconds old. This is rewritten in place with each row, so that after a kill
and a `logrotate` no frame's number is used twice.
"""

import os
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from eyestream.collector.source import Position

_RECORD = struct.Struct("<qqdq")


class Positions:
    """Only a help to recovery, so a failure to write it stops nothing."""

    def __init__(self, track: Path, names: Iterable[str]) -> None:
        self._path = track.with_name(f".{track.name}.written")
        self._offsets = {name: index * _RECORD.size for index, name in enumerate(sorted(names))}
        self._file: int | None = None

    def read(self, name: str) -> Position | None:
        with suppress(OSError, struct.error):
            return Position(*_RECORD.unpack_from(self._path.read_bytes(), self._offsets[name]))
        return None

    def write(self, name: str, position: Position) -> None:
        with suppress(OSError):
            if self._file is None:
                self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
            os.pwrite(self._file, _RECORD.pack(*position), self._offsets[name])

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
        self._file = None

    def delete(self) -> None:
        self.close()
        with suppress(OSError):
            self._path.unlink()
