"""Where decoding can start, and which frame that is, found without decoding."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from eyestream.producers.decode.clocks import STUCK_FRAMES

# Codecs whose packets each hold one frame, but for those that `holds_frame` picks out.
_ONE_FRAME_A_PACKET = (
    "h264",
    "hevc",
    "av1",
    "vp8",
    "vp9",
    "mpeg1video",
    "mpeg2video",
    "mpeg4",
    "ffv1",
)
# MPEG-4 marks a skipped frame, or one packed with the frame before, with a packet this short.
_MPEG4_PLACEHOLDER = 19


class Keyframe(NamedTuple):
    """A place to start decoding. Its fields are plain numbers, so it can travel in a message."""

    number: int  # Frames stored before it. Those shown before it but stored after it are left out.
    packet: int  # Packets stored before it, with those that give no frame.
    timestamp: int  # In the stream's time base.
    position: int  # Bytes into the file.


# A packet's decoding timestamp, position, whether it is a keyframe, whether it is shown, and
# whether it surely holds one frame. A plain tuple, since an hour has over 100,000.
Entry = tuple[int | None, int | None, bool, bool, bool]


def countable(codec: Any) -> bool:
    """Whether this codec's frames can be counted by its packets."""
    return bool(codec.canonical_name in _ONE_FRAME_A_PACKET or codec.intra_only)


def holds_frame(codec: str, packet: Any) -> bool:
    """Whether a packet of a countable codec gives a frame. An index entry will do, but for VPx."""
    if codec == "mpeg4":
        return bool(packet.size > _MPEG4_PLACEHOLDER)
    if codec == "vp8":
        return bool(memoryview(packet)[0] & 0x10)  # The show_frame bit.
    if codec == "vp9":
        data = memoryview(packet)
        superframe = data[-1] & 0xE0 == 0xC0
        header = data[0] << (data[0] & 0x30 == 0x30)  # Profile 3 has one more bit.
        return superframe or bool(header & 0x0A)  # show_existing_frame, or show_frame.
    return True


class Index:
    """Lists keyframes as far as frames can be counted and timed from the packets alone.

    That ends where timestamps restart or stick, or at a packet that may not hold one frame.
    """

    def __init__(self, entries: Iterable[Entry], unnumbered: int, shortest_step: float) -> None:
        """`unnumbered` packets come before the first frame. `shortest_step` is in ticks."""
        self.frames = 0  # Known once `keyframes` has been read to its end.
        self._entries, self._unnumbered, self._shortest_step = entries, unnumbered, shortest_step

    def keyframes(self, count_all: bool) -> Iterator[Keyframe]:
        """With `count_all` it reads on where the list ends, to count the remaining frames."""
        number, regular, stuck = -self._unnumbered, True, 0
        last_timestamp: int | None = None
        last_position = -1
        for packet, (timestamp, position, is_keyframe, shown, certain) in enumerate(self._entries):
            if timestamp is not None and last_timestamp is not None:
                step = timestamp - last_timestamp
                stuck = stuck + 1 if step < self._shortest_step else 0
                if step < 0 or stuck >= STUCK_FRAMES // 2:
                    regular = False
            last_timestamp = timestamp
            if not certain:
                regular = False
            if is_keyframe and position is not None:
                # An edit list may play a part again, so that a position names two frames.
                regular, last_position = regular and position > last_position, position
                if regular and shown and not stuck and number > 0 and timestamp is not None:
                    yield Keyframe(number, packet, timestamp, position)
            if not (regular or count_all):
                return
            number += shown
        self.frames = number
