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
# A camera's timestamp that disagrees with the wall clock by this much in one step has jumped.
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
        self.origin = origin  # The timestamp that is time 0, in microseconds.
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
            restarted = stamp - (self.origin or 0) < (self._last or 0) - RESTART
            if self.origin is None or restarted or self._repeats >= STUCK_FRAMES:
                self.origin = stamp - round(time)
            else:
                time = max(stamp - self.origin, self._last or 0)
        # Some streams give each frame a duration of one tick.
        lasts = microseconds(duration, self._time_base)
        self._step = lasts if 4 * lasts > self._usual_step else self._usual_step
        self._last = time
        return round(time)


class CameraClock:
    """Follows the stream's timestamps while they are believable, and else the wall clock."""

    def __init__(self, time_base: Fraction | None) -> None:
        self._time_base = time_base.as_integer_ratio() if time_base else None
        self._origin: int | None = None
        self._last = self._last_wall = -1

    def time(self, pts: int | None, wall_time: float) -> int:
        wall = round(wall_time * MICROSECONDS)
        time = 0 if self._last < 0 else self._last + wall - self._last_wall
        if pts is not None and self._time_base:
            stamp = microseconds(pts, self._time_base)
            if self._origin is None or abs(stamp - self._origin - time) > JUMP:
                self._origin = stamp - time
            time = stamp - self._origin
        self._last = 0 if self._last < 0 else max(time, self._last + MIN_STEP)
        self._last_wall = wall
        return self._last
