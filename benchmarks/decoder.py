"""`--decoder cuda` against the processor: the same frames and rows, and CPU time a frame.

    python benchmarks/decoder.py [VIDEO...]

It needs a machine with an NVIDIA card, but no network and no ffmpeg program: the clips are made
from examples/sample.mp4. Each check runs in a process of its own, so a failure is printed with its
cause and the rest go on. The exit status is 1 if anything failed or differed.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import cache
from itertools import islice
from pathlib import Path
from zlib import crc32

import av
import cv2
import numpy as np
from rig.clips import encode, loop, sample_frames, woven
from rig.web import WebServer

from eyestream.producers.decode.connection import Connection
from eyestream.producers.decode.luma import Converter
from eyestream.producers.decode.recording import Recording
from eyestream.shared.cameras import Camera
from eyestream.shared.options import Options

HEVC = {"codec": "libx265", "x265-params": "log-level=none:keyint=30"}
CAMERA_FRAMES = 100
TIMEOUT = 120
failures = []


@cache
def sized(width, height, count=None):
    return [
        cv2.resize(frame, (width, height), interpolation=cv2.INTER_CUBIC)
        for frame in sample_frames()[:count]
    ]


def joined(path):
    parts = [
        encode(path, frames[:40], g=20).read_bytes()
        for frames in (sample_frames(), sized(1280, 720))
    ]
    path.write_bytes(b"".join(parts))
    return path


def rotated(path):
    frames = [np.rot90(frame, -1) for frame in sample_frames()]
    return encode(path, frames, g=30, prepare=lambda stream: stream.set_display_rotation(90))


def from_sample(**settings):
    return lambda path: encode(path, sample_frames(), **settings)


# The first two are also timed at length. The last four are expected to fall back to software.
CLIPS = {
    "1080p_hevc.mp4": lambda path: encode(path, sized(1920, 1080), crf=22, **HEVC),
    "1080p_h264.mp4": lambda path: encode(path, sized(1920, 1080), crf=20, g=30),
    "hevc_10_bit.mkv": from_sample(pixels="yuv420p10le", **HEVC),
    "4k_hevc_10_bit.mp4": lambda path: encode(
        path, sized(3840, 2160, 20), pixels="yuv420p10le", preset="ultrafast", **HEVC
    ),
    "hevc_444.mp4": from_sample(pixels="yuv444p", **HEVC),
    "rotated.mov": rotated,
    "full_range.mp4": from_sample(full_range=True, g=30),
    "interlaced_top_first.ts": lambda path: encode(path, woven(sized(1280, 720)), first_row=0),
    "interlaced_bottom_first.ts": lambda path: encode(
        path, woven(sized(1280, 720), 1), first_row=1
    ),
    "change_of_size.ts": joined,
    "vp9.webm": from_sample(codec="libvpx-vp9", b="1M", g=30, deadline="realtime"),
    "h264_444_10_bit.mp4": from_sample(pixels="yuv444p10le", g=30),
    "too_small.mp4": lambda path: encode(path, sized(32, 18), g=30),
    "mpeg2.ts": from_sample(codec="mpeg2video", b="3M"),
    "ffv1.mkv": from_sample(codec="ffv1"),
}


def checksums(frames, pixel_aspect, options):
    """Each frame's time and analysed pixels, and the CPU milliseconds a frame after the first."""
    found, converter, began, hashing = [], None, None, 0.0
    for time_, frame in frames:
        if not (converter and converter.fits(frame)):
            converter = Converter(frame, pixel_aspect, options)
            luma = np.empty(converter.shape, np.uint8)
        converter.convert(frame, luma)
        before = time.thread_time()
        found.append((time_, converter.size, crc32(luma)))
        hashing += time.thread_time() - before
        began = began or time.process_time()
    return found, 1000 * (time.process_time() - began - hashing) / max(1, len(found) - 1)


def decode(source, decoder):
    """What a child prints."""
    options = Options(decoder=decoder)
    if "://" in source:
        with closing(Connection(Camera("camera", source), options)) as reader:
            received = islice(reader.frames(), CAMERA_FRAMES)
            frames = ((item.time, item.frame) for item in received if item.frame)
            found, cost = checksums(frames, reader.pixel_aspect, options)
            return {"frames": found, "ms": cost, "notes": reader.notes}
    with closing(Recording(Path(source), options)) as reader:
        found, cost = checksums((item[1:3] for item in reader.read()), reader.pixel_aspect, options)
        notes, later = [*reader.notes, reader.problem], len(found) * 3 // 4
        frames = (item[1:3] for item in islice(reader.read(later), 10))
        if checksums(frames, reader.pixel_aspect, options)[0] != found[later : later + 10]:
            raise SystemExit(f"a seek to frame {later} gives other frames")
        return {"frames": found, "ms": cost, "notes": notes}


