"""Rows as CSV or JSON Lines text."""

import json
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Literal, get_args

from eyestream.shared.errors import UsageError
from eyestream.tracks.fields import Column
from eyestream.tracks.rows import COLUMNS, Row

Format = Literal["csv", "jsonl", "parquet"]
FORMATS: tuple[Format, ...] = get_args(Format)
# A spreadsheet runs a cell that starts like this. Text that starts with the guard is guarded too,
# so that a reader can always take one guard off.
FORMULA = re.compile(r"'*[=+\-@\t\r]")


def format_of(path: Path) -> Format:
    """The format that a file's extension names."""
    suffix = path.suffix.lower().lstrip(".").replace("ndjson", "jsonl")
    if suffix not in FORMATS:
        raise UsageError(
            f"{path}: name it .csv, .jsonl or .parquet, give --format, or end a folder with /"
        )
    return suffix


@lru_cache(maxsize=1024)
def _csv_text(text: str) -> str:
    if FORMULA.match(text):
        text = "'" + text
    return '"' + text.replace('"', '""') + '"' if re.search(r'^ |[",;\t\r\n]', text) else text


_json_text = lru_cache(maxsize=1024)(json.dumps)


class TextTable:
    """Turns rows into lines. Parquet is written from JSON Lines once they are complete."""

    def __init__(self, format: Format, columns: Sequence[Column] = COLUMNS) -> None:
        self._csv = format == "csv"
        self._columns = columns
        self._quote = _csv_text if self._csv else _json_text
        self._templates: dict[tuple[type, ...], str] = {}
        self.header = ",".join(column.name for column in columns) + "\n" if self._csv else ""

    def line(self, row: Row) -> str:
        # One template for each pattern of empty cells is four times faster than a format per cell.
        kinds = tuple(map(type, row))
        template = self._templates.get(kinds) or self._templates.setdefault(
            kinds, self._template(row)
        )
        quote = self._quote
        return template.format(*[quote(cell) if type(cell) is str else cell for cell in row])

    def lines(self, rows: Iterable[Row]) -> str:
        return "".join([self.line(row) + "\n" for row in rows])

    def _template(self, row: Row) -> str:
        cells = []
        for index, (column, value) in enumerate(zip(self._columns, row, strict=True)):
            if value is None:
                cell = "" if self._csv else "null"
            else:
                cell = (
                    f"{{{index}:.{column.decimals}f}}" if column.kind is float else f"{{{index}}}"
                )
            cells.append(cell if self._csv else f'"{column.name}":{cell}')
        return ",".join(cells) if self._csv else "{{" + ",".join(cells) + "}}"
