"""`track` beside MediaPipe and bare decoding, in CPU time per frame with every process counted.

Start-up is measured on a clip's first frame and taken off. The three take turns, so that a
change in the machine's speed meets them alike, and each figure is the median of the rounds.
Usage: python benchmarks/end_to_end.py DATA [--clips NAME...] [--seconds 60] [--model FILE]
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

from rig.clips import loop
from rig.measure import cost, table
from rig.processes import EYESTREAM

from eyestream.shared.processes import cores

CLIPS = (
    *("webcam_smile", "pexels_expressions", "dms_blinks"),
    *("eye_occlusion_720p", "presenter_1080p_hevc"),
)
ROUNDS = 5


def baseline_ms(video, *peer):
    command = [sys.executable, Path(__file__).with_name("baseline.py"), video, *peer]
    frames, seconds = subprocess.run(command, capture_output=True, check=True).stdout.split()
    return 1000 * float(seconds) / int(frames)


class Figures(NamedTuple):
    decode: float  # CPU milliseconds for each frame, as are the next two.
    ours: float
    peer: float
    frames: int
    rate: float  # Frames a second.
    busy: float  # The share of all cores, from command to exit.

    def cells(self):
        times = (self.decode, self.ours, self.peer, self.ours - self.decode)
        return *(f"{ms:.2f}" for ms in times), f"{self.peer / self.ours:.1f}x"


COLUMNS = ("Decode", "`track`", "MediaPipe", "Above decoding", "Ratio")


def side_by_side(video, peer, *options):
    """`peer` is baseline.py's arguments for MediaPipe."""
    output = video.with_suffix(".csv")
    command = (*EYESTREAM, "track", video, "-o", output, "--overwrite", *options)

    def one_round():
        start, whole = cost(*command, "--end", "0.001"), cost(*command)
        frames = json.loads(Path(f"{output}.meta.json").read_text())["sources"][0]["frames"]
        ours, rate = 1000 * (whole.cpu - start.cpu) / frames, frames / (whole.wall - start.wall)
        busy = whole.cpu / whole.wall / cores()
        return baseline_ms(video), ours, baseline_ms(*peer), frames, rate, busy

    cost(*command, "--end", "0.001")  # Kernels may need compiling.
    return Figures(*map(median, zip(*(one_round() for _ in range(ROUNDS)), strict=True)))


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
            peer = (video, arguments.data / "models/face_landmarker.task")
            found = side_by_side(video, peer, *options)
            ratios.append((found.peer / found.ours, found.peer / found.decode))
            pace = (f"{found.rate:.0f}", f"{found.busy:.0%}")
            yield f"`{name}`", found.frames, *found.cells(), *pace

    with tempfile.TemporaryDirectory() as folder:
        header = ("Clip", "Frames", *COLUMNS, "Frames a second", "Cores busy")
        table("CPU ms per frame", header, measure(Path(folder)))
    ours, limit = map(geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric mean: {ours:.2f}x MediaPipe; decoding alone is {limit:.2f}x")


if __name__ == "__main__":
    main()
