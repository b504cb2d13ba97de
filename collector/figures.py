"""A job's recent rate and latency, for `status`."""

import time
from collections import Counter, deque
from collections.abc import Sequence

from eyestream.shared.store.status import Figures
from eyestream.tracks.schema import Frame

# Rate and latency cover about this many reports and frames.
RATE_SAMPLES, LATENCY_SAMPLES = 5, 300


class Meter:
    def __init__(self) -> None:
        self._latencies: deque[float] = deque(maxlen=LATENCY_SAMPLES)
        self._samples: deque[tuple[float, int]] = deque(maxlen=RATE_SAMPLES)

    def note_written(self, frames: Sequence[Frame]) -> None:
        now = time.time()
        self._latencies.extend(
            now - frame.wall_time
            for frame in frames
            if frame.wall_time and frame.status != "dropped"
        )

    def figures(self, counts: Counter[str]) -> Figures:
        now, analysed = time.monotonic(), counts.total() - counts["dropped"]
        self._samples.append((now, analysed))
        then, before = self._samples[0]
        rate = (analysed - before) / (now - then) if now > then else 0.0
        ranked = sorted(self._latencies) if rate else []
        latencies = [1000 * ranked[int(len(ranked) * share)] for share in (0.5, 0.99) if ranked]
        return Figures(counts["dropped"], counts["error"], rate, *latencies)
