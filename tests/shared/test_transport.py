"""Shared memory, and the regions that a camera sends to other hosts."""

import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rig.clips import sample_frames
from rig.processes import wait_for

from eyestream.shared.errors import InputError
from eyestream.shared.packing import pack
from eyestream.shared.transport import memory, regions
from eyestream.shared.transport.receiver import Pixels, Receiver


@pytest.fixture(params=["abstract", "folder"])
def producer(request, monkeypatch, tmp_path_factory):
    if request.param == "folder":
        monkeypatch.setenv("EYESTREAM_SOCKETS", str(tmp_path_factory.mktemp("s")))
    return memory.Memory()


def test_a_worker_reads_a_block_and_notices_when_it_is_reused(producer):
    worker, blocks = memory.Mappings(), []
    for side in (10, 3000, 10):  # The second makes the memory grow.
        blocks.append(block := producer.take((1, side, side)))
        block.frames[:] = side % 256
        frames, is_intact = worker.view(producer.name, block.offset, block.serial, (1, side, side))
        assert (frames == side % 256).all() and is_intact() and not frames.flags.writeable
    producer.give_back(block)
    assert producer.take((1, 9, 9)).offset == block.offset and not is_intact()
    assert worker.view(producer.name, block.offset, block.serial, (1, 10, 10)) is None
    assert worker.view(producer.name, 1 << 40, 1, (1, 10, 10)) is None
    assert worker.view("../elsewhere", 0, 1, (1, 10, 10)) is None


def test_idle_memory_is_given_back_and_forgets_its_faces(producer, monkeypatch):
    monkeypatch.setattr(memory, "IDLE_SECONDS", 0)
    used, idle = (producer.take((1, 2000, 2000)) for _ in range(2))
    used.frames[:] = idle.frames[:] = 7
    producer.give_back(idle), producer.release_idle()
    assert used.frames.all() and not idle.frames.any()


def test_another_user_is_not_given_the_memory():
    if os.geteuid():
        pytest.skip("needs root, to be another user")
    producer = memory.Memory()
    code = f"""
import array, os, socket, sys
os.setuid(int(sys.argv[1]))
with socket.socket(socket.AF_UNIX) as peer:
    peer.connect("\\0eyestream-{producer.name}")
    print(len(socket.recv_fds(peer, 1, 1)[1]))
"""
    given = [subprocess.check_output([sys.executable, "-c", code, user]) for user in ("0", "12345")]
    assert given == [b"1\n", b"0\n"]


def test_a_killed_producers_memory_is_freed(service, long_clip):
    worker, _ = service.start("work"), service.collect()
    producer = service.start("produce", long_clip)

    def mapped():
        maps = (each for process in worker.family() for each in process.memory_maps())
        return any("eyestream-frames" in each.path for each in maps)

    wait_for(mapped)
    producer.kill()
    wait_for(lambda: not mapped())


def test_a_run_past_the_size_limit_is_refused():
    with pytest.raises(InputError, match="is over 75497472"):
        Receiver().receive(None, pack(Pixels((1, 9000, 9000))))


@given(st.floats(-50, 700), st.floats(-50, 400), st.floats(8, 300))
def test_regions_hold_all_that_is_within_four_eye_distances(x, y, distance):
    image = sample_frames()[0][..., 1] // 2 + 64
    rebuilt = regions.assemble(regions.around(image, [(x, y, distance)]), image.shape)
    reach, step = 4 * distance - 1, int(distance // 32)
    rows, columns = (
        slice(max(0, int(middle - reach)), max(0, min(int(middle + reach), side - step)))
        for middle, side in zip((y, x), image.shape, strict=True)
    )
    errors = np.abs(rebuilt[rows, columns].astype(int) - image[rows, columns])
    assert rebuilt[rows, columns].all() and (not errors.size or errors.mean() < 2 + step)
