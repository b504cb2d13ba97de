"""Face ids that last while a face stays in view, and never pass to another person."""

from collections.abc import Sequence
from math import hypot, log
from typing import Any, NamedTuple

from eyestream.tracks.schema import Eye, Face, Sighting

# Frames for which an unseen face keeps its id: a hand passing over it takes about a second.
PATIENCE = 45
# Eye distances that a face may move between two frames, and for each further frame unseen.
REACH, REACH_PER_FRAME = 1.0, 0.15
# Two people side by side are at least this many eye distances apart.
MAX_REACH = 2.5
# The log of the change in size that a turning head can show.
MAX_GROWTH = 0.7
# The share of signature bits by which a calm face may differ from the frame before, and from its
# looks before a gap. Of people posed alike before the same wall, one pair in 100 is within 0.16.
MAX_DISTANCE, MAX_DISTANCE_AFTER_GAP = 0.14, 0.16
# Looks are also kept from up to twice this many frames ago, before a hand may have come near.
RECALL = 8
# A face with an eye covered has no looks to go by. It must then be this near, in eye distances.
COVERED_REACH = 1.3
# A face that was already changing fast, as when it turns or a hand passes, may differ by this many
# times its recent change more. That change fades by a fifth each frame.
UNREST_WEIGHT, UNREST_KEPT = 1.5, 0.8
# A new face's change is not known yet: this is a talking one's.
FIRST_UNREST = 0.04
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
    unrest: float
    recalled: Sequence[bytes]  # Earlier signatures, with both eyes in view.


def hamming_distance(one: bytes, other: bytes) -> float:
    """The share of bits in which two signatures differ; 0 if the model gives none."""
    if not one or not other:
        return 0.0
    return (int.from_bytes(one) ^ int.from_bytes(other)).bit_count() / (8 * len(one))


class Identities:
    """Gives ids to the faces of one source. Every frame must be assigned, in order."""

    def __init__(self, state: Any = None, next_id: int = 0) -> None:
        frame, tracks = state or (0, ())
        self._frame: int = frame
        self.next_id = next_id
        self._tracks = [Track(*track) for track in tracks]

    def state(self) -> list[Any]:
        """Plain data from which `Identities(state, next_id)` goes on with the same results."""
        return [self._frame, [list(track) for track in self._tracks]]

    def assign(self, sighting: Sighting) -> list[Face]:
        """The next frame's faces with their ids, in the order of those ids."""
        self._frame = frame = self._frame + 1
        tracks = () if sighting.cut else self._tracks
        waiting = {track.id: track for track in tracks if frame - track.frame <= PATIENCE}
        places = [_place(face) for face in sighting.faces]
        fits = [
            (*fit, index, track.id)
            for index, place in enumerate(places)
            for track in waiting.values()
            if (fit := _fit(track, frame - track.frame, *place))
        ]
        fits.sort()
        matched: dict[int, tuple[Track, float]] = {}
        for _, unrest, index, known in fits:
            if index not in matched and known in waiting:
                matched[index] = waiting.pop(known), unrest
        faces, seen = [], []
        for index, face in enumerate(sighting.faces):
            x, y, size, signature, covered = places[index]
            if match := matched.get(index):
                known, unrest, recalled = match[0].id, match[1], match[0].recalled
            else:
                known, unrest, recalled = self.next_id, FIRST_UNREST, ()
                self.next_id += 1
            if not covered and (frame % RECALL == 0 or not recalled):
                recalled = (*recalled[-1:], signature)
            seen.append(Track(known, frame, x, y, size, signature, unrest, recalled))
            faces.append(face._replace(id=known, signature=b""))
        self._tracks = [*seen, *waiting.values()]
        return sorted(faces, key=lambda face: face.id) if len(faces) > 1 else faces


def _place(face: Face) -> tuple[float, float, float, bytes, bool]:
    """The eyes' midpoint and distance, the signature, and whether an eye is behind something."""
    left, right = face.left, face.right
    x, y, size = (left.x + right.x) / 2, (left.y + right.y) / 2, face.interocular_distance or 1.0
    return x, y, size, face.signature, _covered(left) or _covered(right)


def _covered(eye: Eye) -> bool:
    # An eye beyond the frame's edge has no confidence. There, one person follows another.
    return eye.state == "hidden" and bool(eye.confidence)


def _fit(
    track: Track, gap: int, x: float, y: float, size: float, signature: bytes, covered: bool
) -> tuple[float, float] | None:
    """The cost of giving a face the id last seen `gap` frames ago, and the unrest that follows."""
    _, _, last_x, last_y, last_size, last_signature, unrest, recalled = track
    moved = hypot(x - last_x, y - last_y) / last_size
    if moved > MAX_REACH or moved > REACH + REACH_PER_FRAME * (gap - 1):
        return None
    growth = abs(log(size / last_size))
    if growth > MAX_GROWTH:
        return None
    unlike = hamming_distance(signature, last_signature)
    limit = MAX_DISTANCE + UNREST_WEIGHT * unrest if gap == 1 else MAX_DISTANCE_AFTER_GAP
    if not (
        unlike <= limit
        or (covered and moved + growth < COVERED_REACH)
        or any(hamming_distance(signature, old) <= MAX_DISTANCE_AFTER_GAP for old in recalled)
    ):
        return None
    # A track seen in the frame before has the first claim on a face.
    cost = moved + growth + LOOKS_WEIGHT * unlike + (REACH if gap > 1 else 0.0)
    return cost, max(unlike, UNREST_KEPT * unrest)
