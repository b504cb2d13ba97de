"""Optional smoothing that calms jitter and lets a saccade through whole."""

from collections.abc import Sequence
from math import hypot
from typing import Any

from eyestream.tracks.schema import Eye, Face

# The weight of a new position that differs from the last by jitter alone.
CALM_WEIGHT = 0.2
# A move of this many eye distances, about five degrees of gaze, is followed at once.
SACCADE = 0.02


class Smoother:
    """A running mean whose weight for the new position grows with the square of its move."""

    def __init__(self, state: Any = None) -> None:
        self._last: dict[int, Sequence[float]] = {face_id: eyes for face_id, *eyes in state or ()}

    def state(self) -> Any:
        return [(face_id, *eyes) for face_id, eyes in self._last.items()]

    def smooth(self, faces: Sequence[Face]) -> list[Face]:
        smoothed = []
        for face in faces:
            if last := self._last.get(face.id):
                saccade = SACCADE * max(face.interocular_distance, 1.0)
                face = face._replace(
                    left=_towards(face.left, last[0], last[1], saccade),
                    right=_towards(face.right, last[2], last[3], saccade),
                )
            smoothed.append(face)
        self._last = {face.id: (*face.left[:2], *face.right[:2]) for face in smoothed}
        return smoothed


def _towards(eye: Eye, x: float, y: float, saccade: float) -> Eye:
    move = min(hypot(eye.x - x, eye.y - y) / saccade, 1.0)
    weight = CALM_WEIGHT + (1 - CALM_WEIGHT) * move * move
    return eye._replace(x=x + weight * (eye.x - x), y=y + weight * (eye.y - y))
