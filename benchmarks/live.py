"""Cameras at 30 frames a second from mediamtx on this machine, through `track` or the service.

Latency runs from a row's `wall_time` to when this script has read the row, so it includes the
pipe or the stream of rows. The first seconds, in which the cameras connect, are left out.
Usage: python benchmarks/live.py DATA track|service|mediapipe|recovery CAMERAS... [options]
"""

import argparse
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from urllib.parse import quote

import av
import cv2
import numpy as np
from interfaces import frames_of
from rig.clips import loop
from rig.measure import cpu_seconds, megabytes, table
from rig.processes import EYESTREAM, Program, RedisServer, Service, wait_for
from rig.rtsp import PASSWORD, RtspServer, camera_clip

WARM_UP = 8
# Cameras share this many streams, out of phase, so that playing them leaves CPU for the test.
STREAMS = 5


def from_track(stack, urls, *_):
    # The query tells the URLs apart; the server ignores it.
    inputs = [f"{url}?{number}" for number, url in enumerate(urls)]
    command = (*EYESTREAM, "track", *inputs, "--format", "jsonl")
    track = stack.enter_context(Program(*command, stdout=subprocess.PIPE))
    return {"all": track}, track.process.stdout


def from_service(stack, urls, folder, arguments):
    server = stack.enter_context(RedisServer())
    service = stack.enter_context(Service(server.url, tempfile.mkdtemp(dir=folder)))
    config = folder / "cameras.toml"
    config.write_text("".join(f'[cameras.c{n}]\nurl = "{url}"\n' for n, url in enumerate(urls)))
    worker = service.start("work", *(("--sockets", folder) if arguments.remote else ()))
    parts = {"worker": worker, "collector": service.collect(), "Redis": server}
    wait_for(lambda: service.status()["workers"])
    parts["producer"] = service.start("produce", "--config", config, "--media", folder)
    if arguments.batch:
        video = folder / "batch.mp4"
        loop(arguments.data / "videos/presenter_1080p_hevc.mp4", video, 30 * arguments.seconds)
        service.run("submit", video)
        stack.callback(lambda: print(f"(The batch: {service.jobs()['batch']['frames']} frames)"))

    def lines():
        cursors = {f"eyestream:rows:c{number}".encode(): 0 for number in range(len(urls))}
        while True:
            for key, entries in server.client.xread(cursors, block=1000):
                cursors[key] = entries[-1][0]
                yield from (fields[b"row"] for _, fields in entries)

    return parts, lines()


def measure(parts, lines, seconds):
    latencies, memory, last = [], [], {}
    counts = defaultdict(lambda: [0, 0])
    missing, began, before, faces = 0, None, None, 0

    def into_redis():
        return parts["Redis"].client.info()["total_net_input_bytes"] if "Redis" in parts else 0

    for line in lines:
        now, row = time.time(), json.loads(line)
        source, began = row["source"], began or now + WARM_UP
        missing += max(0, row["frame"] - last.get(source, -1) - 1)
        new, last[source] = row["frame"] != last.get(source), row["frame"]
        if now < began or not new:
            continue
        if not before:
            before = {name: cpu_seconds(part.family()) for name, part in parts.items()}
            sent = into_redis()
        faces += row["face_id"] is not None
        counts[source][row["status"] == "dropped"] += 1
        latencies.append(1000 * (now - row["wall_time"]))
        if now - began > seconds * (0.2, 1)[len(memory)]:
            memory.append(sum(megabytes(part.family()) for part in parts.values()))
            if len(memory) == 2:
                break
    used = {name: cpu_seconds(part.family()) - before[name] for name, part in parts.items()}
    shares = [dropped / (kept + dropped) for kept, dropped in counts.values()]
    return (
        f"{len(latencies) / seconds / len(counts):.1f}",
        *(f"{ms:.1f}" for ms in np.quantile(latencies, (0.5, 0.99))),
        f"{np.mean(shares):.2%} ({min(shares):.1%} to {max(shares):.1%})",
        missing,
        f"{faces / len(latencies):.1%}",
        f"{(into_redis() - sent) / seconds / len(counts) / 1e6:.2f}",
        "{:.0f}, {:.0f}".format(*memory),
        ", ".join(f"{name} {spent / seconds / len(counts):.2%}" for name, spent in used.items()),
    )


