"""The record of how a track was made: a JSON file beside it, or Parquet's own metadata."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from eyestream import __version__
from eyestream.shared.options import Options
from eyestream.tracks.schema import FORMAT_VERSION
from eyestream.tracks.tables import Format

PARQUET_KEY = b"eyestream"


@dataclass(frozen=True, slots=True)
class SourceRecord:
    """What became of a source."""

    name: str
    problem: str = ""
    frames: int = 0
    counts: dict[str, int] = field(default_factory=dict)  # Frames by status.
    width: int | None = None  # Of its first frame.
    height: int | None = None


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


def read_metadata(track: Path, format: Format) -> dict[str, Any]:
    """Empty if the track has none that can be read."""
    try:
        if format != "parquet":
            return dict(json.loads(metadata_path(track).read_bytes()))
        import pyarrow.parquet

        return dict(json.loads(pyarrow.parquet.read_metadata(track).metadata[PARQUET_KEY]))
    except (OSError, ValueError, KeyError, TypeError):
        return {}
