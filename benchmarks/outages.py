"""How soon every role goes on after trouble with Redis, on one server and on a cluster.

Usage: python benchmarks/outages.py DATA [long] [short] [failover] [cluster]
"""

import os
import random
import signal
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from rig.clips import SAMPLE, loop, sample_frames
from rig.cluster import RedisCluster
from rig.measure import table
from rig.processes import (
    RedisServer,
    Service,
    assert_accounted_for,
    free_port,
    get,
    rows,
    run,
    wait_for,
)
from rig.rtsp import RtspServer, camera_clip

QUICK_SYNC = ("--repl-diskless-sync-delay", 0)
WATCHED = ("Camera", "`produce FILE`", "Submitted file", "`track --redis`", "Dashboard")


def has_new_face(track, since):
    with track.open("rb") as file:
        file.seek(max(0, track.stat().st_size - 2000))
        last = [line.split(b",") for line in file.read().split(b"\n")[1:-1]]
    return any(float(cells[3]) > since and cells[5] for cells in last)


def grows_from_now(track):
    """A test of whether a file's track has rows beyond those that it has now."""
    unfinished = track.with_name(track.name + ".partial")
    size = unfinished.stat().st_size

    def has_grown():
        try:
            return unfinished.stat().st_size > size
        except FileNotFoundError:
            raise RuntimeError(f"{track} was finished before the trouble was over") from None

    return has_grown


@contextmanager
def everything(url, folder):
    """Every role at work. Gives a function that times how long each takes to go on."""
    video, port = loop(SAMPLE, folder / "v.mp4", 900), free_port()
    tracks = [folder / "out/given.csv", folder / "out/submitted.csv", folder / "t.csv"]
    with RtspServer(folder) as rtsp, Service(url, folder / "out") as service:
        door = service.folder / "door.csv"
        service.start("work"), service.collect(), service.start("dashboard", "--port", port)
        service.start("produce", "--media", folder)
        service.run(
            "source", "add", "door", rtsp.play(camera_clip(folder / "c.mp4", sample_frames()))
        )
        wait_for(lambda: rows(door))
        jobs = [
            service.start("produce", video, "--name", "given"),
            service.start("submit", video, "--name", "submitted", "--wait"),
            service.start("track", video, "-o", tracks[2], "--workers", 0),
        ]
        wait_for(lambda: all(rows(Path(f"{track}.partial")) for track in tracks))

        def seconds_to_go_on():
            back, began = time.time(), time.monotonic()
            tests = [lambda: has_new_face(door, back), *map(grows_from_now, tracks)]
            tests.append(lambda: get(port, "/status")[0] == 200)
            with ThreadPoolExecutor(len(tests)) as pool:
                return list(
                    pool.map(lambda test: wait_for(test) and time.monotonic() - began, tests)
                )

        yield seconds_to_go_on
        assert [job.wait(900) for job in jobs] == [0, 0, 0]
        assert (
            all(role.running for role in service.programs[:4]) and "Traceback" not in service.logs
        )
    assert_accounted_for(rows(door))
    expected = run("track", video).stdout
    for track, name in zip(tracks, ("given", "submitted", "v"), strict=True):
        assert track.read_text() == expected.replace("\nv,", f"\n{name},")


def shown(title, seconds):
    return title, *(f"{each:.1f}" for each in seconds)


def long(_, folder):
    with RedisServer() as server, everything(server.url, folder) as seconds_to_go_on:
        server.kill(), time.sleep(300), server.start()
        yield shown("Killed for five minutes, and back empty", seconds_to_go_on())
        server.signal(signal.SIGSTOP), time.sleep(60), server.signal(signal.SIGCONT)
        yield shown("Frozen for a minute", seconds_to_go_on())


def short(_, folder):
    chance = random.Random(1)
    with RedisServer() as server, everything(server.url, folder) as seconds_to_go_on:
        for _ in range(50):
            time.sleep(chance.uniform(0.1, 0.8))
            server.kill(), time.sleep(chance.uniform(0.5, 2)), server.start()
        yield shown("Killed 50 times, for 0.5 to 2 s", seconds_to_go_on())


def replication_is(server, name, value):
    return server.client.info("replication").get(name) == value


