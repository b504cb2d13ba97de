"""The service on files: cost by role, two hosts against one, faults, and cut links.

`hosts` and `links` need root, for namespaces.
Usage: python benchmarks/service.py DATA [roles] [hosts] [faults] [links]
"""

import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from rig.clips import loop
from rig.faults import stormy_run
from rig.hosts import URL, network, run_across_hosts
from rig.measure import cost, cpu_seconds, table
from rig.processes import EYESTREAM, KEYS, RedisServer, Service, rows, run, wait_for

ROUNDS = 3


def roles(data, folder):
    """A minute of each clip, submitted to a running service. `track`'s start-up is taken off."""

    def one_round(video, workers):
        output = folder / f"out/{video.stem}.csv"
        with RedisServer() as server, Service(server.url, output.parent) as service:
            worker = service.start("work", *(("--sockets", folder) if workers == "remote" else ()))
            parts = (service.start("produce", "--media", folder), worker, service.collect(), server)
            wait_for(lambda: len(service.status()["members"]) == 4)
            service.run("submit", video, "--wait", "--name", "warm", "--end", 3)
            before = [cpu_seconds(part.family()) for part in parts]
            sent = -server.client.info("stats")["total_net_input_bytes"]
            assert service.run("submit", video, "--wait").returncode == 0
            sent += server.client.info("stats")["total_net_input_bytes"]
            spent = [cpu_seconds(p.family()) - b for p, b in zip(parts, before, strict=True)]
        command = (*EYESTREAM, "track", video, "-o", folder / "t.csv", "--overwrite")
        alone = -cost(*command, "--end", 0.001).cpu + cost(*command).cpu
        assert output.read_bytes() == (folder / "t.csv").read_bytes()
        frames = len(rows(output))
        for path in output.parent.glob("*.csv"):
            path.unlink()
        return *(1000 * each / frames for each in (*spent, sum(spent), alone)), sent / frames

    def measure():
        for name in ("webcam_smile", "eye_occlusion_720p", "presenter_1080p_hevc"):
            video = loop(data / f"videos/{name}.mp4", folder / f"{name}.mp4", 60)
            for workers, rounds in (("local", ROUNDS), ("remote", 1)):
                *times, sent = map(
                    median, zip(*(one_round(video, workers) for _ in range(rounds)), strict=True)
                )
                more = f"{times[-2] / times[-1] - 1:+.0%}"
                yield (
                    f"`{name}`",
                    workers,
                    *(f"{ms:.2f}" for ms in times),
                    more,
                    f"{sent / 1000:.1f} kB",
                )

    header = ("Clip", "Worker is", "Producer", "Worker", "Collector", "Redis", "All", "`track`")
    table("CPU ms per frame; the bytes are `track`'s", (*header, "More", "Into Redis"), measure())


def hosts(data, folder):
    """Each host has one core, a producer, a worker and a collector of one shared folder."""
    media = folder / "media"
    (media / "clips").mkdir(parents=True)
    clip = loop(data / "videos/eye_occlusion_720p.mp4", folder / "clip.mp4", 1)
    for number in range(40):
        os.link(clip, media / f"clips/{number}.mp4")
    long = loop(data / "videos/presenter_1080p_hevc.mp4", media / "long.mp4", 600)

    def seconds(given, count):
        out, names = Path(tempfile.mkdtemp(dir=folder)), ("a", "b")[:count]
        with network(folder / "hosts", *names) as net, Service(URL, out) as service:
            # Redis runs on the cores of the hosts that are measured.
            os.sched_setaffinity(net.server.process.pid, range(count))
            for core, name in enumerate(names):
                under = net.on(name, core)
                service.start("work", under=under), service.collect(under=under)
                service.start("produce", "--media", media, under=under)
            wait_for(lambda: net.client.hlen(KEYS + "members") == 4 * count)
            time.sleep(1)
            began = time.perf_counter()
            assert service.start("submit", given, "--wait", under=net.on("a", 0)).wait(3600) == 0
            wall = time.perf_counter() - began
        return wall, {path.name: path.read_bytes() for path in out.glob("*.csv")}

    def measure():
        for title, given in (("40 clips of 720p", media / "clips"), ("10 minutes of 1080p", long)):
            (one, alone), (two, shared) = seconds(given, 1), seconds(given, 2)
            frames = sum(len(rows(track.decode())) for track in alone.values())
            yield title, frames, f"{one:.1f}", f"{two:.1f}", f"{one / two:.2f}x", alone == shared

    header = ("Input", "Frames", "One host", "Two hosts", "Ratio", "Same bytes")
    table("Seconds of `submit --wait`", header, measure())


def faults(data, folder):
    video = loop(data / "videos/webcam_smile.mp4", folder / "v.mp4", 1200)
    outputs, struck = stormy_run(video, folder / "storm", seed=100, rounds=14)
    table("Faults during the job", ("Fault", "Count"), sorted(struck.items()))
    same = outputs == {run("track", video).stdout.encode()}
    print(f"\n{struck.total()} faults; the bytes of `track`: {same}")


def links(data, folder):
    video = loop(data / "videos/presenter_1080p_hevc.mp4", folder / "v.mp4", 60)
    one_host = run("track", video).stdout

    def measure():
        for cut in (None, "producer", "worker", "collector", "redis"):
            (place := folder / str(cut)).mkdir()
            began = time.perf_counter()
            output = run_across_hosts(video, place, cut)
            yield cut or "none", f"{time.perf_counter() - began:.1f}", output == one_host

    header = ("Link cut for 10 s", "Wall s", "The bytes of `track`")
    table("Each role in its own network namespace", header, measure())


if __name__ == "__main__":
    for part in (roles, hosts, faults, links):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(sys.argv[1]).resolve(), Path(scratch))
