"""Where an idle decoder takes over part of a long file.

A section starts at a keyframe, and at a run's boundary, so its runs are those of a plain decode.
Sections take a fifth less CPU time than a decoder's own threads, and can be on any host.
"""

from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from eyestream.producers.decode.recording import Keyframe
from eyestream.shared.packing import pack, unpacking
from eyestream.shared.store.files import Section

# A section's frames. Its results wait in the collector, and each one decodes about a run twice.
LONGEST, SHORTEST = 3000, 100
# Frames after a keyframe that may need the frames before it.
LEADING = 17


class Keyframes(NamedTuple):
    """A file's index, with no more entries than splitting needs."""

    entries: list[Keyframe]
    frames: int

    @classmethod
    def thinned(cls, keyframes: Sequence[Keyframe], frames: int) -> "Keyframes":
        kept = list(keyframes[:1])
        for keyframe in keyframes:
            if keyframe.number >= kept[-1].number + SHORTEST // 4:
                kept.append(keyframe)
        return cls(kept, frames)

    @classmethod
    def unpack(cls, data: bytes) -> "Keyframes":
        with unpacking("keyframes", data) as fields:
            named = (dict(zip(fields["names"], row, strict=True)) for row in fields["rows"])
            return cls([Keyframe(**entry) for entry in named], fields["frames"])

    def pack(self) -> bytes:
        return pack({"names": Keyframe._fields, "rows": self.entries, "frames": self.frames})

    def share_evenly(self) -> bool:
        """Whether they lie close enough together to keep several decoders busy."""
        numbers = [0, *(keyframe.number for keyframe in self.entries), self.frames]
        return max(after - before for before, after in pairwise(numbers)) <= self.frames / 2


def choose_split(
    sections: Sequence[Section],
    run_length: int,
    keyframes: Sequence[Keyframe],
    skipped: int,
    frames: int,
) -> tuple[int, Keyframe] | None:
    """The first frame of a new section and its keyframe, in the section that has most left to do.

    Sections count the job's `frames`, which begin `skipped` frames into the file.
    """
    for busy in sorted(sections, key=lambda section: section.next - (section.stop or frames)):
        stop = busy.stop or frames
        aim = skipped + busy.next + min((stop - busy.next) // 2, LONGEST) - LEADING
        at = bisect_left(keyframes, aim, key=lambda keyframe: keyframe.number)
        for keyframe in sorted(
            keyframes[max(0, at - 1) : at + 1], key=lambda k: abs(k.number - aim)
        ):
            earliest = keyframe.number + LEADING - skipped
            first = earliest + (busy.next - earliest) % run_length
            if busy.next + SHORTEST <= first <= stop - SHORTEST:
                return first, keyframe
    return None
