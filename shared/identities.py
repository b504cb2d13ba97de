"""Face ids that last while a face stays in view, and never pass to another person."""

from math import hypot, inf, log
from typing import Any, NamedTuple

from eyestream.shared.faces import Face, Sighting

# Frames for which an unseen face keeps its id: a hand passing over it takes about a second.
PATIENCE = 45
# Eye distances that a face may move between two frames, and for each further frame unseen.
REACH, REACH_PER_FRAME = 1.0, 0.15
# Two people side by side are at least this many eye distances apart.
MAX_REACH = 2.5
# The log of the change in size that a turning head can show.
MAX_GROWTH = 0.7
# The share of signature bits by which one person may differ: between neighbouring frames, and
# after a gap, in which the pose can change too.
MAX_UNLIKENESS, MAX_UNLIKENESS_AFTER_GAP = 0.27, 0.33
# Eye distances of movement that weigh as much as wholly different looks.
LOOKS_WEIGHT = 4.0


class Track(NamedTuple):
    """Where and when an id was last seen."""

    id: int
    frame: int
    x: float
    y: float
    size: float
    signature: bytes


def unlikeness(one: bytes, other: bytes) -> float:
    """The share of bits in which two signatures differ; 0 if the model gives none."""
    if not one or not other:
        return 0.0
    return (int.from_bytes(one) ^ int.from_bytes(other)).bit_count() / (8 * len(one))


class Identities:
    """Gives ids to the faces of one source. Every frame must be assigned, in order."""

    def __init__(self, state: Any = None) -> None:
        frame, next_id, tracks = state or (0, 0, ())
        self._frame: int = frame
        self._next_id: int = next_id
        self._tracks = [Track(*track) for track in tracks]

    def state(self) -> list[Any]:
        """Plain data from which `Identities(state)` goes on with the same results."""
        return [self._frame, self._next_id, [list(track) for track in self._tracks]]

    def assign(self, sighting: Sighting) -> list[Face]:
        """The next frame's faces with their ids, in the order of those ids."""
        self._frame = frame = self._frame + 1
        tracks = [] if sighting.cut else [t for t in self._tracks if frame - t.frame <= PATIENCE]
        places = [_place(face) for face in sighting.faces]
        pairs = [
            (cost, index, track.id)
            for index, place in enumerate(places)
            for track in tracks
            if (cost := _cost(track, frame - track.frame, *place)) < inf
        ]
        pairs.sort()
        ids: dict[int, int] = {}
        for _, index, known in pairs:
            if index not in ids and known not in ids.values():
                ids[index] = known
        self._tracks = [track for track in tracks if track.id not in ids.values()]
        faces = []
        for index, (left, right, box, status, _, _) in enumerate(sighting.faces):
            if index not in ids:
                ids[index] = self._next_id
                self._next_id += 1
            self._tracks.append(Track(ids[index], frame, *places[index]))
            faces.append(Face(left, right, box, status, ids[index]))
        return sorted(faces, key=lambda face: face.id) if len(faces) > 1 else faces


def _place(face: Face) -> tuple[float, float, float, bytes]:
    left, right = face.left, face.right
    size = max(face.interocular_distance, 1.0)
    return (left.x + right.x) / 2, (left.y + right.y) / 2, size, face.signature


def _cost(track: Track, gap: int, x: float, y: float, size: float, signature: bytes) -> float:
    """How badly a face fits a track last seen `gap` frames ago; infinite if it cannot be it."""
    moved = hypot(x - track.x, y - track.y) / max(size, track.size)
    if moved > min(REACH + REACH_PER_FRAME * (gap - 1), MAX_REACH):
        return inf
    growth = abs(log(size / track.size))
    unlike = unlikeness(signature, track.signature)
    if growth > MAX_GROWTH or unlike > (MAX_UNLIKENESS if gap == 1 else MAX_UNLIKENESS_AFTER_GAP):
        return inf
    # A track seen in the frame before has the first claim on a face.
    return moved + growth + LOOKS_WEIGHT * unlike + (REACH if gap > 1 else 0.0)
