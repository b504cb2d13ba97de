"""Frame times, in microseconds from the first frame, that never go backwards."""

from fractions import Fraction

from eyestream.shared.messages import MICROSECONDS
from eyestream.shared.options import FASTEST_RATE

# Where a file gives neither timestamps nor a rate, FFmpeg's own assumption.
DEFAULT_RATE = Fraction(25)
# A timestamp this far behind the last is a restart, as where recordings were joined.
RESTART = MICROSECONDS // 2
# Timestamps that stand still for this many frames have stuck. Browsers repeat one a few times.
STUCK_FRAMES = 32
SHORTEST_STEP = MICROSECONDS // FASTEST_RATE
# A camera's timestamp that is this far ahead of its frame's arrival has jumped.
JUMP = 2 * MICROSECONDS
# The least step between a camera's frames, so that times rise at millisecond precision.
MIN_STEP = 1000


def microseconds(ticks: int, time_base: tuple[int, int]) -> int:
    numerator, denominator = time_base
    return (2 * ticks * numerator * MICROSECONDS + denominator) // (2 * denominator)


class FileClock:
    """Follows a file's timestamps, and goes on at the frame rate where they fail."""

    def __init__(
        self, time_base: Fraction | None, rate: Fraction | None, origin: int | None = None
    ) -> None:
        self._time_base = (time_base or Fraction(1)).as_integer_ratio()
        self._step = self._usual_step = MICROSECONDS / float(rate or DEFAULT_RATE)
        self._origin = origin  # The timestamp that is time 0, in microseconds.
        self.stuck = False  # Whether the timestamps have ever stood still.
        self._last: float | None = None
        self._last_stamp, self._repeats = 0, 0

    def time(self, pts: int | None, duration: int = 0) -> int:
        """The next frame's time, from its timestamp and duration in ticks of the time base."""
        time = 0 if self._last is None else self._last + self._step
        if pts is not None:
            stamp = microseconds(pts, self._time_base)
            repeated = self._last is not None and 0 <= stamp - self._last_stamp < SHORTEST_STEP
            self._last_stamp, self._repeats = stamp, self._repeats + 1 if repeated else 0
            if self._repeats == STUCK_FRAMES:
                self.stuck, time = True, time + (STUCK_FRAMES - 1) * self._step
            restarted = stamp - (self._origin or 0) < (self._last or 0) - RESTART
            if self._origin is None or restarted or self._repeats >= STUCK_FRAMES:
                self._origin = stamp - round(time)
            else:
                time = max(stamp - self._origin, self._last or 0)
        # Some streams give each frame a duration of one tick.
        lasts = microseconds(duration, self._time_base)
        self._step = lasts if 4 * lasts > self._usual_step else self._usual_step
        self._last = time
        return round(time)


class CameraClock:
    """Follows the stream's timestamps while they are believable, and else the times of arrival.

    A frame that arrives late says nothing against its timestamp: the network may have stalled.
    Timestamps are doubted only when they go back, stand still, or run ahead of the arrivals.
    """

    def __init__(self, time_base: Fraction | None) -> None:
        self._time_base = time_base.as_integer_ratio() if time_base else None
        self._origin: int | None = None
        self._last_pts: int | None = None
        self._last, self._last_arrival = -1, 0
        self._lag = 0  # How much later the last frame arrived than the promptest before it.

    def time(self, pts: int | None, arrival: float) -> int:
        """The next frame's time. `arrival` is in seconds of a monotonic clock."""
        now, first = round(arrival * MICROSECONDS), self._last < 0
        waited = 0 if first else now - self._last_arrival
        time = 0 if first else self._last + waited
        if pts is not None and pts != self._last_pts and self._time_base:
            stamp = microseconds(pts, self._time_base)
            earliest, latest = self._last - RESTART, time + self._lag + JUMP
            if self._origin is None or not earliest <= stamp - self._origin <= latest:
                self._origin = stamp - time
            time = stamp - self._origin
        if not first:
            time = max(time, self._last + MIN_STEP)
            self._lag = max(0, self._lag + waited - (time - self._last))
        self._last, self._last_arrival, self._last_pts = time, now, pts
        return time
