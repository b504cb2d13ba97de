"""A camera's frames between its decoder and a worker. Each leaves once, analysed or dropped."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from threading import Lock

from eyestream.shared.messages import Capture
from eyestream.shared.transport.memory import Block

# A frame is dropped once it has waited this many seconds, or this many newer ones wait behind it.
STALE_SECONDS, MOST_WAITING = 0.2, 8
# Dropped frames whose times are kept while Redis is away. Earlier ones get interpolated times.
MOST_DROPPED = 20_000


@dataclass(slots=True)
class Frame:
    connection: str
    outage: str  # Why the connection before ended.
    index: int
    time: int
    wall_time: float
    size: tuple[int, int]
    block: Block | None  # None if it was not decoded, or has been dropped.
    since: float  # When it began to wait, by the monotonic clock.


class Backlog:
    """The decoder adds frames, and the dispatcher takes them."""

    def __init__(self, give_back: Callable[[Block], None]) -> None:
        self._give_back, self._lock = give_back, Lock()
        self._dropped: deque[Frame] = deque()  # Older than any that waits.
        self._waiting: deque[Frame] = deque()

    def __bool__(self) -> bool:
        return bool(self._waiting or self._dropped)

    def add(self, frame: Frame) -> int:
        """Returns how many frames wait."""
        with self._lock:
            self._waiting.append(frame)
            if len(self._waiting) > MOST_WAITING:
                self._drop_oldest()
            return len(self._waiting)

    def take(self) -> tuple[list[Frame], list[Frame]]:
        """The next dropped frames, and then those to analyse. Each list is of one connection."""
        with self._lock:
            waiting, stale = self._waiting, time.monotonic() - STALE_SECONDS
            while waiting and (not waiting[0].block or waiting[0].since < stale):
                self._drop_oldest()
            dropped = _leading(self._dropped, need_pixels=False)
            return dropped, [] if self._dropped else _leading(waiting, need_pixels=True)

    def put_back(self, frames: Sequence[Frame]) -> None:
        """Frames that were taken, but have no result, are dropped."""
        self.release(frames)
        with self._lock:
            self._dropped.extendleft(reversed(frames))

    def release(self, frames: Sequence[Frame]) -> None:
        for frame in frames:
            if frame.block:
                self._give_back(frame.block)
                frame.block = None

    def clear(self) -> None:
        with self._lock:
            self.release(self._waiting)
            self._waiting.clear()

    def _drop_oldest(self) -> None:
        self._dropped.append(self._waiting.popleft())
        self.release([self._dropped[-1]])
        if len(self._dropped) > MOST_DROPPED:
            self._dropped.popleft()


def capture_of(spec: bytes, frames: Sequence[Frame]) -> Capture:
    first = frames[0]
    return Capture(
        job=spec,
        connection=first.connection,
        first=first.index,
        times=[frame.time for frame in frames],
        wall_times=[frame.wall_time for frame in frames],
        size=first.size,
        outage=first.outage,
    )


def _leading(frames: deque[Frame], need_pixels: bool) -> list[Frame]:
    """Take consecutive frames of one connection off the front."""
    taken: list[Frame] = []
    while frames and (frames[0].block or not need_pixels):
        following = frames[0].connection, frames[0].index - 1
        if taken and following != (taken[-1].connection, taken[-1].index):
            break
        taken.append(frames.popleft())
    return taken
