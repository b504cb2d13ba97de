"""One job's finished frames, and the state from which another collector can go on."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from eyestream.collector.order import CameraOrder, FileOrder, Outage, Placed
from eyestream.shared.messages import MICROSECONDS, End, Job, Result
from eyestream.tracks.chain import Chain
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.schema import Frame


class Source:
    def __init__(self, job: Job, name: str, state: Any = None, find_events: bool = False) -> None:
        state = state or {}
        self.job, self.name = job, name
        self.order = (CameraOrder if job.live else FileOrder)(state.get("order"))
        self.counts: Counter[str] = Counter(state.get("counts"))
        self.chain = Chain(job.options, state.get("chain"), find_events)
        self.used: list[bytes] = list(state.get("used", ()))  # Results not yet acknowledged.
        self._size: tuple[int, int] | None = state.get("size")
        self._error: str | None = state.get("error")
        self._end: End | None = None
        self.ended = False

    def state(self) -> dict[str, Any]:
        return {
            "order": self.order.state(),
            "chain": self.chain.state(),
            "counts": dict(self.counts),
            "used": list(self.used),
            "size": self._size,
            "error": self._error,
        }

    @property
    def complete(self) -> bool:
        return self._end is not None and self.order.next >= self._end.frames

    def add(self, entry: bytes, message: Result | End | None) -> Iterator[Frame | Outage]:
        """Yields what is now due."""
        used = self.used
        if message is None:
            used += [entry, *(self.order.retract() if isinstance(self.order, FileOrder) else ())]
            return
        if isinstance(message, End):
            # Redis keeps it until the job closes, for a collector that takes over before then.
            self._end = message
            return
        if not self._size and message.run.size[0] and (self.job.live or not message.run.first):
            self._size = message.run.size
        for item in self.order.add(entry, message, used):
            yield item if isinstance(item, Outage) else self._finish(item)

    def record(self) -> SourceRecord:
        problems = [self._end.problem] if self._end and self._end.problem else []
        if self._error:
            problems.append(f"{self.counts['error']} frames have error rows: {self._error}")
        width, height = self._size or (None, None)
        counts = dict(sorted(self.counts.items()))
        return SourceRecord(self.name, "; ".join(problems), self.order.next, counts, width, height)

    def _finish(self, placed: Placed) -> Frame:
        number, time, wall_time, sighting, error = placed
        self._error = self._error or error or None
        seconds = time / MICROSECONDS
        frame = self.chain.frame(self.name, number, seconds, wall_time, sighting, bool(error))
        self.counts[frame.status] += 1
        return frame
