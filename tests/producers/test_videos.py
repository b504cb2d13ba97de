"""Video as people have it. One batch tracks every generated clip."""

import io
import json
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
import pytest
from rig.clips import encode, sample_frames, woven
from rig.processes import rows, run

from eyestream.producers.decode.recording import Recording
from eyestream.shared.errors import InputError
from eyestream.shared.options import Options

COUNT = 36  # More than one run, and before the first blink.
EYE_DISTANCE = 80


def turned(degrees, mirror=False):
    return lambda stream: stream.set_display_rotation(degrees, hflip=mirror)


def stretched(ratio):
    return lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", ratio)


def with_cover(path, frames):
    """Cover art comes first and is larger, so that only its disposition tells it from the video."""
    with av.open(path, "w") as container:
        cover = container.add_stream("mjpeg", 30, width=800, height=800, pix_fmt="yuvj420p")
        cover.disposition = av.stream.Disposition.attached_pic
        video = container.add_stream("libx264", 30, {"crf": "16"}, width=640, height=360)
        container.mux([*cover.encode(av.VideoFrame(800, 800, "yuvj420p")), *cover.encode()])
        for frame in frames:
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "rgb24")))
        container.mux(video.encode())


def resized(frames, width, height):
    return [cv2.resize(frame, (width, height), interpolation=cv2.INTER_CUBIC) for frame in frames]


def make_copies(folder, frames):
    encode(folder / "plain.mp4", frames)
    for turns in (1, 2, 3):
        stored = [np.rot90(frame, -turns) for frame in frames]
        encode(folder / f"turned{turns}.mov", stored, prepare=turned(90 * turns))
    encode(folder / "flipped.mp4", [frame[:, ::-1] for frame in frames], prepare=turned(0, True))
    encode(folder / "ten_bit.mkv", frames, "libx265", "yuv420p10le")
    encode(folder / "rgb.mkv", frames, "libx264rgb", "rgb24")
    encode(folder / "packed.avi", frames, "rawvideo", "yuyv422")
    encode(folder / "bottom_up.avi", frames, "rawvideo", "bgr24")
    encode(folder / "full_range.avi", frames, "mjpeg", "yuvj422p", full_range=True, qmax=2)
    encode(
        folder / "padded.webm",
        [f[:359, :611] for f in frames],
        "libvpx",
        b="4M",
        deadline="realtime",
    )
    encode(folder / "wide_pixels.mp4", resized(frames, 320, 360), prepare=stretched(Fraction(2)))
    tall = [np.rot90(frame, -1) for frame in resized(frames, 640, 240)]
    encode(
        folder / "turned_wide_pixels.mp4",
        tall,
        prepare=lambda stream: (turned(90)(stream), stretched(Fraction(3, 2))(stream)),
    )
    encode(folder / "large.mp4", resized(frames, 3200, 1800), preset="ultrafast")
    encode(folder / "no_timestamps.h264", frames)
    encode(folder / "reordered.avi", frames, bf=3)
    encode(folder / "open_gop.mp4", frames, **{"x264-params": "open-gop=1:keyint=10:bframes=3"})
    encode(folder / "no_duration.webm", frames, "libvpx", b="4M", muxer={"live": "1"})
    encode(folder / "odd: name %d.mp4", frames)
    for name, first_row in (("top_field_first", 0), ("bottom_field_first", 1)):
        # The second field of each frame shows the face far from where the first does.
        moments = [moment for frame in frames for moment in (frame, np.roll(frame, 12, axis=1))]
        encode(folder / f"{name}.mp4", woven(moments, first_row), first_row=first_row)
    with_cover(folder / "cover.mp4", frames)
    tagged = encode(
        folder / "latin1.avi", frames, prepare=lambda s: s.metadata.update(title="Cafe")
    )
    assert b"Cafe" in tagged.read_bytes()
    tagged.write_bytes(tagged.read_bytes().replace(b"Cafe", "Café".encode("latin-1")))


# What each copy's coordinates are multiplied by to give the plain clip's.
SCALES = {"wide_pixels": (2, 1), "turned_wide_pixels": (1, 1.5), "large": (0.2, 0.2)}
COPIES = [
    *("turned1", "turned2", "turned3", "flipped", "ten_bit", "rgb", "packed", "bottom_up"),
    *("full_range", "padded", "no_timestamps", "reordered", "open_gop", "no_duration", "cover"),
    *("odd: name %d", "latin1", "top_field_first", "bottom_field_first", *SCALES),
]
VARIABLE = [5000 + 40 * i + 700 * (i > 20) - 13 * (i % 2) for i in range(COUNT)]


@pytest.fixture(scope="module")
def tracks(tmp_path_factory):
    folder, frames = tmp_path_factory.mktemp("clips"), sample_frames()[:COUNT]
    make_copies(folder, frames)
    encode(folder / "variable.mkv", frames, pts=VARIABLE)
    parts = (frames[:20], resized(frames[20:], 960, 540))
    joined = [encode(folder / ".part.ts", part).read_bytes() for part in parts]
    (folder / "joined.ts").write_bytes(b"".join(joined))
    done = run("track", folder, "-o", f"{folder}/out/")
    assert done.returncode == 0, done.stderr
    return lambda name: rows(folder / "out" / f"{name}.csv")


