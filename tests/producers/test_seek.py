"""Reading from any frame gives the numbers, times and pixels of a whole run."""

import random
import struct
from contextlib import closing
from functools import cache
from itertools import islice
from typing import NamedTuple
from zlib import crc32

import av
import pytest
from rig.clips import encode, small_frames

from eyestream.producers.decode.recording import Keyframe, Recording
from eyestream.shared.options import Options

COUNT, GOP = 200, 20
CLOSED = {"g": GOP, "sc_threshold": 0}
OPEN = {"x264-params": f"open-gop=1:keyint={GOP}:bframes=5:b-adapt=0:scenecut=0"}
HEVC = {"codec": "libx265", "x265-params": f"log-level=none:keyint={GOP}:bframes=4:b-adapt=0"}
VPX = {"g": GOP, "deadline": "realtime", "cpu-used": 8, "b": "300k"}
KINDS = {
    "closed.mp4": CLOSED,
    **{f"open.{suffix}": OPEN for suffix in ("mp4", "mkv", "ts", "avi", "flv", "h264")},
    **{f"hevc.{suffix}": HEVC for suffix in ("mov", "mkv", "ts", "hevc")},
    "variable.mp4": {
        "pts": [3000 + 40 * i + 900 * (i // 50) + i % 3 for i in range(COUNT)],
        **OPEN,
    },
    "fragmented.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}, **CLOSED},
    "dash.mp4": {"muxer": {"movflags": "dash+global_sidx+frag_keyframe"}, **CLOSED},
    "no_cues.webm": {"codec": "libvpx", "muxer": {"live": "1"}, **VPX},
    "vp9.webm": {"codec": "libvpx-vp9", **VPX},
    "mpeg2.ts": {"codec": "mpeg2video", "bf": 2, "b": "500k"},
    "mpeg4.avi": {"codec": "mpeg4", "bf": 2, "b": "500k"},
    "mjpeg.avi": {"codec": "mjpeg", "pixels": "yuvj420p", "full_range": True},
}


class Seen(NamedTuple):
    number: int
    time: int
    lost: bool
    pixels: int


def seen(frames, limit=None):
    return [
        Seen(number, time, lost, crc32(frame.to_ndarray()[: frame.height].tobytes()))
        for number, time, frame, lost in islice(frames, limit)
    ]


def whole_run(path):
    with closing(Recording(path, Options())) as recording:
        return seen(recording.read()), recording.problem


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seek")
    return cache(lambda kind: encode(folder / kind, small_frames(COUNT), **KINDS[kind]))


def check_seeks(path, targets, intact=None, threads=1):
    """Returns the most frames that a seek passed over. Pixels count only among `intact` ones."""
    (whole, problem), most = whole_run(path), 0
    with closing(Recording(path, Options(), threads)) as recording:
        for target in (target for target in targets if target < len(whole)):
            for place in ({"number": target}, {"time": whole[target].time}):
                passed = []
                found = seen(recording.read(**place, waiting=lambda: passed.append(1)), 12)  # noqa: B023
                [(field, value)] = place.items()
                wanted = [frame for frame in whole if getattr(frame, field) >= value][:12]
                assert [frame[:2] for frame in found] == [frame[:2] for frame in wanted]
                for one, other in zip(found, wanted, strict=True):
                    near = whole[max(0, other.number - 5) : other.number + 5]
                    if intact is None or all(f.pixels in intact and not f.lost for f in near):
                        assert one == other
                assert problem or not recording.problem
                most = max(most, len(passed))
    return most


AROUND_KEYFRAMES = [1, 119, 120, 121, 137, 156, 159, 160, 199]


@pytest.mark.parametrize("kind", KINDS)
def test_a_seek_gives_the_frames_of_a_whole_run_without_decoding_all_before(clip, kind):
    whole, problem = whole_run(clip(kind))
    assert len(whole) == COUNT and not problem and not any(frame.lost for frame in whole)
    assert check_seeks(clip(kind), AROUND_KEYFRAMES, threads=1 + len(kind) % 2) < 3 * GOP


@pytest.mark.parametrize("kind", ["open.mp4", "open.mkv", "hevc.ts"])
def test_a_listed_keyframe_serves_another_reader(clip, kind):
    with closing(Recording(clip(kind), Options())) as recording:
        keyframes, count = recording.keyframes()
    assert count == COUNT and len(keyframes) >= COUNT // GOP - 1
    keyframe, calls = Keyframe(*map(int, keyframes[-2])), []
    first = keyframe.number + 8
    with closing(Recording(clip(kind), Options())) as recording:
        found = seen(recording.read(first, keyframe=keyframe, waiting=lambda: calls.append(1)))
    assert found == whole_run(clip(kind))[0][first:] and len(calls) <= 8


def with_edits(source, path, edits):
    """A copy of an MP4 that plays these (first frame, frames) pieces. Its index is at its end."""
    data = bytearray(source.read_bytes())
    with av.open(source) as container:
        ticks = round(1 / container.streams.video[0].time_base / 30)
    pieces = [struct.pack(">IiI", n * 1000 // 30, (at + 2) * ticks, 1 << 16) for at, n in edits]
    at = data.rindex(b"elst") + 8
    data[at : at + 16] = struct.pack(">I", len(edits)) + b"".join(pieces)
    for box in (b"moov", b"trak", b"edts", b"elst"):
        at = data.rindex(box) - 4
        size = int.from_bytes(data[at : at + 4]) + 12 * (len(edits) - 1)
        data[at : at + 4] = size.to_bytes(4)
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("kind", ["closed.mp4", "open.mp4"])
@pytest.mark.parametrize(
    "edits", [[(27, 165)], [(0, 60), (87, 105)], [(0, 60), (100, 90)], [(0, 120), (20, 60)]]
)
def test_edit_lists_are_followed(clip, tmp_path, kind, edits):
    path = with_edits(clip(kind), tmp_path / kind, edits)
    plain = [frame.pixels for frame in whole_run(clip(kind))[0]]
    played = [pixels for first, count in edits for pixels in plain[first : first + count]]
    assert [frame.pixels for frame in whole_run(path)[0]] == played
    passed = check_seeks(path, [5, 59, 60, 61, 100, 125, 149, 164])
    assert passed < 3 * GOP or len(edits) > 1


def test_a_stream_that_starts_between_keyframes_or_restarts_is_followed(clip, tmp_path):
    data = clip("open.ts").read_bytes()
    (tmp_path / "late.ts").write_bytes(data[len(data) // 188 // 7 * 188 :])
    assert check_seeks(tmp_path / "late.ts", range(3, 160, 26)) < 3 * GOP
    (tmp_path / "joined.ts").write_bytes(data * 2)
    assert check_seeks(tmp_path / "joined.ts", [150, 199, 200, 350]) < COUNT + GOP


def test_false_keyframes_are_not_started_from(tmp_path):
    refreshed = {"x264-params": f"intra-refresh=1:keyint={GOP}:bframes=0"}
    path = encode(tmp_path / "a.mp4", small_frames(COUNT), **refreshed)
    with closing(Recording(path, Options())) as recording:
        assert recording.keyframes()[0]
    assert check_seeks(path, [150]) >= 150


def test_lost_frames_keep_their_numbers_and_times(clip, tmp_path):
    data = bytearray(clip("closed.mp4").read_bytes())
    with av.open(clip("closed.mp4")) as container:
        packets = list(container.demux())[65:68]
        lost = sorted(round(packet.pts * packet.time_base * 30) for packet in packets)
    for packet in packets:
        data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    (tmp_path / "a.mp4").write_bytes(data)
    (whole, problem), (clean, _) = whole_run(tmp_path / "a.mp4"), whole_run(clip("closed.mp4"))
    assert {frame.number for frame in whole if frame.lost} >= set(lost) and "damaged" in problem
    assert [frame[:2] for frame in whole] == [frame[:2] for frame in clean]
    assert whole[80:] == clean[80:] and check_seeks(tmp_path / "a.mp4", [190]) < GOP


@pytest.mark.parametrize(
    "kind", ["open.mp4", "open.mkv", "open.ts", "open.avi", "hevc.mov", "vp9.webm", "mpeg4.avi"]
)
def test_damage_at_random_does_not_shift_a_seek(clip, tmp_path, kind):
    clean, noticed = whole_run(clip(kind))[0], 0
    for seed in range(6):
        chance, data = random.Random(seed), bytearray(clip(kind).read_bytes())
        size, at = (
            chance.choice([300, 2000, 8000]),
            chance.randrange(len(data) // 8, len(data) // 2),
        )
        data[at : at + size] = chance.choice([bytes(size), chance.randbytes(size)])
        (tmp_path / kind).write_bytes(data)
        check_seeks(tmp_path / kind, [70, 105, 150], intact={frame.pixels for frame in clean})
        whole, problem = whole_run(tmp_path / kind)
        noticed += bool(problem)
        if not kind.endswith(".avi"):
            assert whole[-1].time == clean[-1].time
    assert noticed
