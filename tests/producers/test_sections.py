"""Decoding a file in sections gives exactly the rows of a plain decode, or is abandoned."""

import os
import textwrap

import av
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.clips import encode, sample_frames
from rig.processes import KEYS, RedisServer, Service, rows, wait_for

from eyestream.producers.decode.recording import Keyframe
from eyestream.producers.files.sections import LEADING, SHORTEST, choose_split
from eyestream.shared.store.files import Section

KINDS = {
    "open.mp4": {"x264-params": "open-gop=1:keyint=30:bframes=5:b-adapt=0"},
    "hevc.mp4": {"codec": "libx265", "x265-params": "log-level=none:keyint=45:bframes=4:b-adapt=0"},
    "variable.mkv": {"g": 40, "pts": [3000 + 40 * i + 9 * (i % 3) for i in range(720)]},
}
# `produce` runs this as it starts. Its first section waits for another to begin, so that sections
# are tried on a machine of any speed, and each section says where it begins.
WATCH = """
from eyestream.producers.decode.recording import Recording
from eyestream.producers.files.decoding import Decoding
begun, publish, send, read = [], Decoding._publish, Decoding._send, Recording.read

def watched_publish(self, *given):
    begun.append(self._lease.first)
    print("section", self._lease.first, "plain" if self._lease.plain else "sought", file=sys.stderr)
    return publish(self, *given)

def watched_send(self, run, block, expected, splittable):
    while run.first and splittable and len(begun) < 2:
        time.sleep(0.01)
    return send(self, run, block, expected, splittable)

def misnumbered(self, number=0, **rest):
    frames = read(self, number + bool(number), **rest)
    return (each._replace(number=each.number - bool(number)) for each in frames)

Decoding._publish, Decoding._send = watched_publish, watched_send
if "MISNUMBER" in os.environ:
    Recording.read = misnumbered
"""


def small_frames(count=720):
    return ([frame[:240:2, 160:480:2] for frame in sample_frames()] * 6)[:count]


@pytest.fixture(scope="module")
def in_sections(tmp_path_factory):
    """Tracks a file with three decoders, and checks its rows against those of one decoder."""
    folder = tmp_path_factory.mktemp("sections")
    head = 'import os, sys, time\nif "--decoders=3" in sys.orig_argv:'
    (folder / "sitecustomize.py").write_text(head + textwrap.indent(WATCH, "    "))
    with RedisServer() as server, Service(server.url, folder / "out") as service:
        service.start("work"), service.collect()

        def track(video, *options, **variables):
            output, env = (
                service.folder / f"{video.stem}.csv",
                os.environ | {"PYTHONPATH": str(folder)},
            )
            plain = service.run("produce", video, "--decoders=1", *options)
            expected = output.read_text()
            output.unlink()
            done = service.run("produce", video, "--decoders=3", *options, env=env | variables)
            assert output.read_text() == expected and done.returncode == plain.returncode
            output.unlink()
            sections = [
                line.split()[1:] for line in done.stderr.splitlines() if line.startswith("section")
            ]
            assert any(first != "0" and how == "sought" for first, how in sections)
            return rows(expected), [how for _, how in sections], done

        yield track


@pytest.mark.parametrize("kind", KINDS)
def test_sections_give_the_rows_of_a_plain_decode(tmp_path, in_sections, kind):
    table, how, _ = in_sections(encode(tmp_path / kind, small_frames(), **KINDS[kind]))
    assert len(table) == 720 and "plain" not in how


def test_a_part_of_a_file_is_shared_too(tmp_path, in_sections):
    table, how, _ = in_sections(
        encode(tmp_path / "part.mp4", small_frames(), g=30), "--start", 3.3, "--end", 21
    )
    assert [int(row["frame"]) for row in table] == list(range(99, 630)) and "plain" not in how


def test_sections_numbered_wrongly_never_reach_the_track(tmp_path, in_sections):
    table, how, _ = in_sections(encode(tmp_path / "wrong.mp4", small_frames(), g=30), MISNUMBER="1")
    assert len(table) == 720 and how[-1] == "plain"


def test_damage_in_any_section_is_told_and_its_frames_keep_their_numbers(tmp_path, in_sections):
    path = encode(tmp_path / "damaged.mp4", small_frames(), g=30, bf=0)
    data = bytearray(path.read_bytes())
    with av.open(path) as container:
        for packet in list(container.demux())[86:89]:
            data[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    path.write_bytes(data)
    table, _, done = in_sections(path)
    assert done.returncode == 1 and "damaged near frame 86" in done.stderr
    assert len(table) == 720
    assert [int(row["frame"]) for row in table if row["status"] == "error"] == [86, 87, 88]


def test_a_change_of_size_that_moves_the_runs_leads_to_a_plain_decode(tmp_path, in_sections):
    parts = (small_frames(50), [frame[:100, :140] for frame in small_frames(670)])
    stamps = (range(0, 2000, 40), range(2000, 99_000, 40))
    halves = [
        encode(tmp_path / f"{at}.ts", parts[at], g=25, bf=0, pts=list(stamps[at])) for at in (0, 1)
    ]
    (tmp_path / "sizes.ts").write_bytes(b"".join(half.read_bytes() for half in halves))
    table, how, _ = in_sections(tmp_path / "sizes.ts")
    assert len(table) == 720 and how[-1] == "plain"


def test_a_file_that_is_replaced_half_way_is_never_mixed(server, service, tmp_path, long_clip):
    video = tmp_path / "a.mp4"
    video.write_bytes(long_clip.read_bytes())
    worker, _ = service.start("work"), service.collect()
    producer = service.start("produce", video, "--decoders", 1)
    wait_for(lambda: rows(service.folder / "a.csv.partial"))
    worker.kill()
    encode(tmp_path / "b.mp4", small_frames() * 8, preset="ultrafast").replace(video)
    server.client.delete(KEYS + "queued")
    worker.start()
    assert producer.wait() == 1 and "the file has changed" in producer.log


@given(
    st.integers(0, 500),
    st.integers(1, 4000),
    st.integers(25, 900),
    st.integers(0, 99),
    st.integers(4, 32),
)
def test_a_split_lies_on_a_runs_boundary_and_leaves_both_parts_enough(
    reached, left, gop, skipped, length
):
    keyframes = [Keyframe(number, 0, 0, 0) for number in range(gop, skipped + reached + left, gop)]
    choice = choose_split(
        [Section(reached, None, False)], length, keyframes, skipped, reached + left
    )
    assert choice or left < 2 * (SHORTEST + LEADING + length) + 2 * gop
    if choice:
        first, keyframe = choice
        assert (first - reached) % length == 0 and SHORTEST <= first - reached <= left - SHORTEST
        assert LEADING <= skipped + first - keyframe.number < LEADING + length
