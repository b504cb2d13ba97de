"""The service on files: cost by role, scaling, faults and separate hosts (which needs root).

Usage: python benchmarks/service.py DATA [roles] [scaling] [faults] [hosts]
"""

import signal
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from rig.clips import loop
from rig.faults import calm_run, stormy_run
from rig.hosts import run_across_hosts
from rig.measure import cost, cpu_seconds, table
from rig.processes import EYESTREAM, RedisServer, Service, rows, run, wait_for


def difference(one, other):
    """The worse eye's distance between two tracks of one face, in eye distances, for each frame."""
    names = ("left_x", "left_y", "right_x", "right_y")
    a, b = (
        np.array([[float(row[n] or "nan") for n in names] for row in rows(text)]).reshape(-1, 2, 2)
        for text in (one, other)
    )
    errors = np.linalg.norm(a - b, axis=2).max(axis=1) / np.linalg.norm(a[:, 0] - a[:, 1], axis=1)
    return f"{np.mean(errors):.4f}, {np.quantile(errors, 0.99):.4f}, {errors.max():.4f}"


def roles(data, folder):
    def measure():
        for name, pixels in (("webcam_smile", 640 * 360), ("presenter_1080p_hevc", 1920 * 1080)):
            video = loop(data / f"videos/{name}.mp4", folder / f"{name}.mp4", 60)
            with RedisServer() as server, Service(server.url, folder) as service:
                others = (service.start("work"), service.collect(), server)
                produce = (*EYESTREAM, "produce", video, "--redis", server.url)
                cost(*produce, "--name", "warm", "--end", "0.001")
                start = cost(*produce, "--name", "start", "--end", "0.001").cpu
                before = [cpu_seconds(other.family()) for other in others]
                sent = server.client.info("stats")["total_net_input_bytes"]
                spent = [cost(*produce).cpu - start]
                sent = server.client.info("stats")["total_net_input_bytes"] - sent
                spent += [cpu_seconds(o.family()) - b for o, b in zip(others, before, strict=True)]
            track = (folder / f"{name}.csv").read_text()
            frames = len(rows(track))
            yield (
                *(f"`{name}`", *(f"{1000 * seconds / frames:.2f}" for seconds in spent)),
                f"{sent / frames / 1000:.0f} kB, {sent / frames / pixels:.1%}",
                difference(run("track", video).stdout, track),
            )

    header = (
        "Clip",
        "Producer",
        "Worker",
        "Collector",
        "Redis",
        "Into Redis, and of the luma plane",
    )
    table("CPU ms per frame", (*header, "Off `track`'s eyes: mean, p99, most"), measure())


def scaling(data, folder):
    def measure(seconds, counts, *options):
        video, alone = loop(data / "videos/pexels_expressions.mp4", folder / "v.mp4", seconds), None
        for count in counts:
            with RedisServer() as server, Service(server.url, folder) as service:
                workers = service.start("work", "--workers", count)
                wait_for(lambda: len(service.status()["workers"]) == count)  # noqa: B023
                idle = -cpu_seconds(workers.family("worker"))
                time.sleep(5)
                idle += cpu_seconds(workers.family("worker"))
                workers.signal(signal.SIGSTOP)
                producer = service.start("produce", video, "--budget", "8GB", *options)
                [job] = wait_for(lambda: server.client.keys("eyestream:job:*"))
                wait_for(lambda: server.client.hget(job, "ended"))  # noqa: B023
                frames = int(server.client.hget(job, "published"))
                producer.kill()
                began = time.perf_counter()
                workers.signal(signal.SIGCONT)
                wait_for(lambda: not server.client.xlen("eyestream:frames"))
                rate = frames / (time.perf_counter() - began)
                time.sleep(2)
                shares = [worker["frames"] for worker in service.status()["workers"]]
            alone = alone or rate
            spread = f"{min(shares)} to {max(shares)}"
            yield count, f"{rate:.0f}", f"{rate / alone:.2f}x", spread, f"{idle / 5 / count:.2%}"

    header = ("Workers", "Frames a second", "Against one", "Frames for each", "Of a core when idle")
    table("Runs published beforehand", header, measure(480, (1, 2, 16)))
    table(
        "The same with --no-reuse, where Redis's share is small",
        header,
        measure(120, (1, 2), "--no-reuse"),
    )


def faults(data, folder):
    video = loop(data / "videos/webcam_smile.mp4", folder / "v.mp4", 2400)
    calm = calm_run(video, folder / "calm")
    output, struck = stormy_run(video, folder / "storm", seed=100, rounds=14)
    table("Faults before the output was finished", ("Fault", "Count"), sorted(struck.items()))
    print(
        f"\n{struck.total()} faults, {len(rows(calm.decode()))} rows; identical: {output == calm}"
    )


def hosts(data, folder):
    video = loop(data / "videos/presenter_1080p_hevc.mp4", folder / "v.mp4", 60)
    one_host = run("track", video).stdout

    def measure():
        calm = None
        for cut in (None, "producer", "worker", "collector", "redis"):
            (place := folder / str(cut)).mkdir()
            began = time.perf_counter()
            output = run_across_hosts(video, place, cut)
            calm, seconds = calm or output, time.perf_counter() - began
            yield cut or "none", f"{seconds:.1f}", output == calm, difference(one_host, output)

    header = ("Link cut for 10 s", "Wall s", "Same bytes", "Off `track`'s eyes: mean, p99, most")
    table("Four network namespaces", header, measure())


if __name__ == "__main__":
    for part in (roles, scaling, faults, hosts):
        if part.__name__ in sys.argv[2:] or not sys.argv[2:]:
            with tempfile.TemporaryDirectory() as scratch:
                part(Path(sys.argv[1]).resolve(), Path(scratch))