def peer_camera(url, model, seconds):
    """One camera through MediaPipe. Prints the frames that it took each second."""
    from av.video.reformatter import VideoReformatter
    from peer import Peer

    with Peer(Path(model)) as peer, av.open(url, options={"rtsp_transport": "tcp"}) as container:
        container.streams.video[0].codec_context.thread_count = 1
        began, to_rgb, count = time.monotonic() + WARM_UP, VideoReformatter(), 0
        for frame in container.decode(video=0):
            peer.landmarks(to_rgb.reformat(frame, format="rgb24", threads=1).to_ndarray())
            count += time.monotonic() > began
            if time.monotonic() > began + float(seconds):
                break
    print(count / float(seconds))


def peer_rates(urls, data, seconds):
    code = "import sys, live; live.peer_camera(*sys.argv[1:])"
    model = data / "models/face_landmarker.task"
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "cwd": Path(__file__).parent}
    command = [sys.executable, "-c", code]
    peers = [subprocess.Popen([*command, url, model, str(seconds)], **quiet) for url in urls]
    rates = [float(peer.communicate()[0] or 0) for peer in peers]
    return f"{np.mean(rates):.1f}", f"{min(rates):.1f}"


def recovery(rtsp, url):
    """Seconds from a server's return to the first new row."""
    with ExitStack() as stack:
        _, lines = from_track(stack, [url], None)
        for how in ("killed", "frozen") * 3:
            next(lines)
            rtsp.kill() if how == "killed" else rtsp.signal(signal.SIGSTOP)
            time.sleep(12)
            back = time.time()
            rtsp.start() if how == "killed" else rtsp.signal(signal.SIGCONT)
            next(line for line in lines if json.loads(line)["wall_time"] > back)
            yield how, f"{time.time() - back:.2f}"


@cache
def rooms(data, width, height):
    """Photographs side by side, which have far more detail than an enlarged clip."""
    paths = iter(sorted((data / "backgrounds").glob("*.jpg")))
    tiles = [[cv2.resize(cv2.imread(next(paths)), (320, 216)) for _ in range(6)] for _ in range(5)]
    return cv2.resize(np.vstack([np.hstack(row) for row in tiles]), (width, height))


def scene(frame, data, height, scale):
    width = height * 16 // 9
    if not scale:
        return cv2.resize(frame, (width, height))
    image, small = (
        rooms(data, width, height).copy(),
        cv2.resize(frame, None, None, scale, scale, cv2.INTER_AREA),
    )
    image[height // 3 :, width // 2 :][: len(small), : small.shape[1]] = small
    return image


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("through", choices=("track", "service", "mediapipe", "recovery"))
    parser.add_argument("cameras", type=int, nargs="+")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--height", type=int, default=360)
    parser.add_argument("--scale", type=float, help="show the clip at this scale, among rooms")
    parser.add_argument("--remote", action="store_true", help="the worker shares no memory")
    parser.add_argument("--batch", action="store_true", help="a long 1080p file runs meanwhile")
    arguments = parser.parse_args()
    data, seconds, height = arguments.data.resolve(), arguments.seconds, arguments.height
    with tempfile.TemporaryDirectory() as scratch, RtspServer(folder := Path(scratch)) as rtsp:
        frames = frames_of(data / "videos/webcam_smile.mp4")
        frames = [scene(frame, data, height, arguments.scale) for frame in frames + frames[::-1]]
        clip = camera_clip(folder / "camera.mp4", frames, keyframes=30)
        paths = [f"cam{number}" for number in range(min(STREAMS, max(arguments.cameras)))]
        for path in paths:
            rtsp.play(clip, path)
        streams = [rtsp.url(path, quote(PASSWORD, safe="")) for path in paths]
        if arguments.through == "recovery":
            return table("Recovery", ("The server was", "Seconds"), recovery(rtsp, streams[0]))

        def rows():
            for count in arguments.cameras:
                urls = [streams[number % len(streams)] for number in range(count)]
                if arguments.through == "mediapipe":
                    yield count, *peer_rates(urls, data, seconds)
                    continue
                with ExitStack() as stack:
                    start = from_track if arguments.through == "track" else from_service
                    yield count, *measure(*start(stack, urls, folder, arguments), seconds)

        header = ("Rows a second each", "Median ms", "p99 ms", "Dropped (by camera)")
        header += ("Without a row", "With a face", "MB/s into Redis each")
        header += ("MB early, late", "Of a core for each camera")
        if arguments.through == "mediapipe":
            header = ("Frames a second: mean", "Slowest camera")
        return table(
            f"{arguments.through}, {height}p, {seconds:.0f} s", ("Cameras", *header), rows()
        )


if __name__ == "__main__":
    main()
