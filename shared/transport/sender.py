"""A producer's end of the transport, which decides where pixels go."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass
from threading import Lock
from typing import Any

from eyestream.shared.messages import Run
from eyestream.shared.packing import pack
from eyestream.shared.store import Shard, files, pixels, work
from eyestream.shared.store.members import Workers
from eyestream.shared.transport.memory import Block, Memory
from eyestream.shared.transport.receiver import Pixels

log = logging.getLogger(__name__)

# Seconds between a remote camera's whole frames, and the same just after a face was lost.
SCAN_SECONDS, RESCAN_SECONDS = 0.5, 0.2
# Whole frames of one camera take at most this many bytes a second, however noisy they are.
SCAN_BYTES_PER_SECOND = 1_500_000
# Seconds for which a camera goes to other hosts after its own host's workers were too late.
OVERFLOW_SECONDS = 20


@dataclass(slots=True)
class Route:
    """What the transport remembers of one camera."""

    faces: Sequence[Sequence[float]] = ()  # Of the last analysed frame, as `regions` takes them.
    scan_at: float = 0.0
    earliest_scan: float = 0.0
    remote_until: float = 0.0

    def found(self, faces: Sequence[Sequence[float]]) -> None:
        if len(faces) < len(self.faces):
            self.scan_at = self.earliest_scan
        self.faces = faces


class Sender:
    """One for each producer process. Its heartbeat keeps `workers` up to date."""

    def __init__(self, budget: int = 0) -> None:
        self.memory, self.workers = Memory(), Workers()
        self._budget = budget
        self._queued: dict[Block, tuple[Shard, str]] = {}  # Runs in memory, with their tickets.
        self._lock, self._uploading = Lock(), Lock()
        self._warned_full = False

    def streams(self, shard: Shard, lane: work.Lane) -> list[str]:
        return [work.stream_of(shard, lane, host) for host in {self.memory.host, ""}]

    def send_run(self, held: files.Lease, run: Run, block: Block, **job: Any) -> bool | None:
        """Queue a file's run, and take charge of its block. Returns whether its section goes on.

        None if there is no room yet; the block then stays the caller's.
        """
        workers, at_home = self.workers, self._stays_home(block)
        if at_home and self._has_room_at_home():
            published = files.publish(
                held,
                run,
                stream=work.stream_of(held.shard, "frames", self.memory.host),
                pixels=self._in_memory(block),
                keys=(),
                size=0,
                **job,
            )
            if published.ticket:
                with self._lock:
                    self._queued[block] = held.shard, published.ticket
                return published.more
        elif at_home and (workers.local_spare or not workers.remote_spare):
            return None
        elif uploaded := self._upload(held, run, block, job):
            published = uploaded
        else:
            return None
        if published.wait:
            return None
        self.memory.give_back(block)
        return published.more

    def settle_runs(self, only: Shard | None = None) -> int:
        """Take back the blocks of runs that have left the queue. Returns how many are left."""
        with self._lock:
            queued = dict(self._queued)
        for shard in {shard for shard, _ in queued.values() if only in (None, shard)}:
            tickets = {block: ticket for block, (at, ticket) in queued.items() if at is shard}
            if self.workers.remote and not self.workers.local:  # Nobody will take them here.
                files.withdraw(shard, list(tickets.values()))
            busy = files.still_queued(shard, list(tickets.values()))
            with self._lock:
                for block, waits in zip(tickets, busy, strict=True):
                    if not waits and block in self._queued:
                        del self._queued[block]
                        self.memory.give_back(block)
        return len(self._queued)

    def send_frames(
        self, shard: Shard, route: Route, blocks: Sequence[Block]
    ) -> tuple[str, list[bytes]]:
        """The stream for a camera's frames, and each one's packed place."""
        now = time.monotonic()
        overflows = now < route.remote_until and self.workers.remote
        if all(map(self._stays_home, blocks)) and not overflows:
            return work.stream_of(shard, "live", self.memory.host), [*map(self._in_memory, blocks)]
        return work.stream_of(shard, "live"), [
            self._as_patches(route, each, now) for each in blocks
        ]

    def overdue(self, route: Route) -> None:
        """No worker took the camera's frames in time, so try the others if they have time."""
        now = time.monotonic()
        if now < route.remote_until:
            route.remote_until = 0.0 if self.workers.local_spare else route.remote_until
        elif self.workers.remote_spare:
            route.remote_until = now + OVERFLOW_SECONDS
        route.scan_at = min(route.scan_at, route.earliest_scan)

    def _stays_home(self, block: Block) -> bool:
        """With no worker anywhere it does too, since one may be starting here."""
        return block.offset >= 0 and bool(self.workers.local or not self.workers.remote)

    def _has_room_at_home(self) -> bool:
        """Each worker has one run in hand, and one waiting."""
        most = 2 * max(1, self.workers.local)
        return self.settle_runs() < most

    def _in_memory(self, block: Block) -> bytes:
        shape: Any = block.frames.shape
        return pack(Pixels(shape, self.memory.name, offset=block.offset, serial=block.serial))

    def _upload(
        self, held: files.Lease, run: Run, block: Block, job: dict[str, Any]
    ) -> files.Published | None:
        shard, size = held.shard, block.frames.size
        shape: Any = block.frames.shape
        with self._uploading:
            if not files.has_room(shard, size, self._budget):
                return None
            keys = pixels.new_keys(shard, size)
            try:
                pixels.put(shard, keys, block.frames.data.cast("B"))
            except MemoryError as error:
                if not self._warned_full:
                    log.warning("%s; waiting for workers to make room", error)
                self._warned_full = True
                pixels.delete(shard, keys)
                return None
            place, stream = pack(Pixels(shape, keys=keys)), work.stream_of(shard, "frames")
            published = files.publish(
                held, run, stream=stream, pixels=place, keys=keys, size=size, **job
            )
        if not published.ticket:
            pixels.delete(shard, keys)
        return published

    def _as_patches(self, route: Route, block: Block, now: float) -> bytes:
        from eyestream.shared.transport import regions  # OpenCV takes 50 ms to load.

        image, whole = block.frames[0], now >= route.scan_at
        patches = regions.whole(image) if whole else regions.around(image, route.faces)
        if whole:
            affordable = len(patches[0]["jpeg"]) / SCAN_BYTES_PER_SECOND
            route.scan_at = now + max(SCAN_SECONDS, affordable)
            route.earliest_scan = now + max(RESCAN_SECONDS, affordable)
        shape: Any = block.frames.shape
        return pack(Pixels(shape, patches=patches, whole=whole))
