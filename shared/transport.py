"""Where a run's pixels are: in memory that `track`'s processes share, or else in Redis.

The memory is an anonymous file: it has no name to clean up after a kill, is not bound by the size
of /dev/shm, and takes memory only where it is written. A slot is reused only after Redis has
stopped accepting outcomes for its frames.
"""

import mmap
import os
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

from eyestream.shared.errors import InputError
from eyestream.shared.messages import Run
from eyestream.shared.store import Store, jobs

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

# A camera's slots: one more than the frames that Redis lets it have in flight.
RING = 18


class SharedMemory(NamedTuple):
    descriptor: int  # Children inherit it under the same number.

    @classmethod
    def create(cls) -> "SharedMemory | None":
        """None where the system has no anonymous files: pixels then go through Redis."""
        return cls(os.memfd_create("eyestream-frames")) if hasattr(os, "memfd_create") else None

    def reserve(self, slots: int, size: int) -> list[int]:
        """Offsets of new slots. Reserve them all before any process maps the memory."""
        start = os.fstat(self.descriptor).st_size
        os.ftruncate(self.descriptor, start + slots * size)
        return [start + slot * size for slot in range(slots)]

    def close(self) -> None:
        os.close(self.descriptor)

    def map(self) -> memoryview:
        return memoryview(mmap.mmap(self.descriptor, 0))


@dataclass(slots=True)
class Place:
    """Room for one run."""

    pixels: "NDArray[np.uint8] | None"  # None for a run that is only counted, not sent.
    slot: int | None = None
    entry: bytes | None = None  # Set once the run is published.


def place_at(memory: memoryview | None, slot: int | None, shape: Sequence[int]) -> Place:
    """Room in a slot of the shared memory, or without one in the producer's own memory."""
    import numpy as np

    if memory is None or slot is None:
        return Place(np.empty(shape, np.uint8))
    return Place(np.frombuffer(memory, np.uint8, prod(shape), slot).reshape(shape), slot)


def frames_of(run: Run, memory: memoryview | None, data: bytes | memoryview) -> "NDArray[np.uint8]":
    """A run's frames, from its slot or else from the `data` that Redis had."""
    import numpy as np

    if memory and run.slot is not None:
        data = memory[run.slot : run.slot + run.pixel_bytes].toreadonly()
    if not 0 < len(data) == run.pixel_bytes:
        raise InputError(
            f"a run message is malformed: it has {len(data)} of {run.pixel_bytes} pixels"
        )
    return np.frombuffer(data, np.uint8).reshape(-1, *run.shape)


class Slots:
    """Slots for files' runs, each free again once a worker has settled its run."""

    def __init__(self, memory: SharedMemory, offsets: list[int]) -> None:
        self.memory = memory.map()
        self._free = offsets[::-1]
        self._queued: dict[int, bytes] = {}
        self._lock = Lock()

    def take(self, store: Store) -> int | None:
        """A free slot. The last one used comes first, since its pages exist and may be cached."""
        with self._lock:
            if self._queued:
                queued = jobs.still_queued(store, list(self._queued.values()))
                for slot, busy in zip(list(self._queued), queued, strict=True):
                    if not busy:
                        del self._queued[slot]
                        self._free.append(slot)
            return self._free.pop() if self._free else None

    def give_back(self, slot: int, entry: bytes | None) -> None:
        """Free the slot now, or when the run published as `entry` has been settled."""
        with self._lock:
            if entry:
                self._queued[slot] = entry
            else:
                self._free.append(slot)
