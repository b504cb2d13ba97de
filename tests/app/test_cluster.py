"""The service on a real Redis Cluster of three masters with replicas."""

import shutil
import time

import pytest
from rig.clips import SAMPLE
from rig.cluster import RedisCluster
from rig.processes import Service, assert_accounted_for, grows, rows, wait_for


@pytest.fixture
def cluster():
    with RedisCluster() as cluster:
        yield cluster


def test_a_batch_and_a_camera_outlast_moving_slots_and_a_killed_master(
    cluster, tmp_path, rtsp, clip, sample_csv
):
    (tmp_path / "in").mkdir()
    for number in range(24):
        shutil.copy(SAMPLE, tmp_path / f"in/{number}.mp4")
    with Service(cluster.url, tmp_path / "out") as service:
        door = service.folder / "door.csv"
        service.start("work"), service.collect()
        producer = service.start("produce", "--media", tmp_path / "in", "--decoders", 1)
        service.run("source", "add", "door", rtsp.play(clip))
        grows(door)
        assert service.run("track", SAMPLE).stdout == sample_csv
        [files] = [each for each in producer.family("producer") if each.nice() == 0]
        files.suspend()
        waiting = service.start("submit", tmp_path / "in", "--wait")
        wait_for(lambda: "queued 24 files" in waiting.log)
        masters = cluster.masters()
        assert all(master.client.keys("*:job:*") for master in masters)

        def let_it_work():
            files.resume(), time.sleep(0.05), files.suspend()

        for slot in cluster.busy_slots(masters[0]):
            cluster.move_slot(slot, masters[0], masters[1], let_it_work)
        files.resume()
        masters[1].kill()
        wait_for(cluster.is_up, "the failover")
        assert waiting.wait() == 0
        grows(door)
        assert [job["state"] for job in service.jobs().values()] == ["finished"] * 24
        assert "Traceback" not in service.logs and all(
            each.running for each in service.programs[:3]
        )
    assert_accounted_for(rows(door))
    for number in range(24):
        assert (service.folder / f"{number}.csv").read_text() == sample_csv.replace(
            "sample,", f"{number},"
        )
