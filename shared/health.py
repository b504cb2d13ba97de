"""Whether this process's loops are still turning."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident

# A loop is stuck once it has been silent for this many seconds. No wait in one is half as long.
STUCK_SECONDS = 10.0

_deadlines: dict[int, float] = {}  # By thread.


def beat(seconds: float = STUCK_SECONDS) -> None:
    """If this thread's loop is watched, it is well and will be heard from within `seconds`."""
    if get_ident() in _deadlines:
        _deadlines[get_ident()] = time.monotonic() + seconds


@contextmanager
def watched() -> Iterator[None]:
    """Within the block, this thread must keep calling `beat`."""
    _deadlines[get_ident()] = time.monotonic() + STUCK_SECONDS
    try:
        yield
    finally:
        del _deadlines[get_ident()]


def is_healthy() -> bool:
    return time.monotonic() < min(list(_deadlines.values()), default=float("inf"))
