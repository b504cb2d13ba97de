"""From results, which may come twice and in any order, to each frame once and in order."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from eyestream.shared.messages import MICROSECONDS, Result
from eyestream.tracks.schema import Sighting

# A new connection's first frame comes at least this many microseconds after the last frame.
MIN_GAP = 1000


class Placed(NamedTuple):
    """A frame with its final number and time."""

    frame: int
    time: int
    wall_time: float | None
    sighting: Sighting | None  # None if it was dropped, or has an error.
    error: str = ""


class Outage(NamedTuple):
    """A time without frames from a camera, in Unix seconds."""

    start: float
    end: float
    cause: str


class FileOrder:
    """Holds a run back until every run before it has come."""

    def __init__(self, state: Any = None) -> None:
        self.next: int = state or 0
        self._early: dict[int, tuple[bytes, Result]] = {}

    def state(self) -> Any:
        return self.next

    def retract(self) -> list[bytes]:
        """Forget the runs that are held back, and return their entries."""
        early, self._early = self._early, {}
        return [entry for entry, _ in early.values()]

    def add(self, entry: bytes, result: Result, used: list[bytes]) -> Iterator[Placed | Outage]:
        """Yields the frames that are now due, and adds the entries that are done with to `used`."""
        if result.run.first < self.next or result.run.first in self._early:
            used.append(entry)
            return
        self._early[result.run.first] = entry, result
        while self.next in self._early:
            entry, (run, sightings, error) = self._early.pop(self.next)
            for index, time in enumerate(run.times):
                sighting = sightings[index] if sightings else None
                yield Placed(run.skipped + self.next + index, time, None, sighting, error)
            self.next += len(run.times)
            used.append(entry)


class CameraOrder:
    """Joins a camera's connections, each of which counts from 0, into one rising sequence.

    Redis keeps a camera's results in order, so a gap is final: its frames never reached Redis.
    They become dropped frames, with times spread evenly over the gap.
    """

    def __init__(self, state: Any = None) -> None:
        self.next: int
        self._connection: str
        self._first: int  # The number and time of the connection's first frame.
        self._start: int
        self._time: int  # Of the last frame.
        self._wall: float
        (self.next, self._connection, self._first, self._start, self._time, self._wall) = state or (
            (0, "", 0, 0, 0, 0.0)
        )

    def state(self) -> Any:
        return self.next, self._connection, self._first, self._start, self._time, self._wall

    def add(self, entry: bytes, result: Result, used: list[bytes]) -> Iterator[Placed | Outage]:
        used.append(entry)
        run, wall = result.run, result.run.wall_time or 0.0
        sighting = result.sightings[0] if result.sightings else None
        if run.connection != self._connection:
            began = wall - run.times[0] / MICROSECONDS
            if self._connection:
                yield Outage(self._wall, began, run.outage or "its producer stopped or changed")
                self._start = self._time + max(MIN_GAP, round((began - self._wall) * MICROSECONDS))
            self._connection, self._first = run.connection, self.next
            if run.first:
                yield self._place(self._start, began, None)
            elif sighting:  # Whoever is there now need not be who was there before.
                sighting = sighting._replace(cut=True)
        time = self._start + run.times[0]
        if self._first + run.first < self.next:
            return
        for steps in range(self._first + run.first - self.next + 1, 1, -1):
            step = (time - self._time) // steps
            yield self._place(self._time + step, self._wall + (wall - self._wall) / steps, None)
        yield self._place(time, wall, sighting, result.error)

    def _place(self, time: int, wall: float, sighting: Sighting | None, error: str = "") -> Placed:
        self.next, self._time, self._wall = self.next + 1, time, wall
        return Placed(self.next - 1, time, wall, sighting, error)
