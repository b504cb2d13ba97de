"""Clips made to order."""

from fractions import Fraction
from functools import cache
from itertools import count
from pathlib import Path

import av
import numpy as np

SAMPLE = Path(__file__).parents[2] / "examples" / "sample.mp4"


@cache
def sample_frames():
    with av.open(SAMPLE) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def small_frames(count):
    """The sample's face at 160x120, with each frame different from every other."""
    frames = sample_frames()
    return [
        np.roll(frames[index % len(frames)][:240:2, 160:480:2], index // len(frames), axis=1)
        for index in range(count)
    ]


def encode(path, frames, codec="libx264", pixels="yuv420p", *, pts=None, prepare=None, **settings):
    """Write RGB or grey arrays at 30 a second, or at `pts` in milliseconds.

    `prepare` may change the stream before the first frame. Other keywords are `format`, `muxer`
    (its options), `full_range`, `first_row` (for `woven` frames), and the encoder's options.
    """
    format, muxer = settings.pop("format", None), settings.pop("muxer", {})
    colour_range = 2 if settings.pop("full_range", False) else 1
    if (first_row := settings.pop("first_row", None)) is not None:
        settings["flags"] = "+ildct+ilme"
    if codec in ("libx264", "libx264rgb", "libx265"):
        settings = {"preset": "veryfast", "crf": "16", **settings}
    if codec == "libx265":
        settings.setdefault("x265-params", "log-level=none")
    time_base = Fraction(1, 1000 if pts else 30)
    with av.open(f"file:{path}", "w", format, options=muxer) as container:
        stream = None
        for stamp, image in zip(pts or count(), frames, strict=False):
            if stream is None:
                stream = container.add_stream(codec, 30, {k: str(v) for k, v in settings.items()})
                encoder = stream.codec_context
                encoder.height, encoder.width = image.shape[:2]
                encoder.pix_fmt, encoder.time_base = pixels, time_base
                encoder.color_range = colour_range
                if prepare:
                    prepare(stream)
            kind = "rgb24" if image.ndim == 3 else "gray"
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(image), kind)
            frame = frame.reformat(format=pixels, dst_color_range=colour_range)
            frame.pts, frame.time_base = stamp, time_base
            if first_row is not None:
                frame = _marked_interlaced(frame, first_row)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def woven(frames, first_row=0):
    """Each pair of frames as the two fields of one, the first in the rows from `first_row`."""
    for first, second in zip(frames[::2], frames[1::2], strict=False):
        frame = second.copy()
        frame[first_row::2] = first[first_row::2]
        yield frame


def _marked_interlaced(frame, first_row):
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=frame.width, height=frame.height, format=frame.format, time_base=frame.time_base
    )
    mark = graph.add("setfield", "bff" if first_row else "tff")
    graph.link_nodes(source, mark, graph.add("buffersink")).configure()
    graph.push(frame)
    return graph.pull()


def looped_packets(source):
    """A clip's video packets over and over, with timestamps that keep rising."""
    offset = 0
    while True:
        with av.open(source) as container:
            stream = container.streams.video[0]
            step = round(1 / (stream.guessed_rate * stream.time_base))
            packets = [packet for packet in container.demux(stream) if packet.size]
            span = max(
                packets[-1].dts - packets[0].dts, max(p.pts for p in packets) - packets[0].pts
            )
            for packet in packets:
                packet.pts, packet.dts = packet.pts + offset, packet.dts + offset
                yield packet
            offset += span + step


def loop(source, path, seconds):
    """The clip repeated to this length without encoding it again."""
    with av.open(source) as original, av.open(path, "w") as container:
        stream = container.add_stream_from_template(original.streams.video[0])
        for packet in looped_packets(source):
            if packet.is_keyframe and packet.pts * packet.time_base >= seconds:
                break
            packet.stream = stream
            container.mux(packet)
    return path
