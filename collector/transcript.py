"""One job's finished frames, and the state from which another collector can go on."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from eyestream.collector.order import CameraOrder, FileOrder, Outage, Placed
from eyestream.collector.smoothing import Smoother
from eyestream.shared.faces import Frame, Sighting, Status, status_of
from eyestream.shared.identities import Identities
from eyestream.shared.messages import MICROSECONDS, End, Job, Result

_NOTHING = Sighting(())


@dataclass(frozen=True, slots=True)
class Summary:
    """What became of a source."""

    name: str
    problem: str = ""
    frames: int = 0
    counts: dict[str, int] = field(default_factory=dict)  # Frames by status.
    width: int | None = None  # Of its first frame.
    height: int | None = None


class Transcript:
    def __init__(self, job: Job, name: str, state: Any = None) -> None:
        order, identities, smoother, counts, size, error = state or (None,) * 6
        self.job, self.name = job, name
        self.order = CameraOrder(order) if job.live else FileOrder(order)
        self.counts: Counter[str] = Counter(counts)
        self._identities, self._smoother = Identities(identities), Smoother(smoother)
        self._size: tuple[int, int] | None = size
        self._error: str | None = error
        self._end: End | None = None

    def state(self) -> Any:
        parts = (self.order, self._identities, self._smoother)
        return (*(part.state() for part in parts), dict(self.counts), self._size, self._error)

    @property
    def complete(self) -> bool:
        return self._end is not None and self.order.next >= self._end.frames

    def add(
        self, entry: bytes, message: Result | End | None, used: list[bytes]
    ) -> Iterator[Frame | Outage]:
        """Yields what is now due, and adds the entries that are done with to `used`."""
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

    def summary(self) -> Summary:
        problems = [self._end.problem] if self._end and self._end.problem else []
        if self._error:
            problems.append(f"{self.counts['error']} frames have error rows: {self._error}")
        width, height = self._size or (None, None)
        counts = dict(sorted(self.counts.items()))
        return Summary(self.name, "; ".join(problems), self.order.next, counts, width, height)

    def _finish(self, placed: Placed) -> Frame:
        faces = self._identities.assign(placed.sighting or _NOTHING)
        if self.job.options.smooth:
            faces = self._smoother.smooth(faces)
        if self.job.options.mirrored:
            faces = [face.mirrored() for face in faces]
        status: Status = status_of(faces) if placed.sighting else "dropped"
        if placed.error:
            status, self._error = "error", self._error or placed.error
        self.counts[status] += 1
        time = placed.time / MICROSECONDS
        return Frame(self.name, placed.frame, time, placed.wall_time, status, faces)
