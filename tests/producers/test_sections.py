"""Decoding a file in sections gives exactly the runs of a plain decode, or is abandoned."""

import time
from contextlib import closing, nullcontext
from zlib import crc32

import av
import numpy as np
import pytest
from rig.clips import encode, sample_frames
from rig.processes import rows, run

from eyestream.producers.decode.recording import Recording
from eyestream.producers.files.runs import cut_runs
from eyestream.producers.files.sections import SeamMismatch, Sections, worth_splitting
from eyestream.shared.messages import Job
from eyestream.shared.options import Options
from eyestream.shared.transport import Place

JOB = Job("a", "a", "file", "a", "/a.mp4", "", Options())
KINDS = {
    "closed": {"g": 50},
    "open": {"x264-params": "open-gop=1:keyint=30:bframes=5:b-adapt=0"},
    "hevc": {"codec": "libx265", "x265-params": "log-level=none:keyint=45:bframes=4:b-adapt=0"},
    "variable": {"g": 40, "pts": [3000 + 40 * i + 9 * (i % 3) for i in range(720)]},
    "fragmented": {"g": 40, "muxer": {"movflags": "frag_keyframe+empty_moov"}},
}


def small_clip(path, **settings):
    return encode(path, [frame[:240:2, 160:480:2] for frame in sample_frames()] * 6, **settings)


def reserve(_, shape):
    return nullcontext(Place(np.empty(shape, np.uint8)))


def in_sections(path, threads):
    sent = []

    def send(run, place):
        sent.append((run, crc32(place.pixels.data)))
        time.sleep(0.003)  # Lets the other threads take their share.

    with closing(Recording(path, Options())) as recording:
        index = recording.index()
    assert worth_splitting(*index)
    return Sections(JOB, path, *index, threads, reserve, send).publish(), sent


@pytest.mark.parametrize("kind", KINDS)
def test_sections_give_the_runs_of_a_plain_decode(tmp_path, kind):
    path = small_clip(tmp_path / "a.mp4", **KINDS[kind])
    with closing(Recording(path, Options())) as recording:
        runs = cut_runs(recording.frames(), JOB, None, True, reserve)
        plain = [(run, crc32(place.pixels.data)) for run, place in runs]
    for threads in (2, 4):
        count, sent = in_sections(path, threads)
        assert count == 720 and sent != plain
        assert sorted(sent, key=lambda pair: pair[0].first) == plain


def test_a_file_whose_index_lies_is_decoded_plainly(tmp_path):
    honest, liar = small_clip(tmp_path / "a.mp4", g=1000, bf=0, sc_threshold=0), tmp_path / "b.mp4"
    with av.open(honest) as source, av.open(liar, "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        for number, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.stream, packet.is_keyframe = stream, number % 30 == 0
            target.mux(packet)
    with pytest.raises(SeamMismatch):
        in_sections(liar, 2)
    assert run("track", liar, "--name", "a").stdout == run("track", honest).stdout


def test_sections_numbered_wrongly_never_reach_the_track(tmp_path):
    # Packets that give no frame make the index's numbers too high for every later section.
    path = small_clip(tmp_path / "a.mp4", g=30, bf=0)
    data = bytearray(path.read_bytes())
    with av.open(path) as container:
        for packet in list(container.demux())[326:329]:
            data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(data)
    (tmp_path / "b.mp4").write_bytes(data)
    alone, batch = run("track", path), rows(run("track", path, tmp_path / "b.mp4").stdout)
    assert alone.returncode == 1 and "damaged" in alone.stderr
    assert rows(alone.stdout) == batch[:717] and batch[717]["source"] == "b"
