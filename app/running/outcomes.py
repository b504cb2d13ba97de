"""How a job ended, as a command's closing lines tell it."""

from typing import NamedTuple

from eyestream.collector.collector import CANCELLED
from eyestream.shared.store.jobs import Found
from eyestream.tracks.metadata import SourceRecord


class Outcome(NamedTuple):
    record: SourceRecord
    track: str = ""  # The file that has its rows.
    before: SourceRecord = SourceRecord("")  # What an earlier run had written of it.

    @classmethod
    def of_service(cls, name: str, found: Found) -> "Outcome":
        """Of a job that has ended."""
        problem = found.text("problem") or CANCELLED
        record, track = found.record or SourceRecord(name, problem), found.text("track")
        return cls(record, track, before=record) if found.text("skipped") else cls(record, track)
