"""Where a producer puts a run's pixels while it gathers them."""

from dataclasses import dataclass
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from eyestream.shared.shared_memory import SharedMemory
from eyestream.shared.store import Store, jobs


@dataclass(slots=True)
class Place:
    """Room for one run."""

    pixels: NDArray[np.uint8] | None  # None for a run that is only counted, not sent.
    slot: int | None = None
    entry: bytes | None = None  # Set once the run is published.


class Slots:
    """Slots in shared memory, each free again once a worker has settled its run."""

    def __init__(self, memory: SharedMemory, offsets: list[int]) -> None:
        self._memory = np.frombuffer(memory.map(), np.uint8)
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

    def view(self, slot: int, size: int) -> NDArray[np.uint8]:
        return self._memory[slot : slot + size]