def child(what, *command):
    """A command's output and CPU seconds, or None after printing why it failed."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    try:
        done = subprocess.run(
            [sys.executable, *map(str, command)], capture_output=True, text=True, timeout=TIMEOUT
        )
    except subprocess.TimeoutExpired:
        return fail(what, f"no end after {TIMEOUT} s")
    if done.returncode:
        return fail(what, f"status {done.returncode}: {done.stderr.strip()[-600:]}")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return done.stdout, sum(after[:2]) - sum(before[:2])


def fail(what, cause):
    failures.append(what)
    print(f"FAILED {what}: {cause}", flush=True)


def decoded(source, decoder):
    done = child(f"decoding {source} with {decoder}", __file__, "--decode", decoder, source)
    return done and json.loads(done[0])


def tracked(source, decoder, *options):
    command = ("-P", "-m", "eyestream", "track", source, "--decoder", decoder, *options)
    return child(f"tracking {source} with {decoder}", *command)


def same(what, ours, theirs):
    if ours == theirs and ours:
        return "same"
    pairs = [(at, a, b) for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b]
    fail(what, f"{len(ours)} against {len(theirs)}; {len(pairs)} differ, the first: {pairs[:1]}")
    return "DIFFER"


def compare(name, source, decoder):
    """A row of the first table."""
    cpu, card = decoded(source, "cpu"), decoded(source, decoder)
    if not (cpu and card):
        return f"| {name} | failed |"
    frames = same(f"{name}'s frames", cpu["frames"], card["frames"])
    if isinstance(source, Path):
        tables = [tracked(source, each) for each in ("cpu", decoder)]
        rows = all(tables) and same(f"{name}'s rows", *(t[0].splitlines() for t in tables))
    else:  # Which of a camera's frames are analysed depends on the load.
        table = tracked(source, decoder, "--duration", 4)
        rows = (
            table
            and f"{table[0].count(',tracked,')} tracked, {table[0].count(',dropped,')} dropped"
        )
    cells = (
        name,
        len(cpu["frames"]),
        frames,
        rows or "failed",
        f"{cpu['ms']:.2f}",
        f"{card['ms']:.2f}",
    )
    return f"| {' | '.join(map(str, cells))} | {'; '.join(filter(None, card['notes']))} |"


def time_track(path, folder, seconds, decoder):
    """Rows of the second table. The difference of two lengths leaves out the start-up."""
    clips = [loop(path, folder / f"{n}_{path.stem}.mp4", n) for n in (seconds // 4, seconds)]
    tables = []
    for each in ("cpu", decoder):
        short = tracked(clips[0], each)
        began = time.perf_counter()
        long = tracked(clips[1], each)
        if short and long:
            wall = time.perf_counter() - began
            fewer, frames = (int(t[0].splitlines()[-1].split(",")[1]) + 1 for t in (short, long))
            further = 1000 * (long[1] - short[1]) / max(1, frames - fewer)
            figures = f"{1000 * long[1] / frames:.2f} | {further:.2f} | {frames / wall:.0f}"
            tables.append(long[0].splitlines())
            verdict = same(f"{path.name}'s rows at length", *tables) if len(tables) == 2 else ""
            print(f"| {path.name} | {each} | {frames} | {figures} | {verdict} |", flush=True)


def serve_camera(path):
    """The clip as an endless-looking MPEG-TS stream, at 30 frames a second."""
    with av.open(path) as container:
        starts = [packet.pos for packet in container.demux() if packet.size][1:]
    data = path.read_bytes()

    def answer(request):
        request.begin()
        began = time.monotonic()
        for number, (start, end) in enumerate(zip([0, *starts], [*starts, None], strict=True)):
            time.sleep(max(0, began + number / 30 - time.monotonic()))
            request.wfile.write(data[start:end])

    return WebServer(answer)


def make(folder, name):
    try:
        return CLIPS[name](folder / name)
    except Exception as error:
        return fail(f"making {name}", repr(error))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("videos", nargs="*", help="more videos to compare and to time")
    parser.add_argument("--decoder", default="cuda", help="cpu tries this script without a card")
    parser.add_argument("--seconds", type=int, default=120, help="the length of the timed clips")
    parser.add_argument("--only", default="", help="make only the clips with this in their name")
    parser.add_argument("--decode", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.decode:
        return print(json.dumps(decode(arguments.videos[0], arguments.decode)))
    decoder, given = arguments.decoder, [Path(video).absolute() for video in arguments.videos]
    print(f"PyAV {av.__version__}, FFmpeg {av.ffmpeg_version_info}", flush=True)
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(4) as pool:
        folder, names = Path(temporary), [name for name in CLIPS if arguments.only in name]
        sample_frames()
        clips = list(filter(None, pool.map(lambda name: make(folder, name), names)))
        for clip in clips[:1]:  # The first run compiles the kernels.
            tracked(clip, "cpu")

        print("\n`track`: CPU ms a frame in all its processes, with and without the start-up\n")
        print(
            "| Clip | Decoder | Frames | With | Without | Frames a second | Rows |\n"
            + "|---" * 7
            + "|"
        )
        for path in [clip for clip in clips if clip.name.startswith("1080p")] + given:
            try:
                time_track(path, folder, arguments.seconds, decoder)
            except Exception as error:
                fail(f"timing {path.name}", repr(error))

        print("\nDecoding and conversion on one thread: CPU ms a frame\n")
        print(
            f"| Clip | Frames | Luma, times | Rows | cpu | {decoder} | Notes |\n" + "|---" * 7 + "|"
        )
        live = encode(folder / "camera.ts", sized(1280, 720) * 3, bf=0, g=15, crf=23)
        with serve_camera(live) as server:
            print(compare("720p H.264 camera", f"{server.url}/live", decoder), flush=True)
        for path in clips + given:
            print(compare(path.name, path, decoder), flush=True)
    print(f"\n{len(failures)} failed: {'; '.join(failures)}" if failures else "\nAll agree.")
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