def eyes(table):
    names = ("left_x", "left_y", "right_x", "right_y")
    return np.array([[float(row[name]) for name in names] for row in table]).reshape(-1, 2, 2)


def times(table):
    return np.array([float(row["time"]) for row in table])


@pytest.mark.parametrize("name", COPIES)
def test_a_copy_gives_the_same_eyes_and_times(tracks, name):
    found = eyes(tracks(name)) * SCALES.get(name, 1)
    assert np.linalg.norm(found - eyes(tracks("plain")), axis=2).max() < 0.03 * EYE_DISTANCE
    assert times(tracks(name)) == pytest.approx(np.arange(COUNT) / 30, abs=0.001)


def test_times_come_from_the_timestamps(tracks):
    assert times(tracks("variable")) == pytest.approx((np.array(VARIABLE) - 5000) / 1000)


def test_a_change_of_size_and_a_restart_of_timestamps_are_followed(tracks):
    found = eyes(tracks("joined"))
    found[20:] /= 1.5
    assert np.linalg.norm(found - eyes(tracks("plain")), axis=2).max() < 0.03 * EYE_DISTANCE
    assert times(tracks("joined")) == pytest.approx(np.arange(COUNT) / 30, abs=0.001)


def test_decoding_one_file_on_every_core_gives_the_same_rows(tmp_path):
    x264 = {"x264-params": "open-gop=1:keyint=10:bframes=3"}
    clips = [encode(tmp_path / f"{name}.mp4", sample_frames()[:75], **x264) for name in "ab"]
    alone, batch = rows(run("track", clips[0]).stdout), rows(run("track", *clips).stdout)
    assert len(alone) == 75 and alone == batch[:75]


KINDS = {
    "h264.mp4": {"muxer": {"movflags": "faststart"}},
    "hevc.mp4": {"codec": "libx265", "muxer": {"movflags": "faststart"}},
    "fragmented.mp4": {"muxer": {"movflags": "frag_keyframe+empty_moov"}, "g": 20},
    "h264.mkv": {},
    "vp8.webm": {"codec": "libvpx", "b": "1M", "deadline": "realtime"},
    "h264.flv": {},
    "h264.ts": {},
    "mpeg4.avi": {"codec": "mpeg4", "b": "1M"},
}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return {k: encode(folder / k, sample_frames()[:60], **KINDS[k]).read_bytes() for k in KINDS}


def cut(data):
    return data[: len(data) * 2 // 3]


def scrambled(data):
    # From the start of a packet: FFmpeg cannot see damage that lies wholly inside an HEVC slice.
    with av.open(io.BytesIO(data)) as container:
        start = [packet.pos for packet in container.demux(video=0)][35]
    return data[:start] + np.random.default_rng(0).bytes(1000) + data[start + 1000 :]


@pytest.mark.parametrize("harm", [cut, scrambled])
def test_a_harmed_file_gives_what_can_be_read_and_says_so(tmp_path, whole, harm):
    for kind, data in whole.items():
        (tmp_path / f"{kind}{Path(kind).suffix}").write_bytes(harm(data))
    done = run("track", tmp_path, "-o", tmp_path / "t.csv")
    sources = json.loads((tmp_path / "t.csv.meta.json").read_text())["sources"]
    assert done.returncode == 1 and len(sources) == len(KINDS)
    for source in sources:
        assert 15 < source["frames"] <= 60, source
        assert "cut short" in source["problem"] or "damaged" in source["problem"], source
        assert source["problem"] in done.stderr
    assert len({(row["source"], row["frame"]) for row in rows(tmp_path / "t.csv")}) == sum(
        source["frames"] for source in sources
    )


@pytest.mark.parametrize("kind", ["h264.mp4", "hevc.mp4", "h264.mkv"])
@pytest.mark.parametrize("harm", [cut, scrambled])
def test_harm_is_noticed_when_a_file_has_every_core(tmp_path, whole, kind, harm):
    (tmp_path / kind).write_bytes(harm(whole[kind]))
    done = run("track", tmp_path / kind)
    assert done.returncode == 1 and len(rows(done.stdout)) > 15
    assert "cut short" in done.stderr or "damaged" in done.stderr


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile private.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nprivate.ts\n#EXT-X-ENDLIST\n",
    ],
)
@pytest.mark.parametrize("name", ["upload.mp4", "upload.m3u8"])
def test_a_text_file_cannot_open_its_neighbour(tmp_path, whole, text, name):
    (tmp_path / "private.ts").write_bytes(whole["h264.ts"])
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="not a video"):
        Recording(tmp_path / name, Options())


def test_awkward_files_from_other_projects(data):
    done = run("track", data / "formats")
    assert done.returncode == 0, done.stderr
    last = {row["source"]: row for row in rows(done.stdout)}
    expected = rows(data / "formats" / "expected.csv")
    assert len(last) == len(expected)
    for file in expected:
        row = last[file["file"].rpartition(".")[0]]
        assert int(row["frame"]) + 1 == int(file["frames"])
        assert float(row["time"]) == pytest.approx(float(file["last_time"]), abs=0.0006)
