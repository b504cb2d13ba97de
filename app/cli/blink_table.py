"""The table that `track --blinks` writes."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from eyestream.shared.durable import replacing
from eyestream.shared.errors import UsageError
from eyestream.tracks.events import BLINK_COLUMNS, EVENT, EventFinder
from eyestream.tracks.schema import Frame
from eyestream.tracks.tables import TextTable, format_of


@contextmanager
def blink_table(path: Path, overwrite: bool) -> Iterator[Callable[[Iterable[Frame]], None]]:
    """A function to give frames to. The table gets its name only if the block ends well."""
    if path.suffix.lower() not in (".csv", ".jsonl"):
        raise UsageError(f"{path}: name the table of blinks .csv or .jsonl")
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists: give --overwrite to replace it")
    table, finders = TextTable(format_of(path), BLINK_COLUMNS), dict[str, EventFinder]()
    row_of = EVENT.getter([column.name for column in BLINK_COLUMNS])
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:

        def add(frames: Iterable[Frame]) -> None:
            for frame in frames:
                ended = finders.setdefault(frame.source, EventFinder()).add(frame)
                file.write(table.lines(map(row_of, ended)))

        file.write(table.header)
        yield add
        for finder in finders.values():
            file.write(table.lines(map(row_of, finder.finish())))
