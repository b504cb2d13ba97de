"""The stages from a worker's sightings to finished frames and events."""

from typing import Any

from eyestream.shared.options import Options
from eyestream.tracks.events import Event, EventFinder
from eyestream.tracks.identities import Identities
from eyestream.tracks.schema import Face, Frame, Sighting, status_of
from eyestream.tracks.smoothing import Smoother

# Raised with any change to what `Chain.state` holds.
STATE_VERSION = 1
_NOBODY = Sighting(())


class Chain:
    """Ids, smoothing, mirroring and events for one source. It must see every frame, in order.

    Events are found only with `find_events`, since that takes time. They are gathered in `events`,
    which the caller empties.
    """

    def __init__(self, options: Options, state: Any = None, find_events: bool = False) -> None:
        state = state or {}
        self._options = options
        self.events: list[Event] = []
        # Of another version's state only the count of ids is kept, so that none is used twice.
        stages = state if state.get("version") == STATE_VERSION else {}
        self._identities = Identities(stages.get("identities"), state.get("next_id", 0))
        self._smoother = Smoother(stages.get("smoother"))
        self._finder = EventFinder(stages.get("events")) if find_events else None

    def state(self) -> dict[str, Any]:
        """Plain data from which `Chain(options, state)` goes on with the same results."""
        return {
            "version": STATE_VERSION,
            "next_id": self._identities.next_id,
            "identities": self._identities.state(),
            "smoother": self._smoother.state(),
            "events": self._finder.state() if self._finder else None,
        }

    def faces(self, sighting: Sighting, time: float) -> list[Face]:
        """The finished faces of the frame at `time` seconds, in the order of their ids."""
        faces = self._identities.assign(sighting)
        if self._options.smooth:
            faces = self._smoother.smooth(faces)
        if self._options.mirrored:
            faces = [face.mirrored() for face in faces]
        return faces

    def frame(
        self,
        source: str,
        number: int,
        time: float,
        wall_time: float | None,
        sighting: Sighting | None,
        failed: bool = False,
    ) -> Frame:
        """The finished frame. Without a sighting it was dropped, or its analysis `failed`."""
        faces = self.faces(sighting or _NOBODY, time)
        status = "error" if failed else status_of(faces) if sighting else "dropped"
        frame = Frame(source, number, time, wall_time, status, faces)
        if self._finder:
            self.events += self._finder.add(frame)
        return frame

    def replay(self, frame: Frame) -> None:
        """Take in a finished frame that was written after this chain's state was saved."""
        ids = [face.id + 1 for face in frame.faces]
        self._identities.next_id = max([self._identities.next_id, *ids])
        if self._finder:
            self.events += self._finder.add(frame)

    def interrupt(self) -> None:
        """The source had an outage, which no id outlasts. Its events end as their faces go."""
        self._identities = Identities(next_id=self._identities.next_id)
        self._smoother = Smoother()

    def finish(self) -> None:
        """The source has ended, and so do its events."""
        if self._finder:
            self.events += self._finder.finish()
