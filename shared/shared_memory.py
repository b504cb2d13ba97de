"""Memory that `track`'s producers and workers share, so that no pixel passes through its Redis.

It is an anonymous file: it has no name to clean up after a kill, is not bound by the size of
/dev/shm, and takes memory only where it is written. A slot needs no generation number, because it
is reused only after Redis has stopped accepting outcomes for its frames.
"""

import mmap
import os
from typing import NamedTuple

from eyestream.shared.messages import MAX_RUN_BYTES

# A camera's slots: one more than the frames that protocol.lua lets it have in flight.
RING = 18
# A run has room for a lead frame and four of its own.
MAX_FRAME_BYTES = MAX_RUN_BYTES // 5 // mmap.PAGESIZE * mmap.PAGESIZE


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
