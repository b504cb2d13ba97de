"""CSV files as spreadsheets save them: any delimiter, and titles, notes or gaps around the rows."""

import csv
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TextIO

from eyestream.shared.errors import InputError

DELIMITERS = ",;\t|"
# Lines searched for the header; no title is longer.
PREAMBLE = 100


def read_records(path: Path, columns: Sequence[str]) -> Iterator[tuple[int, dict[str, str]]]:
    """Each row's line and cells, below the header: the first line that names every column."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(
                file, delimiter=_delimiter(path, file, columns), skipinitialspace=True
            )
            header: list[str] = []
            for cells in reader:
                filled = [cell.strip().lower() for cell in cells]
                if columns[0] in filled and set(columns) <= set(names := _names(cells)):
                    header = names
                    if twice := [name for name in columns if names.count(name) > 1]:
                        raise csv.Error(f"there are two columns named {twice[0]}")
                elif header and any(filled) and (any(filled[1:]) or filled[0][:1] != "#"):
                    if any(filled[len(header) :]):
                        raise csv.Error("more values than the header has names")
                    yield reader.line_num, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: not UTF-8 text; save it as UTF-8 ('CSV UTF-8')") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _names(cells: Sequence[str]) -> list[str]:
    return [re.sub(r"[\s-]+", "_", cell.strip().strip('"').lower()) for cell in cells]


def _delimiter(path: Path, file: TextIO, columns: Sequence[str]) -> str:
    """The one that parts the header. Leaves the file at its start."""
    lines = [file.readline() for _ in range(PREAMBLE)]
    file.seek(0)
    splits = ((set(_names(line.split(mark))), mark) for line in lines for mark in DELIMITERS)
    names, delimiter = max(splits, key=lambda split: len(split[0].intersection(columns)))
    missing = [name for name in columns if name not in names]
    if len(missing) == len(columns):
        raise InputError(f"{path}: no header line with the columns {', '.join(columns)}")
    if missing:
        raise InputError(f"{path}: the header line has no column {', '.join(missing)}")
    return delimiter
