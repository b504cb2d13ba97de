"""Events in frames."""

from strategies import face_at

from eyestream.tracks.events import EventFinder
from eyestream.tracks.schema import Frame


def test_a_blink_needs_a_closed_eye_and_no_open_one():
    states = ["oo", "co", "cc", "ch", "--", "cc", "oo", "hh", "cc"]
    names, finder, blinks = {"o": "open", "c": "closed", "h": "hidden"}, EventFinder(), []
    for index, pair in enumerate(states):
        found = [] if pair == "--" else [face_at(0, *map(names.get, pair))]
        blinks += finder.add(
            Frame("a", index, index / 4, None, "tracked" if found else "dropped", found)
        )
    assert [(blink.start, blink.duration) for blink in (*blinks, *finder.finish())] == [
        (0.5, 1),
        (2, 0.25),
    ]
