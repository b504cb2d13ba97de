"""Memory that a producer shares with the workers of its host.

It is an anonymous file, so it needs no room in /dev/shm, takes memory only where it is written,
and goes with the last process that has it open. A worker gets it through a Unix socket, which
answers only its own user.
"""

import errno
import mmap
import os
import socket
import struct
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from math import prod
from pathlib import Path
from secrets import token_hex
from threading import Lock, Thread

import numpy as np
from numpy.typing import NDArray

from eyestream.shared.packing import digest
from eyestream.shared.processes import SOCKETS_VARIABLE

# A block starts with its serial number, by which a worker knows that it has not been reused.
_SERIAL = struct.Struct("Q")
HEADER_BYTES = 64
# Seconds after which an unused block's pages, and the faces in them, are given back.
IDLE_SECONDS = 3
# A frozen producer must not hold up a worker for longer.
HANDOVER_SECONDS = 1


def host_id() -> str:
    """Equal for the processes that can reach each other's memory; empty if none can."""
    if sys.platform != "linux":
        return ""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        folder = os.environ.get(SOCKETS_VARIABLE)
        # Sockets without a folder belong to the network namespace.
        place = Path(folder or "/proc/self/ns/net").stat()
        name = "" if folder else socket.gethostname()
        return digest(boot, os.getuid(), place.st_dev, place.st_ino, name)[:12]
    return ""


@dataclass(slots=True, eq=False)
class Block:
    """Room for some frames."""

    frames: NDArray[np.uint8]  # (count, height, width)
    offset: int = -1  # In the shared memory; -1 if the block is not there.
    capacity: int = 0
    serial: int = 0


class Memory:
    """A producer's side. Where memory cannot be shared, blocks are ordinary arrays."""

    def __init__(self) -> None:
        self.name, self.host = token_hex(8), host_id()
        self._lock, self._serials = Lock(), count(1)
        self._used = self._size = 0
        # By capacity: each free block's offset, and since when its pages have been idle.
        self._free: dict[int, list[tuple[int, float]]] = defaultdict(list)
        try:
            if self.host:
                self._file = os.memfd_create("eyestream-frames")
                Thread(target=self._hand_over, args=(self._listen(),), daemon=True).start()
        except OSError:
            self.host = ""

    def take(self, shape: tuple[int, int, int]) -> Block:
        size = prod(shape)
        capacity = max(mmap.PAGESIZE, 1 << (HEADER_BYTES + size - 1).bit_length())
        with self._lock:
            # The last one used comes first, since its pages exist and may be cached.
            free = self._free[capacity]
            if (offset := free.pop()[0] if free else self._grow(capacity)) is None:
                return Block(np.empty(shape, np.uint8))
            serial = next(self._serials)
            _SERIAL.pack_into(self._map, offset, serial)
            frames = np.ndarray(shape, np.uint8, self._map, offset + HEADER_BYTES)
        return Block(frames, offset, capacity, serial)

    def give_back(self, block: Block) -> None:
        if block.offset >= 0:
            with self._lock:
                self._free[block.capacity].append((block.offset, time.monotonic()))

    def release_idle(self) -> None:
        with self._lock:
            for capacity, free in self._free.items():
                for index, (offset, since) in enumerate(free):
                    if since < time.monotonic() - IDLE_SECONDS:
                        with suppress(OSError):  # Some sandboxes cannot.
                            self._map.madvise(mmap.MADV_REMOVE, offset, capacity)
                        free[index] = offset, float("inf")

    def close(self) -> None:
        if self.host and os.environ.get(SOCKETS_VARIABLE):
            Path(_address(self.name)).unlink(missing_ok=True)

    def _grow(self, capacity: int) -> int | None:
        if not self.host:
            return None
        if self._used + capacity > self._size:
            size = max(self._used + capacity, 2 * self._size)
            try:
                os.ftruncate(self._file, size)
                self._map, self._size = mmap.mmap(self._file, size), size
            except OSError:  # A limit on the size of files applies to this one too.
                return None
        self._used += capacity
        return self._used - capacity

    def _listen(self) -> socket.socket:
        if folder := os.environ.get(SOCKETS_VARIABLE):
            for path in Path(folder).glob("eyestream-*.sock"):  # Those of killed producers.
                with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
                    probe.setblocking(False)
                    if (
                        path.stat().st_mtime < time.time() - 1
                        and probe.connect_ex(str(path)) == errno.ECONNREFUSED
                    ):
                        path.unlink()
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(_address(self.name))
        listener.listen(256)
        return listener

    def _hand_over(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError), listener.accept()[0] as worker:
                if _is_own_user(worker):
                    socket.send_fds(worker, [b"."], [self._file])


class Mappings:
    """A worker's side: the memories of its host's producers."""

    def __init__(self) -> None:
        self._maps: dict[str, mmap.mmap] = {}
        self._used: dict[str, float] = {}

    def view(
        self, name: str, offset: int, serial: int, shape: tuple[int, ...]
    ) -> tuple[NDArray[np.uint8], Callable[[], bool]] | None:
        """A block's frames, and a test of whether they are still there. None if they are gone."""
        known, start = self._maps.get(name), offset + HEADER_BYTES
        self._used[name] = time.monotonic()
        memory = known if known and len(known) >= start + prod(shape) else self._open(name)
        if memory is None or len(memory) < start + prod(shape):
            return None

        def is_intact() -> bool:
            return bool(_SERIAL.unpack_from(memory, offset)[0] == serial)

        return (np.ndarray(shape, np.uint8, memory, start), is_intact) if is_intact() else None

    def release_idle(self) -> None:
        """Let go of memory that is not in use, since its producer may have died."""
        for name, used in list(self._used.items()):
            if used < time.monotonic() - IDLE_SECONDS:
                self._maps.pop(name, None)
                del self._used[name]

    def _open(self, name: str) -> mmap.mmap | None:
        with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as producer:
            producer.settimeout(HANDOVER_SECONDS)
            producer.connect(_address(name))
            for file in socket.recv_fds(producer, 1, 1)[1] if _is_own_user(producer) else ():
                try:
                    memory = self._maps[name] = mmap.mmap(file, 0, access=mmap.ACCESS_READ)
                    return memory
                finally:
                    os.close(file)
        return None


def _address(name: str) -> str:
    if not name.isalnum():  # It comes from Redis.
        raise ValueError(name)
    folder = os.environ.get(SOCKETS_VARIABLE)
    return f"{folder}/eyestream-{name}.sock" if folder else f"\0eyestream-{name}"


def _is_own_user(peer: socket.socket) -> bool:
    _, user, _ = struct.unpack("3I", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())
