"""Numbered images, read as `VideoFile` reads a video."""

from collections.abc import Generator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av

from eyestream.producers.decode.index import Entry, Keyframe
from eyestream.producers.decode.sequences import numbered_files
from eyestream.producers.decode.stills import read_image
from eyestream.shared.errors import InputError

# An image is a place to start, but a list of them all would be long for no gain.
KEYFRAME_INTERVAL = 8


class _Image(NamedTuple):
    """Stands for a packet."""

    path: Path
    pts: int
    dts: int
    is_keyframe: bool = True
    is_discard: bool = False


class ImageSequence:
    """A tick is one step in the images' numbers, so a missing number leaves a gap in time."""

    pixel_aspect = rate = None
    has_b_frames = has_timestamps = in_decoding_order = False
    can_seek = True
    time_base = Fraction(1)
    seconds = 0.0

    def __init__(self, pattern: Path) -> None:
        files = numbered_files(pattern)
        first = min(files)
        self._images = [_Image(path, pts=n - first, dts=n - first) for n, path in files.items()]
        self.listed_frames = len(files)
        missing = max(files) - first + 1 - len(files)
        self.notes = [f"its numbers skip {missing:,}, and the times follow them"] if missing else []
        self.damaged, self.cut_short = False, ""

    def close(self) -> None:
        pass

    def holds_frame(self, packet: Any) -> bool:
        return True

    def decode(self, packet: Any) -> list[av.VideoFrame]:
        if packet is None:
            return []
        try:
            frame = av.VideoFrame.from_numpy_buffer(read_image(packet.path), "gray")
        except InputError:
            self.damaged = True
            return []
        frame.pts, frame.key_frame, frame.pict_type = packet.pts, True, av.video.frame.PictureType.I
        return [frame]

    def packets(self, start: Keyframe | None = None) -> Generator[Any, None, None]:
        yield from self._images[start.packet if start else 0 :]

    def entries(self) -> Generator[Entry, None, None]:
        for index, image in enumerate(self._images):
            yield image.pts, index, index % KEYFRAME_INTERVAL == 0, True, True
