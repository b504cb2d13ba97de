"""Frame times, in microseconds from the first frame, that never go backwards."""

from fractions import Fraction

from eyestream.shared.messages import MICROSECONDS

# Where a file gives neither timestamps nor a rate, FFmpeg's own assumption.
DEFAULT_RATE = 25
# A timestamp this far behind the last is a restart, as where recordings were joined.
RESTART = MICROSECONDS // 2
# A camera's timestamp that disagrees with the wall clock by this much in one step has jumped.
JUMP = 2 * MICROSECONDS
# The least step between a camera's frames, so that times rise at millisecond precision.
MIN_STEP = 1000


def _microseconds(pts: int, time_base: tuple[int, int]) -> int:
    numerator, denominator = time_base
    return (2 * pts * numerator * MICROSECONDS + denominator) // (2 * denominator)


class FileClock:
    def __init__(
        self, time_base: Fraction | None, rate: Fraction | None, origin: int | None = None
    ) -> None:
        self._time_base = (time_base or Fraction(1)).as_integer_ratio()
        self._step = round(MICROSECONDS / (rate or DEFAULT_RATE))
        self.origin = origin  # The timestamp that is time 0.
        self._last: int | None = None

    def time(self, pts: int | None, duration: int = 0) -> int:
        time = 0 if self._last is None else self._last + self._step
        if pts is not None:
            stamp = _microseconds(pts, self._time_base)
            if self.origin is None or stamp - self.origin < (self._last or 0) - RESTART:
                self.origin = stamp - time
            time = max(stamp - self.origin, self._last or 0)
        if duration > 0:
            self._step = _microseconds(duration, self._time_base)
        self._last = time
        return time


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
            stamp = _microseconds(pts, self._time_base)
            if self._origin is None or abs(stamp - self._origin - time) > JUMP:
                self._origin = stamp - time
            time = stamp - self._origin
        self._last = 0 if self._last < 0 else max(time, self._last + MIN_STEP)
        self._last_wall = wall
        return self._last
