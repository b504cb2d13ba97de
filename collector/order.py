"""From results, which may come twice and in any order, to each frame once and in order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from eyestream.shared.messages import MICROSECONDS, Capture, End, Result, Run
from eyestream.tracks.schema import Sighting

# A new connection's first frame comes at least this many microseconds after the last frame.
MIN_GAP = 1000
# Connections whose late or repeated results are still recognised.
PAST_CONNECTIONS = 8
# A camera's clock drifts from the wall clock by less than this share. The rest is delay.
DRIFT = 0.0005
# No frame is delayed by this many seconds, so the wall clock has been set.
CLOCK_SET = 60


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


class SeamMismatch(Exception):
    """Two decoders disagree on the frame that their runs have in common."""


class _Early(NamedTuple):
    entry: bytes
    run: Run
    outcome: bytes  # Still packed, which takes a tenth of the memory.


@dataclass(slots=True)
class _Order:
    next: int = 0  # How many frames have been placed.
    time: int = 0  # Of the last of them.

    def state(self) -> dict[str, Any]:
        """The arguments from which another goes on."""
        return {each.name: getattr(self, each.name) for each in fields(self) if each.init}


@dataclass(slots=True)
class FileOrder(_Order):
    """Holds a run back until every run before it has come, and checks the seam between them."""

    first_time: int = 0
    seam: int = 0
    problem: str = ""  # The first that a decoder reported.
    generation: bytes = field(default=b"", init=False)
    end: End | None = field(default=None, init=False)
    _end_entry: bytes = field(default=b"", init=False)
    _early: dict[int, _Early] = field(default_factory=dict, init=False)

    @property
    def rate(self) -> float | None:
        span = self.time - self.first_time
        return (self.next - 1) * MICROSECONDS / span if span else None

    @property
    def has_due(self) -> bool:
        return self.next in self._early

    def unwritten(self) -> list[bytes]:
        """The entries that Redis must keep, for a collector that takes over."""
        return [early.entry for early in self._early.values()] + [self._end_entry] * bool(self.end)

    def begin(self, generation: bytes) -> None:
        """A job that is restarted may be cut into other sections, so what waits is void."""
        if generation != self.generation:
            self.generation, self.end, self._early = generation, None, {}

    def add(self, entry: bytes, run: Run, outcome: bytes) -> None:
        if run.first >= self.next:
            self._early.setdefault(run.first, _Early(entry, run, outcome))

    def add_end(self, entry: bytes, end: End) -> None:
        self._end_entry, self.end = entry, end

    def pop(self) -> tuple[Run, bytes]:
        """The run that is due, and its packed result. Raises SeamMismatch."""
        _, run, outcome = self._early.pop(self.next)
        self._check_seam(run.seam_before)
        self.first_time = self.first_time if self.next else run.times[0]
        self.next, self.time, self.seam = self.next + len(run.times), run.times[-1], run.seam_after
        self.problem = self.problem or run.problem
        return run, outcome

    def is_complete(self) -> bool:
        """Raises SeamMismatch if the decoder that met the end had other frames before it."""
        if not self.end or self.next < self.end.frames:
            return False
        if self.end.seam:
            self._check_seam(self.end.seam)
        return True

    def _check_seam(self, seam: int) -> None:
        if seam != self.seam:
            self.end, self._early = None, {}
            raise SeamMismatch


@dataclass(slots=True)
class CameraOrder(_Order):
    """Joins a camera's connections, each of which counts from 0, into one rising sequence.

    A producer sends a camera's results in order, so a gap is final: its frames were lost with
    Redis. They become dropped frames, with times spread evenly over the gap.
    """

    wall_time: float = 0.0  # Of the last frame.
    connections: Sequence[str] = ()  # The last is the current one.
    first: int = 0  # The number, time and wall time of its first frame.
    start: int = 0
    began: float = 0.0
    epoch: float = 0.0  # The wall time of time 0, by frames that were not delayed.
    steps_before: int = 0  # From frame to frame within the earlier connections, and their time.
    time_before: int = 0

    @property
    def rate(self) -> float | None:
        steps, time = self._covered()
        return steps * MICROSECONDS / time if time else None

    def is_new(self, capture: Capture) -> bool:
        return capture.connection not in self.connections

    def join(self, capture: Capture) -> Outage | None:
        """Go on with this frame's connection. Returns the outage before it."""
        self.steps_before, self.time_before = self._covered()
        self.connections = (*self.connections[-PAST_CONNECTIONS:], capture.connection)
        self.first, self.began = self.next, capture.wall_times[0] - capture.times[0] / MICROSECONDS
        if not self.next:
            self.epoch = self.began
            return None
        # Counting from the last frame instead would add its delay to every later time.
        self.start = max(self.time + MIN_GAP, round((self.began - self.epoch) * MICROSECONDS))
        return Outage(
            self.wall_time, self.began, capture.outage or "its producer stopped or changed"
        )

    def place(self, capture: Capture, result: Result) -> Iterator[Placed]:
        """The frames that are not placed yet, after those of any gap before them."""
        if capture.connection != self.connections[-1]:
            return
        if capture.first and self.next == self.first:
            yield self._place(self.start, self.began, None)
        for index, (offset, wall) in enumerate(zip(capture.times, capture.wall_times, strict=True)):
            frame, time = self.first + capture.first + index, self.start + offset
            if frame < self.next:
                continue
            for steps in range(frame - self.next + 1, 1, -1):
                step, wall_step = (time - self.time) // steps, (wall - self.wall_time) / steps
                yield self._place(self.time + step, self.wall_time + wall_step, None)
            sighting = result.sightings[index] if result.sightings else None
            yield self._place(time, wall, sighting, result.error)

    def _place(self, time: int, wall: float, sighting: Sighting | None, error: str = "") -> Placed:
        offset, most = (
            wall - time / MICROSECONDS - self.epoch,
            DRIFT * (time - self.time) / MICROSECONDS,
        )
        self.epoch += offset if abs(offset) > CLOCK_SET else max(-most, min(offset, most))
        self.next, self.time, self.wall_time = self.next + 1, time, wall
        return Placed(self.next - 1, time, wall, sighting, error)

    def _covered(self) -> tuple[int, int]:
        steps, time = max(0, self.next - 1 - self.first), max(0, self.time - self.start)
        return self.steps_before + steps, self.time_before + time
