"""What `-o` and `--format` mean."""

import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from eyestream.shared.durable import writing
from eyestream.shared.errors import UsageError, require_extra
from eyestream.tracks.fields import Column
from eyestream.tracks.rows import COLUMNS, Row
from eyestream.tracks.tables import Format, TextTable, format_of


@dataclass(frozen=True, slots=True)
class Destination:
    path: Path | None  # None for standard output.
    format: Format
    is_folder: bool = False

    @property
    def is_stream(self) -> bool:
        """A pipe or device is written straight through: it cannot be renamed or resumed."""
        if self.path is None or self.path.parent in (Path("/dev"), Path("/dev/fd")):
            return not self.is_folder
        return self.path.exists() and not (self.path.is_file() or self.path.is_dir())


def choose_output(
    given: str | None, format_name: str | None, inputs: Iterable[Path] = ()
) -> Destination:
    path = None if given in (None, "-") else Path(str(given))
    with writing(path):
        is_folder = path is not None and (str(given).endswith("/") or path.is_dir())
        output = Destination(path, cast(Format, str(format_name or "csv")), is_folder)
        if path and not (is_folder or format_name or (output.is_stream and not path.suffix)):
            output = Destination(path, format_of(path))
        if path and path.is_file() and any(map(path.samefile, inputs)):
            raise UsageError(f"{path} is an input: give the output another name")
    if output.format == "parquet":
        if output.is_stream:
            raise UsageError("Parquet cannot be streamed: give -o FILE")
        require_extra("parquet", "pyarrow", "Parquet")
    return output


class RowStream:
    """Rows written at once, for a program to follow. The header comes with the first."""

    def __init__(self, output: Destination, columns: tuple[Column, ...] = COLUMNS) -> None:
        self._name = output.path or "standard output"
        self._table = TextTable(output.format, columns)
        self._header = self._table.header
        with writing(self._name):
            flags = os.O_WRONLY | os.O_APPEND
            self._file = os.open(output.path, flags) if output.path else sys.stdout.fileno()

    def write(self, rows: Iterable[Row]) -> None:
        data = memoryview((self._header + self._table.lines(rows)).encode())
        self._header = ""
        with writing(self._name):
            while data:
                data = data[os.write(self._file, data) :]
