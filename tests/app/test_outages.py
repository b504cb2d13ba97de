"""Trouble with Redis is waited out, and a role that is stuck says so."""

import os
import signal
import time
from threading import Event, Thread

import pytest
from rig.clips import SAMPLE
from rig.processes import (
    EYESTREAM,
    Program,
    RedisServer,
    Service,
    assert_accounted_for,
    free_port,
    get,
    grows,
    listens,
    rows,
    wait_for,
)


def test_no_number_of_failed_tries_uses_up_the_connections(server):
    port = free_port()
    with Program(*EYESTREAM, "dashboard", "--redis", server.url, "--port", port):
        wait_for(lambda: listens(port))
        server.kill()
        assert {get(port, "/readyz")[0] for _ in range(300)} == {503}
        server.start()
        assert get(port, "/readyz")[0] == 200


@pytest.mark.parametrize(
    "trouble",
    [("CONFIG", "SET", "min-replicas-to-write", 1), ("REPLICAOF", "127.0.0.1", "DEAD")],
    ids=["NOREPLICAS", "READONLY"],
)
def test_a_server_that_takes_no_writes_is_waited_for(server, service, sample_csv, trouble):
    roles = [service.start("work"), service.collect()]
    wait_for(lambda: service.status()["workers"] and "collecting" in roles[1].log)
    roles[0].signal(signal.SIGSTOP)
    roles.append(service.start("produce", SAMPLE))
    wait_for(service.sources)
    server.client.execute_command(*(free_port() if part == "DEAD" else part for part in trouble))
    roles[0].signal(signal.SIGCONT)
    wait_for(lambda: all("Trying again" in role.log or not role.running for role in roles))
    server.client.execute_command("REPLICAOF", "NO", "ONE")
    server.client.config_set("min-replicas-to-write", 0)
    assert roles[2].wait() == 0 and roles[0].running and roles[1].running
    assert (service.folder / "sample.csv").read_text() == sample_csv


def test_every_role_follows_a_failover_to_a_replica(
    tmp_path, rtsp, clip, long_clip, long_csv, sample_csv
):
    quick = ("--repl-diskless-sync-delay", 0)
    with (
        RedisServer(*quick) as master,
        RedisServer(*quick, "--replicaof", "127.0.0.1", master.port) as replica,
        Service(master.url, tmp_path / "out") as service,
    ):
        wait_for(lambda: replica.client.info("replication")["master_link_status"] == "up")
        door = service.folder / "door.csv"
        roles = [
            service.start("work"),
            service.collect(),
            service.start("produce", rtsp.play(clip), "--name", "door"),
        ]
        grows(door)
        jobs = [
            service.start("produce", long_clip),
            service.start("track", long_clip, "-o", tmp_path / "t.csv"),
        ]
        wait_for(lambda: rows(service.folder / "long.csv.partial"))
        master.client.execute_command("FAILOVER")
        wait_for(lambda: replica.client.info("replication")["role"] == "master")
        assert [job.wait() for job in jobs] == [0, 0]
        grows(door)
        assert (
            all(role.running for role in roles) and service.sources()["door"]["state"] == "running"
        )
    assert (service.folder / "long.csv").read_text() == (tmp_path / "t.csv").read_text() == long_csv
    assert_accounted_for(rows(door))


def test_a_cameras_counters_never_fall_and_its_times_stay_true(server, service, rtsp, clip):
    port, door, seen, done = free_port(), service.folder / "door.csv", [], Event()
    service.start("work", "--monitor", port)
    collector = service.collect()
    service.start("produce", rtsp.play(clip), "--name", "door")
    grows(door, 45)

    def scrape():
        while not done.wait(0.02):
            lines = get(port, "/metrics")[1].splitlines()
            seen.extend(
                float(line.split()[-1])
                for line in lines
                if line.startswith("eyestream_source_frames_total")
            )

    (scraper := Thread(target=scrape)).start()
    try:
        wait_for(lambda: seen and seen[-1])
        collector.kill(), server.kill(), time.sleep(1), server.start()
        wait_for(service.sources)
        collector.start()
        count = len(seen)
        grows(door, 45), wait_for(lambda: len(seen) > count)
    finally:
        done.set(), scraper.join()
    assert seen == sorted(seen)
    table = rows(door)
    assert_accounted_for(table)
    assert not door.with_name("door.csv.outages.jsonl").exists()


def test_a_role_whose_loop_is_stuck_fails_its_health_check(service, tmp_path):
    ports = [free_port() for _ in range(3)]
    worker, producer = (
        service.start("work", "--monitor", ports[0]),
        service.start("produce", "--monitor", ports[1]),
    )
    service.collect("--monitor", ports[2])
    wait_for(lambda: service.status()["workers"] and all(map(listens, ports)))
    time.sleep(2)
    assert [get(port, "/healthz")[0] for port in ports] == [200] * 3
    # A pipe that nobody writes to stands in for a file system that hangs.
    os.mkfifo(service.folder / ".sample.csv.checkpoint")
    service.start("produce", SAMPLE)
    frozen = [worker.family("worker")[0], producer.family("producer")[0]]
    for child in frozen:
        child.suspend()
    wait_for(lambda: [get(port, "/healthz")[0] for port in ports] == [503] * 3)
    for child in frozen:
        child.resume()
    wait_for(lambda: [get(port, "/healthz")[0] for port in ports[:2]] == [200] * 2)
