"""One deployment with many slow cameras and a long queue, beside one with few fast cameras.

Each has about the same frames a second in all. The cameras are real RTSP connections to a small
picture. The jobs wait, since the producer that may read them is not started.
Usage: python benchmarks/crowd.py [--cameras 1000] [--jobs 10000] [--cluster]
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
from rig.clips import encode, sample_frames
from rig.cluster import RedisCluster
from rig.measure import cpu_seconds, megabytes, table
from rig.processes import RedisServer, Service, wait_for
from rig.rtsp import RtspServer

from eyestream.shared.cameras import Camera
from eyestream.shared.store import Address, cameras, connect

FRAMES_A_SECOND = 400
# Cameras share this many streams, out of phase.
STREAMS = 40
SECONDS = 30


def timed(service, *command):
    """The slowest of three."""
    slowest = 0.0
    for _ in range(3):
        began = time.perf_counter()
        assert service.run(*command).returncode == 0
        slowest = max(slowest, time.perf_counter() - began)
    return f"{slowest:.2f}"


def measure(folder, count, jobs, on_cluster):
    step = 1000 * count / FRAMES_A_SECOND
    frames = [frame[::2, ::2] for frame in sample_frames()[:30]]
    settings = {
        "x264-params": "keyint=1:repeat-headers=1",
        "pts": [round(n * step) for n in range(30)],
    }
    clip = encode(folder / "camera.mp4", frames, bf=0, crf=28, **settings)
    (folder / "in").mkdir()
    for number in range(jobs):
        os.link(clip, folder / f"in/{number}.mp4")
    with ExitStack() as stack:
        redis = stack.enter_context(RedisCluster() if on_cluster else RedisServer())
        servers = redis.masters() if on_cluster else [redis]
        rtsp = stack.enter_context(RtspServer(folder))
        service = stack.enter_context(Service(redis.url, folder / "out"))
        urls, began = [], time.monotonic()
        for number in range(min(STREAMS, count)):
            time.sleep(
                max(0, began + number * step / 1000 / min(STREAMS, count) - time.monotonic())
            )
            urls.append(rtsp.play(clip, f"cam{number}"))
        store = connect(Address(redis.url))
        for number in range(count):
            cameras.add(store, Camera(f"c{number}", urls[number % len(urls)]), replace=False)
        roles = [service.start("work"), service.collect(), service.start("produce")]
        wait_for(
            lambda: (
                sum(each["frames"] > 0 for each in service.sources().values()) == count
                or time.sleep(3)
            ),
            seconds=400,
        )
        # Its file producer would fail the jobs, which it may not read.
        roles[2].family("producer")[0].suspend()
        time.sleep(5)
        began = time.perf_counter()
        assert not jobs or service.run("submit", folder / "in").returncode == 0
        submitting = time.perf_counter() - began
        time.sleep(10)

        def sample():
            sources = service.sources().values()
            processes = [
                [psutil.Process(each.process.pid) for each in servers],
                *(role.family() for role in roles),
            ]
            counts = [sum(source[name] for source in sources) for name in ("frames", "dropped")]
            return time.perf_counter(), *counts, *map(cpu_seconds, processes)

        before, _, after = sample(), time.sleep(SECONDS), sample()
        seconds, made, dropped, *cpu = (b - a for a, b in zip(before, after, strict=True))
        assert len(service.jobs()) == jobs
        return (
            *(count, jobs, f"{made / seconds:.0f}", f"{dropped / made:.1%}"),
            *(f"{1e6 * each / made:.0f}" for each in cpu),
            f"{sum(megabytes(role.family()) for role in roles):.0f}",
            *(timed(service, name) for name in ("status", "jobs")),
            f"{submitting:.1f}" if jobs else "",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cameras", type=int, default=1000)
    parser.add_argument("--jobs", type=int, default=10_000)
    parser.add_argument("--cluster", action="store_true")
    arguments = parser.parse_args()

    def rows():
        for count, jobs in ((STREAMS, 0), (arguments.cameras, arguments.jobs)):
            with tempfile.TemporaryDirectory() as scratch:
                yield measure(Path(scratch), count, jobs, arguments.cluster)

    header = (
        "Cameras",
        "Jobs",
        "Frames a second",
        "Dropped",
        "Redis",
        "Worker",
        "Collector",
        "Producer",
    )
    table(
        "CPU µs for a frame, and wall seconds for a command",
        (*header, "MB", "`status`", "`jobs`", "`submit`"),
        rows(),
    )


if __name__ == "__main__":
    main()
