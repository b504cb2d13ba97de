"""A camera's rows under the time that they began: `door.20270102T173000.000Z.csv`."""

import glob
import logging
import re
import time
from collections.abc import Sequence
from itertools import count
from pathlib import Path

from eyestream.collector.row_file import Occupied, RowFile
from eyestream.shared.durable import writing
from eyestream.shared.errors import EyestreamError
from eyestream.tracks.events import EVENT
from eyestream.tracks.metadata import metadata_path
from eyestream.tracks.rows import COLUMNS

log = logging.getLogger(__name__)


def set_aside(track: Path, began: float, paths: Sequence[Path]) -> list[Path]:
    """Rename these files of a track, with their metadata. Returns their new paths."""
    if not paths:
        return []
    stems = (f"{track.stem}.{_stamp(milliseconds)}" for milliseconds in count(int(1000 * began)))
    with writing(track):
        stem = next(stem for stem in stems if _is_free(track.with_stem(stem)))
        targets = [path.with_name(stem + path.name.removeprefix(track.stem)) for path in paths]
        for path, target in zip(paths, targets, strict=True):
            if metadata_path(path).exists():
                metadata_path(path).replace(metadata_path(target))
            path.replace(target)
    return targets


def convert_set_aside(track: Path) -> None:
    """Make Parquet of the track's rows that have been set aside, also by a writer that died."""
    ending = re.compile(r"\.\d{8}T\d{6}\.\d{3}Z(\.events)?" + re.escape(f"{track.suffix}.partial"))
    for path in sorted(track.parent.glob(f"{glob.escape(track.stem)}.*.partial")):
        if not (match := ending.fullmatch(path.name, len(track.stem))):
            continue
        file = RowFile(path.with_suffix(""), "parquet", EVENT.columns if match[1] else COLUMNS)
        try:
            file.lock()
            if file.size and file.is_in_place():
                file.cut_torn_line()
                described = metadata_path(path)
                file.publish(described.read_bytes() if described.exists() else None)
            file.discard()
        except Occupied:  # Another collector is at it.
            pass
        except (EyestreamError, OSError, ValueError) as error:
            log.error("%s stays JSON Lines, since it cannot be made Parquet: %s", path, error)
            file.close()


def _stamp(milliseconds: int) -> str:
    seconds = time.strftime("%Y%m%dT%H%M%S", time.gmtime(milliseconds // 1000))
    return f"{seconds}.{milliseconds % 1000:03}Z"


def _is_free(track: Path) -> bool:
    names = (track, track.with_stem(f"{track.stem}.events"))
    return not any(Path(f"{name}{end}").exists() for name in names for end in ("", ".partial"))
