"""One job's finished frames and events, and the state from which another collector can go on."""

from collections import Counter
from collections.abc import Iterator, Mapping
from time import time as time_now
from typing import Any, NamedTuple

from eyestream.collector.order import CameraOrder, FileOrder, Placed
from eyestream.shared.errors import InputError
from eyestream.shared.messages import (
    MICROSECONDS,
    Capture,
    End,
    Job,
    Result,
    unpack_job,
    unpack_result,
)
from eyestream.shared.packing import pack
from eyestream.tracks.chain import Chain
from eyestream.tracks.events import Event
from eyestream.tracks.metadata import SourceRecord
from eyestream.tracks.schema import Frame


class Position(NamedTuple):
    """Where a camera's rows end."""

    frames: int
    time: int
    wall_time: float
    next_id: int


class Source:
    """`name` is the job's own, unless the output gives it another."""

    def __init__(self, job: Job, name: str, find_events: bool = False) -> None:
        self.job, self.name, self._find_events = job, name, find_events
        self.end: End | None = None
        self.ended = False  # Its last events have been found.
        self.restore({})

    def restore(self, state: Mapping[str, Any]) -> None:
        """Go on from what `state` gave. A camera goes on with the settings that it had then."""
        if state:
            self.job = unpack_job(state["job"])._replace(id=self.job.id, private=self.job.private)
        self.order = (CameraOrder if self.job.live else FileOrder)(**state.get("order", {}))
        self.counts: Counter[str] = Counter(state.get("counts"))
        self._chain = Chain(self.job.options, state.get("chain"), self._find_events)
        self._size: tuple[int, int] | None = state.get("size")
        self._error: str = state.get("error", "")
        self._crowded: int = state.get("crowded", 0)
        self._written: int = state.get("written", -1)  # A file's last frame that needs no row.
        self.appeared: float = state.get("appeared", 0.0)  # When its first frame was written.
        self._next_id = 0  # Above those of this run's rows.
        self._before_end: dict[str, Any] | None = None

    def state(self) -> dict[str, Any]:
        return self._before_end or {
            "job": pack(self.job),
            "order": self.order.state(),
            "chain": self._chain.state(),
            "counts": dict(self.counts),
            "size": self._size,
            "error": self._error,
            "crowded": self._crowded,
            "written": self._written,
            "appeared": self.appeared,
        }

    def replay(self, frame: Frame) -> None:
        """Take in a frame whose rows were written after the state was saved."""
        order = self.order
        if isinstance(order, FileOrder):  # It will come again, and the chain will see it then.
            self._written = frame.frame
        elif frame.frame >= order.next and frame.wall_time:
            order.next, order.time = frame.frame + 1, round(frame.time * MICROSECONDS)
            order.wall_time = frame.wall_time
            self.counts[frame.status] += 1
            self._chain.replay(frame)

    def position(self) -> Position:
        assert isinstance(self.order, CameraOrder)
        return Position(self.order.next, self.order.time, self.order.wall_time, self._next_id)

    def skip_to(self, position: Position) -> None:
        """A camera's frames up to here have rows, though they can no longer be read."""
        order = self.order
        if isinstance(order, CameraOrder) and position.frames > order.next:
            order.next, order.time, order.wall_time = position[:3]
            state, events = self._chain.state(), self._chain.events
            state["next_id"] = max(state["next_id"], position.next_id)
            self._chain = Chain(self.job.options, state, self._find_events)
            self._chain.events = events

    def next_run(self) -> list[Frame]:
        """The frames of the file's run that is due. Raises SeamMismatch."""
        assert isinstance(self.order, FileOrder)
        run, outcome = self.order.pop()
        sightings, error = _result(outcome, len(run.times))
        self._size = self._size or run.size
        frames = []
        for index, time in enumerate(run.times):
            lost = index in run.lost
            sighting = sightings[index] if sightings and not lost else None
            frames.append(
                self._finish(
                    Placed(run.skipped + run.first + index, time, None, sighting, error), lost
                )
            )
        return (
            frames
            if frames[0].frame > self._written
            else [each for each in frames if each.frame > self._written]
        )

    def reconnect(self, job: Job) -> None:
        """A camera is back, perhaps with other settings. Whoever is there now may be another."""
        self._chain.interrupt()
        if job.identity != self.job.identity:
            self.job, events = job._replace(id=self.job.id), self._chain.events
            self._chain = Chain(job.options, self._chain.state(), self._find_events)
            self._chain.events, self._size = events, None

    def captured(self, capture: Capture, outcome: bytes) -> Iterator[Frame]:
        """The frames that a camera's result adds."""
        assert isinstance(self.order, CameraOrder)
        self.end = None
        self._size = self._size or (capture.size if capture.size[0] else None)
        return map(self._finish, self.order.place(capture, _result(outcome, len(capture.times))))

    def take_events(self) -> list[Event]:
        events, self._chain.events = self._chain.events, []
        return events

    def finish(self, may_go_on: bool) -> None:
        """Forget the faces, and end their events. If it `may_go_on`, its state has them unended."""
        self._chain.interrupt()
        self._before_end = self.state() if may_go_on else None
        self._chain.finish()
        self.ended = True

    def record(self) -> SourceRecord:
        end, order = self.end or End(), self.order
        problems = [end.problem or (order.problem if isinstance(order, FileOrder) else "")]
        if self._error:
            problems.append(f"{self.counts['error']} frames have error rows: {self._error}")
        width, height = self._size or (None, None)
        return SourceRecord(
            name=self.name,
            problem="; ".join(filter(None, problems)),
            frames=order.next,
            counts=dict(sorted(self.counts.items())),
            width=width,
            height=height,
            input=self.job.origin,
            rate=order.rate and round(order.rate, 3),
            crowded=self._crowded,
            notes=[*map(str, end.notes)],
        )

    def _finish(self, placed: Placed, lost: bool = False) -> Frame:
        number, time, wall_time, sighting, error = placed
        self._error, self.appeared = self._error or error, self.appeared or time_now()
        self._crowded += getattr(sighting, "crowded", False)
        failed = lost or bool(error)
        frame = self._chain.frame(
            self.name, number, time / MICROSECONDS, wall_time, sighting, failed
        )
        self.counts[frame.status] += 1
        if frame.faces and frame.faces[-1].id >= self._next_id:
            self._next_id = frame.faces[-1].id + 1
        return frame


def _result(outcome: bytes, frames: int) -> Result:
    try:
        return unpack_result(outcome, frames)
    except InputError as error:
        return Result(error=str(error))
