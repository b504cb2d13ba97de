"""The table that `track --blinks` writes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from eyestream.shared.durable import replacing
from eyestream.shared.errors import UsageError
from eyestream.tracks.events import BLINK_COLUMNS, BLINK_KINDS, EVENT, Event
from eyestream.tracks.tables import TextTable, format_of


@contextmanager
def blink_table(path: Path, overwrite: bool) -> Iterator[Callable[[Iterable[Event]], object]]:
    """A function to give events to. The table gets its name only if the block ends well."""
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise UsageError(f"{path}: name the table of blinks .csv or .jsonl")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists: give --overwrite to replace it")
    table = TextTable(format_of(path), BLINK_COLUMNS)
    row_of = EVENT.getter([column.name for column in BLINK_COLUMNS])
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        file.write(table.header)
        yield lambda events: file.write(
            table.lines(row_of(e) for e in events if e.kind in BLINK_KINDS and not e.ongoing)
        )
