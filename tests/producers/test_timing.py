"""Times are true where a file has none, or false ones, and the user is told what was assumed."""

import struct
from contextlib import closing
from fractions import Fraction

import av
import cv2
import pytest
from rig.clips import encode, small_frames

from eyestream.producers.decode.recording import Recording
from eyestream.shared.options import Options

COUNT = 90
UNTIMED = {
    "a.h265": {"codec": "libx265", "x265-params": "log-level=none:vui-timing-info=0:keyint=20"},
    "a.mjpeg": {"codec": "mjpeg", "pixels": "yuvj420p", "full_range": True},
}


def read(path, rate=None, **start):
    with closing(Recording(path, Options(rate=rate))) as recording:
        seconds = [decoded.time / 1e6 for decoded in recording.read(**start)]
        assert not recording.problem
        return seconds, recording.rate, " ".join(recording.notes)


def at(rate, numbers=range(COUNT)):
    return pytest.approx([number / rate for number in numbers], abs=1e-6)


@pytest.mark.parametrize("name", UNTIMED)
def test_a_raw_stream_without_timing_goes_at_the_given_rate_or_says_what_was_assumed(
    tmp_path, name
):
    path = encode(tmp_path / name, small_frames(COUNT), **UNTIMED[name])
    seconds, rate, notes = read(path)
    assert (seconds, rate) == (at(25), 25) and "25 frames a second were assumed" in notes
    assert read(path, rate=29.97) == (at(29.97), Fraction("29.97"), "")
    assert read(path, rate=10, time=7_000_000)[0] == at(10, range(70, COUNT))


def test_a_raw_streams_own_rate_is_kept_unless_another_is_given(tmp_path):
    path = encode(tmp_path / "a.h264", small_frames(COUNT))
    assert read(path) == (at(30), 30, "")
    assert read(path, rate=12.5)[0] == at(12.5)


def test_timestamps_go_before_a_given_rate(tmp_path):
    seconds, rate, notes = read(encode(tmp_path / "a.mp4", small_frames(COUNT)), rate=10)
    assert (seconds, rate) == (at(30), 30) and "--rate was not used" in notes


def restamped(source, path, stamp):
    """A copy whose packets have the times, in milliseconds, that `stamp` gives their numbers."""
    with av.open(source) as original, av.open(path, "w") as copy:
        stream = copy.add_stream_from_template(original.streams.video[0])
        for number, packet in enumerate(packet for packet in original.demux() if packet.size):
            packet.stream, packet.time_base, packet.duration = stream, Fraction(1, 1000), 0
            packet.pts = packet.dts = stamp(number)
            copy.mux(packet)
    return path


def test_timestamps_that_stick_go_on_at_the_frame_rate(tmp_path):
    source = encode(tmp_path / "a.mp4", small_frames(COUNT), bf=0, g=10)
    path = restamped(source, tmp_path / "a.mkv", lambda number: round(min(number, 40) * 1000 / 30))
    seconds, _, notes = read(path)
    assert seconds[-1] == pytest.approx((COUNT - 1) / 30, abs=0.03) and "stand still" in notes
    assert read(path, number=85)[0] == seconds[85:]


def test_a_header_that_lies_changes_no_time(tmp_path):
    path = encode(tmp_path / "a.mkv", small_frames(COUNT), g=10)
    data, (honest, *_) = bytearray(path.read_bytes()), read(path)
    duration, frame_length = data.index(b"\x44\x89\x88") + 3, data.index(b"\x23\xe3\x83\x84") + 4
    data[duration : duration + 8] = struct.pack(">d", 143_165_000)
    data[frame_length : frame_length + 4] = (1_000_000).to_bytes(4)
    path.write_bytes(data)
    with av.open(path) as container:
        assert container.duration > 1e11 and container.streams.video[0].average_rate == 1000
    assert read(path)[0] == honest and read(path, time=2_000_000)[0] == honest[60:]


def test_a_recorders_dav_file_is_read_with_its_times(tmp_path):
    with av.open(encode(tmp_path / "a.h264", small_frames(COUNT), bf=0)) as raw:
        packets = [(packet.is_keyframe, bytes(packet)) for packet in raw.demux() if packet.size]
    with (tmp_path / "a.dav").open("wb") as file:
        for number, (is_keyframe, data) in enumerate(packets):
            size_codec_rate = bytes([0x80, 0, 160 // 8, 120 // 8, 0x81, 0, 2, 20])
            date, length = (24 << 26 | 1 << 22 | 1 << 17) + number // 20, 40 + len(data)
            fields = (0xFD if is_keyframe else 0xFC, number, length, date, 50 * number, 8)
            file.write(b"DHAV" + struct.pack("<B3xIIIHBx", *fields) + size_codec_rate + data)
            file.write(b"dhav" + struct.pack("<I", length))
    assert read(tmp_path / "a.dav")[0] == at(20)


def test_numbered_frames_are_read_in_order_and_timed_by_their_numbers(tmp_path):
    numbers = [*range(7, 30), *range(32, 110)]
    for number in numbers:
        cv2.imwrite(str(tmp_path / f"{number}.png"), small_frames(1)[0] * 0 + number)
    (tmp_path / "50.png").write_bytes(b"not an image")
    with closing(Recording(tmp_path / "%d.png", Options(rate=10))) as recording:
        frames = list(recording.read())
        assert recording.problem == "damaged near frame 41" and "skip 2" in recording.notes[0]
        assert [frame.number for frame in frames if frame.lost] == [41]
        shown = [frame.frame.to_ndarray()[0, 0] for frame in frames if not frame.lost]
        assert shown == [number for number in numbers if number != 50]
        assert [frame.time for frame in frames] == [(number - 7) * 100_000 for number in numbers]
        assert next(recording.read(time=9_000_000))[:2] == frames[88][:2]
