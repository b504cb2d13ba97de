"""What is analysed of a frame, whichever decoder gave it."""

from contextlib import closing

import av
import numpy as np
import pytest
from rig.clips import encode, woven

from eyestream.producers.decode.luma import Converter
from eyestream.producers.decode.recording import Recording
from eyestream.shared.options import Options


def frame_of(luma, format):
    frame = av.VideoFrame(luma.shape[1], luma.shape[0], format)
    plane = frame.planes[0]
    np.frombuffer(plane, luma.dtype).reshape(len(luma), -1)[:, : luma.shape[1]] = luma
    return frame


def converted(frame, **options):
    converter = Converter(frame, None, Options(**options))
    out = np.zeros(converter.shape, np.uint8)
    converter.convert(frame, out)
    return out


@pytest.mark.parametrize("shape", [(90, 162), (2160, 1200), (2160, 2400)])
@pytest.mark.parametrize(
    ("software", "card", "bits"),
    [
        ("yuv420p", "nv12", 8),
        ("yuv422p", "nv16", 8),
        ("yuv420p10le", "p010le", 10),
        ("yuv420p12le", "p016le", 12),
        ("yuv422p10le", "p210le", 10),
        ("yuv444p10le", "yuv444p16le", 10),
    ],
)
def test_a_cards_formats_give_the_luma_of_the_processors(software, card, bits, shape):
    luma = np.random.default_rng(0).integers(
        0, 1 << bits, shape, np.uint16 if bits > 8 else np.uint8
    )
    expected = converted(frame_of(luma, software))
    np.testing.assert_array_equal(converted(frame_of(luma << (-bits % 8), card)), expected)
    if expected.shape == shape:
        np.testing.assert_allclose(expected, luma / 2 ** (bits - 8), atol=1)


@pytest.mark.parametrize(
    ("size", "options", "analysed"),
    [
        ((1920, 1080), {}, (1920, 1080)),
        ((1080, 1920), {}, (1080, 1920)),
        ((640, 360), {}, (640, 360)),
        ((3840, 2160), {}, (1920, 1080)),
        ((7680, 4320), {}, (1920, 1080)),
        ((3840, 2160), {"min_eye_distance": 0.005}, (3840, 2160)),
        ((1920, 1080), {"min_eye_distance": 0.1}, (960, 540)),
    ],
)
def test_frames_stay_whole_up_to_1080p_unless_only_large_faces_are_wanted(size, options, analysed):
    out = converted(frame_of(np.full(size[::-1], 77, np.uint8), "gray"), **options)
    assert out.shape[::-1] == analysed and (out == 77).all()


@pytest.mark.parametrize("first_row", [0, 1])
def test_of_interlaced_video_the_earlier_field_is_analysed_in_its_place(tmp_path, first_row):
    ramp = np.arange(20, 212, 3, np.uint8)[:, None].repeat(96, axis=1)
    frames = list(woven([ramp, ramp[::-1]] * 3, first_row))
    path = encode(tmp_path / "a.mp4", frames, crf=1, full_range=True, first_row=first_row)
    with closing(Recording(path, Options())) as recording:
        pictures = [decoded.frame for decoded in recording.read()]
    converter, out = Converter(pictures[0], None, Options()), np.zeros_like(ramp)
    assert len(pictures) == 3
    for picture in pictures:
        converter.convert(picture, out)
        np.testing.assert_allclose(out[1:-1], ramp[1:-1], atol=1)