def failover(_, folder):
    with (
        RedisServer(*QUICK_SYNC) as master,
        RedisServer(*QUICK_SYNC, "--replicaof", "127.0.0.1", master.port) as replica,
        everything(master.url, folder) as seconds_to_go_on,
    ):
        for old, new in ((master, replica), (replica, master)):
            wait_for(partial(replication_is, new, "master_link_status", "up"))
            old.client.execute_command("FAILOVER")
            wait_for(partial(replication_is, old, "master_failover_state", "no-failover"))
            yield shown(
                f"`FAILOVER` to the {'replica' if new is replica else 'first server again'}",
                seconds_to_go_on(),
            )


def cluster(data, folder):
    """A batch and twelve cameras on three masters, of which each is killed or frozen in turn."""
    (folder / "in").mkdir()
    clip = loop(data / "videos/webcam_smile.mp4", folder / "clip.mp4", 20)
    for number in range(240):
        os.link(clip, folder / f"in/{number}.mp4")
    with (
        RedisCluster() as nodes,
        RtspServer(folder) as rtsp,
        Service(nodes.url, folder / "out") as service,
    ):
        url = rtsp.play(
            camera_clip(folder / "c.mp4", [frame[::2, ::2] for frame in sample_frames()])
        )
        service.start("work"), service.collect(), service.start("produce", "--media", folder)
        cameras = [service.folder / f"camera{number}.csv" for number in range(12)]
        for camera in cameras:
            service.run("source", "add", camera.stem, url)
        wait_for(lambda: all(map(rows, cameras)))
        waiting = service.start("submit", folder / "in", "--wait")
        wait_for(lambda: "queued" in waiting.log)
        masters = nodes.masters()
        before = [master.client.info()["total_commands_processed"] for master in masters]
        time.sleep(15)
        done = [
            m.client.info()["total_commands_processed"] - b
            for m, b in zip(masters, before, strict=True)
        ]
        jobs = [len(master.client.keys("*:job:*")) for master in masters]
        print(f"\nJobs on each master: {jobs}; commands: {[f'{n / sum(done):.0%}' for n in done]}")

        def seconds_to_go_on():
            back = time.time()
            wait_for(lambda: all(has_new_face(camera, back) for camera in cameras))
            assert waiting.running
            return f"{time.time() - back:.1f}"

        def trouble():
            for slot in nodes.busy_slots(masters[0])[:2]:
                nodes.move_slot(slot, masters[0], masters[1])
            yield "Two shards' slots moved", seconds_to_go_on()
            for how, master in zip(("killed", "killed", "frozen"), masters, strict=True):
                wait_for(nodes.is_whole)
                others = [server for server in nodes.servers if server is not master]
                master.kill() if how == "killed" else master.signal(signal.SIGSTOP)
                wait_for(lambda: nodes.is_up(others), "the failover")  # noqa: B023
                yield f"A master {how}", seconds_to_go_on()
                master.start() if how == "killed" else master.signal(signal.SIGCONT)

        table(
            "Seconds from the cluster's return",
            ("Trouble", "Until all 12 cameras go on"),
            trouble(),
        )
        assert waiting.wait(900) == 0 and "Traceback" not in service.logs
    expected = run("track", clip).stdout
    for number in range(240):
        assert (service.folder / f"{number}.csv").read_text() == expected.replace(
            "clip,", f"{number},"
        )
    for camera in cameras:
        assert_accounted_for(rows(camera))
    print("\nEvery track has the bytes of `track`, and every camera's frame has one row.")


def main():
    data, wanted = Path(sys.argv[1]).resolve(), sys.argv[2:]

    def single_server():
        for part in (long, short, failover):
            if part.__name__ in wanted or not wanted:
                with tempfile.TemporaryDirectory() as scratch:
                    yield from part(data, Path(scratch))

    if wanted != ["cluster"]:
        table("Seconds from Redis's return to new rows", ("Redis was", *WATCHED), single_server())
        print("\nEvery track has the bytes of `track`, and every camera's frame has one row.")
    if "cluster" in wanted or not wanted:
        with tempfile.TemporaryDirectory() as scratch:
            cluster(data, Path(scratch))


if __name__ == "__main__":
    main()
