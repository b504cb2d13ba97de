"""Match a decoder's frames with its packets, to find their timestamps and the frames it lost.

A frame's number must follow from the packets alone, or a seek could not know it. So a packet
that holds a frame keeps its place in the order even when the decoder gives nothing for it.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

import av

# The most frames that H.264 and HEVC may show before one that was stored earlier.
REORDERING = 16
# A frame still awaited after this many later packets had a false timestamp, and is forgotten.
LONGEST_WAIT = 8 * REORDERING


@dataclass(slots=True)
class _Stamp:
    pts: int | None
    packet: int  # Its place in decoding order.
    sortable: bool = False  # It may be in decoding order, where frames are in display order.
    holds_frame: bool = False


class DisplayOrder:
    """Give it each packet before decoding it and each frame that comes out, and take `ready()`.

    AVI, and files made from raw streams, stamp packets in decoding order. Where a stream has
    B-frames though its packets' timestamps only rise, the timestamps are sorted back. That is
    judged anew from each keyframe, so that a seek comes to the same answer.
    """

    def __init__(self, has_b_frames: bool, decoding_order: bool) -> None:
        """`decoding_order` says that the container has no other timestamps, whatever they seem."""
        self._has_b_frames, self._decoding_order = has_b_frames, decoding_order
        self._awaited: list[_Stamp] = []
        self._stamps: deque[_Stamp] = deque()
        self._frames: deque[av.VideoFrame] = deque()
        self._given_up: set[int | None] = set()
        self._packets, self._last_pts, self._rising = 0, -inf, True

    def expect(self, pts: int | None, is_keyframe: bool, holds_frame: bool) -> None:
        """A packet is about to be decoded. `holds_frame` says that it must give one frame."""
        self._packets += 1
        if pts is not None:
            if self._rising and not self._decoding_order and pts < self._last_pts:
                for stamp in () if is_keyframe else self._awaited:
                    stamp.sortable = False
            self._rising = (self._rising or is_keyframe) and pts >= self._last_pts
            self._last_pts = pts
            sortable = self._has_b_frames and (self._rising or self._decoding_order)
            self._awaited.append(_Stamp(pts, self._packets, sortable, holds_frame))

    def add(self, frame: av.VideoFrame, after_damage: bool) -> None:
        """A frame has come out of the decoder."""
        pts, place = frame.pts, len(self._stamps)
        for index, stamp in enumerate(self._awaited):
            if stamp.pts == pts:
                del self._awaited[index]
                break
        else:
            if pts in self._given_up:  # Its place has been filled.
                return
            stamp = _Stamp(pts, self._packets)
        # Where a keyframe is lost, the frames before it come out after those that follow it.
        while after_damage and place and _overtaken(stamp, by=self._stamps[place - 1]):
            place -= 1
        self._stamps.insert(place, stamp)
        self._frames.insert(place, frame)

    def ready(self, ended: bool) -> Iterator[tuple[int | None, av.VideoFrame | None]]:
        """Timestamps in display order, each with its frame, or with None if that was lost."""
        stamps = self._stamps
        while stamps:
            if len(stamps) > 1 and stamps[0].sortable:
                first = min((stamp for stamp in stamps if stamp.sortable), key=_pts)
                at = stamps.index(first)
                stamps[0], stamps[at] = first, stamps[0]
            if missing := self._shown_before(stamps[0]):
                if not ended and len(stamps) <= 2 * REORDERING:
                    return
                gone = {stamp.packet for stamp in missing}
                self._awaited = [stamp for stamp in self._awaited if stamp.packet not in gone]
                lost = sorted(_pts(stamp) for stamp in missing if stamp.holds_frame)
                self._given_up.update(lost)
                yield from ((pts, None) for pts in lost)
            stamp = stamps.popleft()
            while self._awaited and self._awaited[0].packet < stamp.packet - LONGEST_WAIT:
                del self._awaited[0]
            yield stamp.pts, self._frames.popleft()

    def _shown_before(self, stamp: _Stamp) -> list[_Stamp]:
        """The packets that should have given their frames before this one."""
        pts, last = stamp.pts, stamp.packet + REORDERING
        if pts is None:
            return []
        return [other for other in self._awaited if other.packet <= last and _pts(other) < pts]


def _overtaken(stamp: _Stamp, by: _Stamp) -> bool:
    """Whether a frame is before another both as stored and by timestamps that can be trusted."""
    trusted = stamp.holds_frame and not (stamp.sortable and by.sortable)
    return trusted and stamp.packet < by.packet and _pts(stamp) < _pts(by)


def _pts(stamp: _Stamp) -> int:
    return stamp.pts or 0
