"""A worker's end of the transport."""

import logging
import time
from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from eyestream.shared.errors import InputError
from eyestream.shared.messages import MAX_RUN_BYTES
from eyestream.shared.packing import unpack
from eyestream.shared.store import Shard, pixels, work
from eyestream.shared.transport.memory import Mappings, host_id

log = logging.getLogger(__name__)

# Frames stop coming from a dead producer well within this many seconds.
OUT_OF_REACH_SECONDS = 10


class Pixels(NamedTuple):
    """Where some frames are: in a producer's memory, in keys, or else in this message."""

    shape: tuple[int, int, int]  # Count, height and width.
    memory: str = ""
    offset: int = 0
    serial: int = 0
    keys: Sequence[str] = ()
    patches: Sequence[Any] = ()
    whole: bool = False  # The patches cover the frame, so that it can be searched.


class Received(NamedTuple):
    frames: NDArray[np.uint8]  # (count, height, width)
    # Ask once the frames have been read: a producer reuses memory that it has given up on.
    is_intact: Callable[[], bool] = lambda: True
    scan: bool | None = None  # For `vision.tracking.step`.


class Receiver:
    def __init__(self) -> None:
        self.host = host_id()
        self._mappings = Mappings()
        self._failing: tuple[str, float] = "", 0.0  # A memory out of reach, and since when.
        self.release_idle = self._mappings.release_idle

    def streams(self, shard: Shard, lane: work.Lane) -> list[str]:
        """Those that this worker reads, its own host's first."""
        return [work.stream_of(shard, lane, host) for host in dict.fromkeys((self.host, ""))]

    def receive(self, shard: Shard, packed: bytes) -> Received | None:
        """None if the frames are gone."""
        place = unpack(Pixels, packed)
        counts = [*place.shape, place.offset + 1]
        if [*map(type, counts)] != [int] * 4 or min(counts) < 1:
            raise InputError("a pixels message is malformed: it has no shape or place")
        if prod(place.shape) > MAX_RUN_BYTES:
            raise InputError(f"a run's {prod(place.shape)} bytes of pixels is over {MAX_RUN_BYTES}")
        if place.memory:
            found = self._mappings.view(place.memory, place.offset, place.serial, place.shape)
            self._note_reach(place.memory, bool(found))
            return Received(*found) if found else None
        if place.keys:
            frames = np.empty(place.shape, np.uint8)
            keys = [*map(str, place.keys)]
            return Received(frames) if pixels.get(shard, keys, frames.data.cast("B")) else None
        from eyestream.shared.transport import regions  # OpenCV takes 50 ms to load.

        return Received(regions.assemble(place.patches, place.shape[1:])[None], scan=place.whole)

    def _note_reach(self, memory: str, reached: bool) -> None:
        """A sandbox may keep this worker from a producer that seems to be on its host."""
        if reached or memory != self._failing[0]:
            self._failing = "" if reached else memory, time.monotonic()
        elif time.monotonic() - self._failing[1] > OUT_OF_REACH_SECONDS:
            log.warning("cannot reach the memory of this host's producer; using Redis for pixels")
            self.host = ""
