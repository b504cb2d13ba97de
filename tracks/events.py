"""Events in a source's frames. A blink lasts while a face has a closed eye and no open one."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal, NamedTuple

from eyestream.tracks.fields import Field, Layout
from eyestream.tracks.schema import Frame

# Seconds between two frames from which the source was out, and its events end.
OUTAGE = 1.0


class Event(NamedTuple):
    """Something that one face did. Times are seconds of its track."""

    source: Annotated[str, Field()]
    face_id: Annotated[int, Field()]
    kind: Annotated[Literal["blink"], Field()]
    frame: Annotated[int, Field()]
    start: Annotated[float, Field(decimals=6)]
    duration: Annotated[float, Field(decimals=6)]
    ongoing: bool = False  # An announcement of an event that has not ended. Tables leave it out.


EVENT: Layout[Event] = Layout(Event)
# The kinds of event that `--blinks` lists, and its columns.
BLINK_KINDS = ("blink",)
BLINK_COLUMNS = tuple(
    column
    for column in EVENT.columns
    if column.name in ("source", "face_id", "frame", "start", "duration")
)


class EventFinder:
    """Finds the events of one source, given its frames in order."""

    def __init__(self, state: Any = None) -> None:
        shut, times = state or ((), ())
        self._shut = {event.face_id: event for event in map(Event._make, shut)}
        self._times: tuple[float, ...] = tuple(times)  # Of the last two frames.

    def state(self) -> Any:
        """Plain data from which `EventFinder(state)` goes on with the same results."""
        return list(self._shut.values()), self._times

    def add(self, frame: Frame) -> list[Event]:
        """The events that this frame ends or announces."""
        if frame.status in ("dropped", "error"):  # It says nothing of the eyes.
            return []
        ended = self.finish() if self._times and frame.time - self._times[-1] > OUTAGE else []
        before, self._shut = self._shut, {}
        for face in frame.faces:
            states = (face.left.state, face.right.state)
            if "closed" in states and "open" not in states:
                started = Event(frame.source, face.id, "blink", frame.frame, frame.time, 0.0)
                self._shut[face.id] = before.pop(face.id, started)
        self._times = (self._times[-1] if self._times else frame.time), frame.time
        return ended + [e._replace(duration=frame.time - e.start) for e in before.values()]

    def finish(self) -> list[Event]:
        """The events still going on, as lasting through the last frame."""
        shut, times, self._shut, self._times = self._shut, self._times, {}, ()
        return [e._replace(duration=2 * times[1] - times[0] - e.start) for e in shut.values()]


def events(frames: Iterable[Frame]) -> Iterator[Event]:
    """The events in the frames of any number of sources, each source's frames in order."""
    finders: dict[str, EventFinder] = {}
    for frame in frames:
        if frame.source not in finders:
            finders[frame.source] = EventFinder()
        yield from finders[frame.source].add(frame)
    for finder in finders.values():
        yield from finder.finish()
