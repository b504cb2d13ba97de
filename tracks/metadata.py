"""The record of how a track was made: a JSON file beside it, or Parquet's own metadata."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from eyestream import __version__
from eyestream.shared.options import FACE_LIMIT, Options
from eyestream.tracks.schema import FORMAT_VERSION
from eyestream.tracks.tables import Format

PARQUET_KEY = b"eyestream"
# A source with faces in less than this share of its frames is remarked on.
FEW_FACES = 0.25


@dataclass(frozen=True, slots=True)
class SourceRecord:
    """What became of a source."""

    name: str
    problem: str = ""
    frames: int = 0
    counts: dict[str, int] = field(default_factory=dict)  # Frames by status.
    width: int | None = None  # Of its first frame.
    height: int | None = None
    input: str = ""  # The absolute path, or the URL without its secrets.
    rate: float | None = None  # Frames a second, over the time that its frames cover.
    crowded: int = 0  # Frames that showed more faces than are kept.
    notes: Sequence[str] = ()  # What the user should know, though nothing failed.

    def remarks(self) -> list[str]:
        """Its notes, and what its counts call for."""
        remarks = list(self.notes)
        with_faces = self.counts.get("detected", 0) + self.counts.get("tracked", 0)
        analysed = with_faces + self.counts.get("no_face", 0)
        if with_faces < FEW_FACES * analysed:
            share = f"a face in only {with_faces:,}" if with_faces else "no face in any"
            remarks.append(
                f"{share} of {analysed:,} frames; for small faces, try a lower --min-eye-distance"
            )
        if self.crowded:
            remarks.append(
                f"{self.crowded:,} frames show more than {FACE_LIMIT} faces; the largest were kept"
            )
        return remarks

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> "SourceRecord":
        """From what `asdict` gave in any release."""
        return cls(**{name: fields[name] for name in cls.__slots__ if name in fields})


def describe(identity: str, model: str, options: Options, sources: Sequence[SourceRecord]) -> bytes:
    record = {
        "format_version": FORMAT_VERSION,
        "eyestream_version": __version__,
        "identity": identity,
        "model_sha256": model,
        "settings": asdict(options),
        "sources": [asdict(source) for source in sources],
    }
    return json.dumps(record, indent=2).encode() + b"\n"


def metadata_path(track: Path) -> Path:
    return track.with_name(track.name + ".meta.json")


def failure_path(track: Path) -> Path:
    """Where a folder has the metadata of a source that has no track."""
    return track.with_name(f".{track.name}.failed")


def failed_sources(folder: Path) -> list[SourceRecord]:
    """The sources in an output folder, and below it, that failed before they had a track.

    A table's own metadata lists such sources with no frames.
    """
    records = []
    for path in sorted(folder.rglob(failure_path(Path("*")).name)):
        with suppress(OSError, ValueError, LookupError, TypeError):
            records.append(SourceRecord.from_fields(json.loads(path.read_bytes())["sources"][0]))
    return records


def read_metadata(track: Path, format: Format) -> dict[str, Any]:
    """Empty if the track has none that can be read."""
    try:
        if format != "parquet":
            return dict(json.loads(metadata_path(track).read_bytes()))
        import pyarrow.parquet

        return dict(json.loads(pyarrow.parquet.read_metadata(track).metadata[PARQUET_KEY]))
    except (OSError, ValueError, KeyError, TypeError):
        return {}
