"""A job's recent rate, drops and latency, for `status`."""

import time
from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from eyestream.collector.source import Source
from eyestream.shared.store.jobs import Figures
from eyestream.tracks.schema import Frame

# Rates cover about this many reports, of which there is one a second.
RATE_SAMPLES, LATENCY_SAMPLES = 6, 300


class _Sample(NamedTuple):
    time: float
    frames: int
    dropped: int


class Meter:
    def __init__(self) -> None:
        self._latencies: deque[float] = deque(maxlen=LATENCY_SAMPLES)
        self._samples: deque[_Sample] = deque(maxlen=RATE_SAMPLES)

    def note_written(self, frames: Sequence[Frame]) -> None:
        now = time.time()
        for frame in frames:
            if frame.wall_time and frame.status != "dropped":
                self._latencies.append(now - frame.wall_time)

    def figures(self, source: Source, frames: int) -> Figures:
        """`frames` of the source have rows that a crash cannot take."""
        counts = source.counts
        self._samples.append(_Sample(time.monotonic(), counts.total(), counts["dropped"]))
        seconds, recent, dropped = (
            b - a for a, b in zip(self._samples[0], self._samples[-1], strict=True)
        )
        ranked = sorted(self._latencies) if recent > dropped else []
        return Figures(
            frames=frames,
            dropped=counts["dropped"],
            errors=counts["error"],
            rate=(recent - dropped) / seconds if seconds else 0.0,
            dropped_share=dropped / recent if recent else 0.0,
            latency_ms=1000 * ranked[len(ranked) // 2] if ranked else None,
            latency_p99_ms=1000 * ranked[len(ranked) * 99 // 100] if ranked else None,
        )
