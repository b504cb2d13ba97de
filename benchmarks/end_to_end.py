"""`track` beside MediaPipe and bare decoding, in CPU time per frame with every process counted.

Start-up is measured on a clip's first frame and taken off.
Usage: python benchmarks/end_to_end.py DATA [--clips NAME...] [--seconds 60] [--model FILE]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median

from rig.clips import loop
from rig.measure import cost, table
from rig.processes import EYESTREAM

from eyestream.shared.processes import cores

CLIPS = (
    *("webcam_smile", "pexels_expressions", "dms_blinks"),
    *("eye_occlusion_720p", "presenter_1080p_hevc"),
)
REPEATS = 3


def baseline_ms(video, *peer):
    command = [sys.executable, Path(__file__).with_name("baseline.py"), video, *peer]
    frames, seconds = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return 1000 * float(seconds) / int(frames)


def track_cost(video, *options):
    """The frames, CPU milliseconds for each, frames a second, and how busy the cores were."""
    output = video.with_suffix(".csv")
    command = (*EYESTREAM, "track", video, "-o", output, "--overwrite", *options)
    start = [cost(*command, "--end", "0.001") for _ in range(REPEATS)]
    whole = [cost(*command) for _ in range(REPEATS)]
    frames = json.loads(Path(f"{output}.meta.json").read_text())["sources"][0]["frames"]
    wall, cpu = (median(c[i] for c in whole) - median(c[i] for c in start) for i in (0, 1))
    busy = median(c.cpu / c.wall for c in whole) / cores()
    return frames, 1000 * cpu / frames, frames / wall, busy


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="has videos/ and models/face_landmarker.task")
    parser.add_argument("--clips", nargs="+", default=CLIPS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    options = ("--model", arguments.model) if arguments.model else ()
    ratios = []

    def measure(folder):
        for name in arguments.clips:
            [source] = (arguments.data / "videos").glob(f"{name}.*")
            video = loop(source, folder / f"{name}.mp4", arguments.seconds)
            frames, ours, rate, busy = track_cost(video, *options)
            decode = median(baseline_ms(video) for _ in range(REPEATS))
            peer = baseline_ms(video, arguments.data / "models/face_landmarker.task")
            ratios.append((peer / ours, peer / decode))
            times = (f"{ms:.2f}" for ms in (decode, ours, peer, ours - decode))
            yield f"`{name}`", frames, *times, f"{peer / ours:.1f}x", f"{rate:.0f}", f"{busy:.0%}"

    header = ("Clip", "Frames", "Decode", "`track`", "MediaPipe", "Above decoding", "Ratio")
    with tempfile.TemporaryDirectory() as folder:
        rows = measure(Path(folder))
        table("CPU ms per frame", (*header, "Frames a second", "Cores busy"), rows)
    ours, limit = map(geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric mean: {ours:.2f}x MediaPipe; decoding alone is {limit:.2f}x")


if __name__ == "__main__":
    main()
