"""A video with its track drawn on, as H.264 that a browser plays."""

from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
import cv2
from av.video.reformatter import Colorspace, VideoReformatter

from eyestream.pictures.drawing import draw_faces, draw_label
from eyestream.producers.decode.luma import Orientation
from eyestream.producers.decode.recording import Recording
from eyestream.shared.durable import replacing
from eyestream.shared.errors import InputError
from eyestream.shared.messages import MICROSECONDS
from eyestream.shared.options import Options
from eyestream.shared.processes import cores
from eyestream.shared.progress import Progress
from eyestream.tracks.reading import read_source
from eyestream.tracks.schema import Frame

# Browsers' hardware decoders stop at about 4K.
MAX_SIDE = 3840
# Seconds by which a row's time may differ from its frame's, having been rounded on the way.
TIME_TOLERANCE = 0.011
_TIME_BASE = Fraction(1, 90_000)
# The picture is for checking a track, so speed counts for more than size.
_ENCODER = {"preset": "ultrafast", "crf": "21"}


def render_video(
    video: Path, tracks: Path, source: str | None, output: Path, progress: Progress
) -> None:
    """Render the part of the video that the track covers."""
    rows = read_source(tracks, source, likely=video.stem)
    rows = chain([next(rows)], rows)
    try:
        recording = Recording(video, Options(), cores())
    except InputError as error:
        raise InputError(f"{video}: {error}") from None
    with closing(recording), replacing(output) as draft:
        advance = progress("Rendering", recording.expected_frames())
        pictures = _pictures(recording, _matched(recording, rows, f"{tracks} is not of {video}"))
        options = {"movflags": "faststart"}
        with av.open(f"file:{draft}", "w", "mp4", options=options) as container:
            stream, reformatter, last, origin = None, VideoReformatter(), -1, 0
            for time, rgb in pictures:
                if stream is None:
                    stream, origin = _add_stream(container, rgb, recording.rate), time
                picture = reformatter.reformat(
                    av.VideoFrame.from_numpy_buffer(rgb, "rgb24"),
                    format="yuv420p",
                    dst_colorspace=Colorspace.ITU709,
                )
                last = max(last + 1, round((time - origin) / _TIME_BASE / MICROSECONDS))
                picture.pts, picture.time_base = last, _TIME_BASE
                container.mux(stream.encode(picture))
                advance()
            assert stream
            container.mux(stream.encode())


def _add_stream(container: Any, rgb: Any, rate: Fraction | None) -> Any:
    stream = container.add_stream("libx264", rate, _ENCODER, time_base=_TIME_BASE)
    encoder = stream.codec_context
    encoder.height, encoder.width = rgb.shape[:2]
    encoder.pix_fmt, encoder.time_base = "yuv420p", _TIME_BASE
    encoder.colorspace = 1  # BT.709
    return stream


def _matched(
    recording: Recording, rows: Iterator[Frame], mismatch: str
) -> Iterator[tuple[int, av.VideoFrame, Frame | None]]:
    """Each video frame from the track's first to its last, with its rows if it has any."""
    frames, started = recording.read(), False
    for row in rows:
        for number, time, frame, _ in frames:
            if number == row.frame:
                if abs(time / MICROSECONDS - row.time) > TIME_TOLERANCE:
                    raise InputError(f"{mismatch}: frame {number} has another time there")
                started = True
                yield time, frame, row
                break
            if started:
                yield time, frame, None
        else:
            raise InputError(f"{mismatch}: the video has no frame {row.frame}")


def _pictures(
    recording: Recording, matched: Iterator[tuple[int, av.VideoFrame, Frame | None]]
) -> Iterator[tuple[int, Any]]:
    """Upright RGB pictures of one even size, with square pixels."""
    reformatter, size = VideoReformatter(), None
    for time, frame, row in matched:
        orientation = Orientation.of(frame)
        rgb = orientation.apply(reformatter.reformat(frame, format="rgb24").to_ndarray())
        height, width = rgb.shape[:2]
        if size is None:
            shown = (frame.width * float(recording.pixel_aspect or 1), frame.height)
            scale = min(1, MAX_SIDE / max(shown))
            size = orientation.size(*(max(2, round(side * scale / 2) * 2) for side in shown))
        # The copy also keeps the drawing off a frame that the decoder still refers to.
        rgb = cv2.resize(rgb, size)
        if row and row.faces:
            draw_faces(rgb, [face.scaled(size[0] / width, size[1] / height) for face in row.faces])
        elif row:
            draw_label(rgb, row.status.replace("_", " "), 0, 0, max(1, min(size) / 480))
        yield time, rgb
