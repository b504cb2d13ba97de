"""Losses that a file's own layout shows, and that its demuxer passes over in silence."""

from pathlib import Path
from typing import BinaryIO

_TS_PACKETS = (188, 192, 204)
_UNKNOWN_SIZE = 0xFFFFFFFF
_FLV_VIDEO, _FLV_HEADER = b"\x09", 11
# A video tag no longer than this only marks the end of the stream.
_FLV_MARKER = _FLV_HEADER + 5


def ends_early(path: Path, kind: str, last_packet: int) -> bool:
    """Whether there should be more than was read, given where the last video packet began."""
    with path.open("rb") as file:
        size = file.seek(0, 2)
        if kind == "mpegts":
            return all(size % packet for packet in _TS_PACKETS)
        if kind == "avi":
            file.seek(4)
            return size < int.from_bytes(file.read(4), "little") < _UNKNOWN_SIZE
        return kind == "flv" and _flv_has_video_after(file, size, last_packet)


def _flv_has_video_after(file: BinaryIO, end: int, last_packet: int) -> bool:
    """Each tag ends with its length, so the tags can be walked from the back."""
    while end > last_packet + _FLV_MARKER:
        file.seek(end - 4)
        length = int.from_bytes(file.read(4), "big")
        end -= length + 4
        if length < _FLV_HEADER or end <= last_packet:
            break
        file.seek(end)
        if file.read(1) == _FLV_VIDEO and length > _FLV_MARKER:
            return True
    return False
